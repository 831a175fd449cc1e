// The server's clock, and waiting by it under a Mutex.

#ifndef INFERD_SERVER_BASE_MUTEX_H_
#define INFERD_SERVER_BASE_MUTEX_H_

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "absl/base/thread_annotations.h"
#include "base/mutex.h"

namespace inferd::server {

using Clock = std::chrono::steady_clock;
inline constexpr Clock::time_point kNever = Clock::time_point::max();

class CondVar {
 public:
  // May return early for no reason.
  void Wait(Mutex& mutex, Clock::time_point until = kNever) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    std::unique_lock lock(mutex.native(), std::adopt_lock);
    if (until == kNever) {
      condition_.wait(lock);
    } else {
      condition_.wait_until(lock, until);
    }
    lock.release();
  }
  void NotifyOne() { condition_.notify_one(); }
  void NotifyAll() { condition_.notify_all(); }

 private:
  std::condition_variable condition_;
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_BASE_MUTEX_H_
