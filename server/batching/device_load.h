#ifndef INFERD_SERVER_BATCHING_DEVICE_LOAD_H_
#define INFERD_SERVER_BATCHING_DEVICE_LOAD_H_

#include <algorithm>
#include <atomic>
#include <chrono>

#include "server/base/mutex.h"
#include "server/base/time.h"

namespace inferd::server {

// The batches that all models have running on one device. Thread-safe.
class DeviceLoad {
 public:
  void Begin(Clock::time_point now) {
    MutexLock lock(mutex_);
    Advance(now);
    ++batches_;
  }

  void End(Clock::time_point now) {
    MutexLock lock(mutex_);
    Advance(now);
    --batches_;
    last_end_ = now;
  }

  int batches() const { return batches_; }

  // Whether a batch has run within the last second.
  bool IsServing() {
    MutexLock lock(mutex_);
    return batches_ > 0 || Clock::now() - std::chrono::seconds(1) < last_end_;
  }

  // The share of time with a batch running, between two calls at least a second apart.
  double Utilization() {
    const Clock::time_point now = Clock::now();
    MutexLock lock(mutex_);
    Advance(now);
    if (counted_until_ - window_start_ >= std::chrono::seconds(1)) {
      utilization_ = Seconds(busy_) / Seconds(counted_until_ - window_start_);
      busy_ = {};
      window_start_ = counted_until_;
    }
    return utilization_;
  }

 private:
  void Advance(Clock::time_point now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    now = std::max(now, counted_until_);
    if (batches_ > 0) busy_ += now - counted_until_;
    counted_until_ = now;
  }

  std::atomic<int> batches_ = 0;
  Mutex mutex_;
  Clock::time_point window_start_ ABSL_GUARDED_BY(mutex_) = Clock::now();
  Clock::time_point counted_until_ ABSL_GUARDED_BY(mutex_) = Clock::now();
  Clock::time_point last_end_ ABSL_GUARDED_BY(mutex_) = Clock::time_point::min();
  Clock::duration busy_ ABSL_GUARDED_BY(mutex_){};
  double utilization_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_BATCHING_DEVICE_LOAD_H_
