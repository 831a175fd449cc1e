#ifndef INFERD_SERVER_MODELS_ACCELERATOR_HOST_H_
#define INFERD_SERVER_MODELS_ACCELERATOR_HOST_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "backends/device.h"
#include "engine/runtime/accelerator.h"
#include "server/models/host.h"

namespace inferd::server {

struct AcceleratorHostOptions {
  Accelerator::Options accelerator;
  std::optional<int64_t> budget_bytes;  // Unset: most of a GPU's memory, or half a CPU driver's.
  std::function<absl::StatusOr<std::unique_ptr<Device>>()> reopen;
};

// The engine on `device`.
absl::StatusOr<std::unique_ptr<Host>> NewAcceleratorHost(std::unique_ptr<Device> device,
                                                         AcceleratorHostOptions options);

}  // namespace inferd::server

#endif  // INFERD_SERVER_MODELS_ACCELERATOR_HOST_H_
