// What a backend tells discovery.

#ifndef INFERD_BACKENDS_ADAPTER_H_
#define INFERD_BACKENDS_ADAPTER_H_

#include <functional>
#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/device.h"

namespace inferd {

// A device that has been found and not yet opened.
struct Adapter {
  DeviceInfo info;
  absl::Status usable;
  std::function<absl::StatusOr<std::unique_ptr<Device>>()> open;
};

}  // namespace inferd

#endif  // INFERD_BACKENDS_ADAPTER_H_
