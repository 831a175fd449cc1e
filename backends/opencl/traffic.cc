#include "backends/opencl/traffic.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"

namespace inferd::opencl {

void Traffic::NoteLaunch() {
  last_launch_ns_.store(absl::GetCurrentTimeNanos(), std::memory_order_relaxed);
}

bool Traffic::LaunchedWithin(absl::Duration time) const {
  return absl::Now() < absl::FromUnixNanos(last_launch_ns_) + time;
}

void Traffic::AdmitLoad(absl::FunctionRef<void()> load) {
  constexpr absl::Duration kGap = absl::Milliseconds(2);  // A few times what a load takes.
  constexpr absl::Duration kLongRun = absl::Milliseconds(10);
  const MutexLock lock(mutex_);
  if (LaunchedWithin(kLongRun)) absl::SleepFor(std::min(last_load_ + kGap - absl::Now(), kGap));
  load();
  last_load_ = absl::Now();
}

void Traffic::AdmitCompile(absl::FunctionRef<void()> compile) {
  constexpr absl::Duration kLull = absl::Milliseconds(200);
  while (LaunchedWithin(kLull)) {
    if (!compiles_.try_acquire_for(absl::ToChronoMilliseconds(kLull / 4))) continue;
    const absl::Cleanup release = [this] { compiles_.release(); };
    return compile();
  }
  compile();
}

}  // namespace inferd::opencl
