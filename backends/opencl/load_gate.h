#ifndef INFERD_BACKENDS_OPENCL_LOAD_GATE_H_
#define INFERD_BACKENDS_OPENCL_LOAD_GATE_H_

#include <atomic>
#include <concepts>
#include <cstdint>

#include "absl/time/clock.h"
#include "base/mutex.h"

namespace inferd::opencl {

// NVIDIA's driver launches nothing while it loads a binary, and threads that load keep its lock
// among themselves. So they take turns here, and on a busy device each leaves a gap for launches.
// Thread-safe.
class LoadGate {
 public:
  void NoteLaunch() {
    last_launch_ns_.store(absl::GetCurrentTimeNanos(), std::memory_order_relaxed);
  }

  auto Pass(std::invocable auto load) {
    const MutexLock lock(mutex_);
    const absl::Time last_launch = absl::FromUnixNanos(last_launch_ns_);
    if (last_launch > last_load_ - kMemory) absl::SleepFor(last_load_ + kGap - absl::Now());
    auto result = load();
    last_load_ = absl::Now();
    return result;
  }

 private:
  static constexpr absl::Duration kGap = absl::Milliseconds(2);  // A few times what a load takes.
  static constexpr absl::Duration kMemory = absl::Milliseconds(100);  // Of a launch.

  std::atomic<int64_t> last_launch_ns_ = 0;
  Mutex mutex_;
  absl::Time last_load_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace inferd::opencl

#endif  // INFERD_BACKENDS_OPENCL_LOAD_GATE_H_
