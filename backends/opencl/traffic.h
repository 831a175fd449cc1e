// NVIDIA's driver launches nothing while it loads a binary, and threads that load keep its lock
// among themselves. The GPU also pauses for each compiling process that starts. So while a device
// is running kernels, that work gives way.

#ifndef INFERD_BACKENDS_OPENCL_TRAFFIC_H_
#define INFERD_BACKENDS_OPENCL_TRAFFIC_H_

#include <atomic>
#include <cstdint>
#include <semaphore>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "base/mutex.h"

namespace inferd::opencl {

// Thread-safe.
class Traffic {
 public:
  void NoteLaunch();

  // Runs one `load` at a time, and on a busy device leaves gaps between them.
  void AdmitLoad(absl::FunctionRef<void()> load);

  // Runs `compile`, on a busy device beside few others.
  void AdmitCompile(absl::FunctionRef<void()> compile);

 private:
  static constexpr int kCompilesWhileBusy = 2;

  bool LaunchedWithin(absl::Duration time) const;

  std::atomic<int64_t> last_launch_ns_ = 0;
  std::counting_semaphore<kCompilesWhileBusy> compiles_{kCompilesWhileBusy};
  Mutex mutex_;
  absl::Time last_load_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace inferd::opencl

#endif  // INFERD_BACKENDS_OPENCL_TRAFFIC_H_
