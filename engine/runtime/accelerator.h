#ifndef INFERD_ENGINE_RUNTIME_ACCELERATOR_H_
#define INFERD_ENGINE_RUNTIME_ACCELERATOR_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/device.h"
#include "engine/kernels/generate.h"

namespace inferd {

struct DeviceContext;

// A matrix unit that the device claims but inferd does not use.
struct RejectedUnit {
  MatrixUnit unit = MatrixUnit::kFma;
  std::string reason;
};

// A device with what its models share: the matrix unit that passed its check, compiled kernels and
// tuning results. Thread-safe. Outlives its models.
class Accelerator {
 public:
  struct Options {
    std::filesystem::path cache_dir;  // Empty: nothing persists.
    std::optional<MatrixUnit> unit;   // Unset: the fastest that proves right on this device.

    // Told, from any thread, of trouble that costs only speed. May be empty.
    std::function<void(std::string_view)> warn;
  };

  static absl::StatusOr<std::unique_ptr<Accelerator>> Create(std::unique_ptr<Device> device,
                                                             const Options& options);
  ~Accelerator();

  const DeviceInfo& info() const;
  MatrixUnit unit() const;
  const std::vector<RejectedUnit>& rejected_units() const;

  // What models and sessions hold now: weights, activations and pinned staging.
  int64_t allocated_bytes() const;

  // An allocation that would take allocated_bytes() past the limit is ResourceExhausted. The limit
  // starts at the device's memory. Lowering it frees nothing.
  int64_t memory_limit() const;
  void set_memory_limit(int64_t bytes);

  int64_t compiled_kernels() const;   // Calls to the driver's compiler so far.
  absl::Status cache_status() const;  // The first failure to write to the cache folder.

  DeviceContext& context();  // For the runtime's own use.

 private:
  Accelerator(std::unique_ptr<Device> device, const Options& options);

  std::unique_ptr<Device> device_;
  std::unique_ptr<DeviceContext> context_;
  MatrixUnit unit_ = MatrixUnit::kFma;
  std::vector<RejectedUnit> rejected_units_;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_ACCELERATOR_H_
