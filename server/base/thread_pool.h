#ifndef INFERD_SERVER_BASE_THREAD_POOL_H_
#define INFERD_SERVER_BASE_THREAD_POOL_H_

#include <cstddef>
#include <deque>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "server/base/mutex.h"

namespace inferd::server {

// Runs tasks in order of arrival, on threads that it starts only when all others are busy.
// Thread-safe.
class ThreadPool {
 public:
  explicit ThreadPool(size_t max_threads) : max_threads_(max_threads) {}
  ~ThreadPool() { Join(); }

  void Schedule(absl::AnyInvocable<void()> task);

  // Calls `body` for each index below `count`, on this thread and up to `helpers` of the pool's.
  // It never waits for a helper to start, so a busy pool costs only speed.
  void ParallelFor(size_t count, size_t helpers, absl::FunctionRef<void(size_t)> body);

  // Finishes all tasks. Only they may schedule more.
  void Join();

 private:
  void Work();

  const size_t max_threads_;
  Mutex mutex_;
  CondVar wake_;
  std::deque<absl::AnyInvocable<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::thread> threads_ ABSL_GUARDED_BY(mutex_);
  size_t idle_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_BASE_THREAD_POOL_H_
