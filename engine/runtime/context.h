#ifndef INFERD_ENGINE_RUNTIME_CONTEXT_H_
#define INFERD_ENGINE_RUNTIME_CONTEXT_H_

#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "backends/device.h"
#include "base/mutex.h"
#include "engine/runtime/disk_cache.h"
#include "engine/runtime/kernel_cache.h"
#include "engine/runtime/memory.h"

namespace inferd {

// Whether the device is lost or hung, so that nothing else is worth trying.
inline bool IsDeviceFailure(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status);
}

// What all work on one device shares. Thread-safe.
struct DeviceContext {
  using Warn = std::function<void(std::string_view)>;

  DeviceContext(Device* target, const std::filesystem::path& cache_dir, Warn on_warning);

  // Writes to `disk`. A failure costs only speed, so the first is a warning and the rest are quiet.
  void Remember(std::string_view kind, std::string_view key, std::string_view value);
  absl::Status disk_status() const;  // That first failure.

  // Takes what a hung device may still be using. It is freed last of all, with the device.
  void Abandon(std::shared_ptr<void> resources);

  Device* const device;
  const Warn warn;
  const DiskCache disk;  // Scoped to the device, its driver and this version of inferd.
  Allocator allocator;
  KernelCache kernels;

 private:
  mutable Mutex mutex_;
  absl::Status disk_status_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::shared_ptr<void>> abandoned_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_CONTEXT_H_
