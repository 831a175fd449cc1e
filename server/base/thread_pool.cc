#include "server/base/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

namespace inferd::server {

void ThreadPool::Schedule(absl::AnyInvocable<void()> task) {
  MutexLock lock(mutex_);
  tasks_.push_back(std::move(task));
  if (tasks_.size() > idle_ && threads_.size() < max_threads_ && !stopping_) {
    threads_.emplace_back([this] { Work(); });
  } else {
    wake_.NotifyOne();
  }
}

void ThreadPool::ParallelFor(size_t count, size_t helpers, absl::FunctionRef<void(size_t)> body) {
  if (count <= 1 || helpers == 0 || max_threads_ == 0) {
    for (size_t i = 0; i < count; ++i) body(i);
    return;
  }
  // Shared, since a helper may start after this call has returned. It then finds no index left.
  struct Progress {
    std::atomic<size_t> next = 0;
    std::atomic<size_t> finished = 0;
  };
  auto progress = std::make_shared<Progress>();
  auto take_part = [progress, count, body] {
    for (size_t i = progress->next++; i < count; i = progress->next++) {
      body(i);
      if (++progress->finished == count) progress->finished.notify_one();
    }
  };
  for (size_t i = std::min({helpers, count - 1, max_threads_}); i > 0; --i) Schedule(take_part);
  take_part();
  for (size_t seen = progress->finished; seen != count; seen = progress->finished) {
    progress->finished.wait(seen);
  }
}

void ThreadPool::Join() {
  std::vector<std::thread> threads;
  {
    MutexLock lock(mutex_);
    stopping_ = true;
    threads.swap(threads_);
    wake_.NotifyAll();
  }
  for (std::thread& thread : threads) thread.join();
}

void ThreadPool::Work() {
  while (true) {
    absl::AnyInvocable<void()> task;
    {
      MutexLock lock(mutex_);
      ++idle_;
      while (tasks_.empty() && !stopping_) wake_.Wait(mutex_);
      --idle_;
      if (tasks_.empty()) return;
      task = std::move(tasks_.front());
      tasks_.pop_front();
    }
    task();
  }
}

}  // namespace inferd::server
