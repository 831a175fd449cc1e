#include "backends/opencl/traffic.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"

namespace inferd::opencl {
namespace {

constexpr absl::Duration kBusyAfterLaunch = absl::Milliseconds(200);
constexpr absl::Duration kGap = absl::Milliseconds(2);  // A few times what a load takes.

}  // namespace

void Traffic::NoteLaunch() {
  last_launch_ns_.store(absl::GetCurrentTimeNanos(), std::memory_order_relaxed);
}

bool Traffic::IsBusy() const {
  return absl::Now() < absl::FromUnixNanos(last_launch_ns_) + kBusyAfterLaunch;
}

void Traffic::AdmitLoad(absl::FunctionRef<void()> load) {
  const MutexLock lock(mutex_);
  if (IsBusy()) absl::SleepFor(std::min(last_load_ + kGap - absl::Now(), kGap));
  load();
  last_load_ = absl::Now();
}

void Traffic::AdmitCompile(absl::FunctionRef<void()> compile) {
  while (IsBusy()) {
    if (!compiles_.try_acquire_for(absl::ToChronoMilliseconds(kBusyAfterLaunch / 4))) continue;
    const absl::Cleanup release = [this] { compiles_.release(); };
    return compile();
  }
  compile();
}

}  // namespace inferd::opencl
