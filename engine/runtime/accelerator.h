#ifndef INFERD_ENGINE_RUNTIME_ACCELERATOR_H_
#define INFERD_ENGINE_RUNTIME_ACCELERATOR_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "backends/device.h"
#include "engine/kernels/generate.h"

namespace inferd {

// A device with what its models share: the matrix unit that passed its check, compiled kernels and
// tuning results. Thread-safe. Outlives its models.
class Accelerator {
 public:
  struct Options {
    std::filesystem::path cache_dir;  // Empty: nothing persists.
    std::optional<MatrixUnit> unit;   // Unset: the fastest that proves right on this device.
  };

  static absl::StatusOr<std::unique_ptr<Accelerator>> Create(std::unique_ptr<Device> device,
                                                             const Options& options);
  ~Accelerator();

  const DeviceInfo& info() const;
  MatrixUnit unit() const;

  int64_t allocated_bytes() const;   // Device memory that models and sessions hold now.
  int64_t compiled_kernels() const;  // Calls to the driver's compiler so far.
};

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_ACCELERATOR_H_
