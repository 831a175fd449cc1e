// Finds the devices of this machine and opens them.

#ifndef INFERD_BACKENDS_DISCOVERY_H_
#define INFERD_BACKENDS_DISCOVERY_H_

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/device.h"

namespace inferd {

std::string_view BackendName(Backend backend);  // "vulkan" or "opencl".

struct DeviceListing {
  int index = 0;  // Within its backend, GPUs first.
  DeviceInfo info;
  absl::Status usable;  // If not OK, why the device cannot run inferd's kernels.
};

// Every device under every backend. Each backend is probed in a child process, since CPU drivers
// break each other inside one: call this before the process starts any thread.
std::vector<DeviceListing> ListDevices();

struct DeviceRequest {
  std::optional<Backend> backend;  // Unset: a GPU before a CPU, then the faster matrix unit.
  std::vector<int> indices;        // Empty: the first. A repeated index opens a device twice.
  bool require_gpu = false;
};

// Opens the devices, all under one backend. Call it before the process starts any thread, unless
// the request names a backend.
absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenDevices(const DeviceRequest& request);

}  // namespace inferd

#endif  // INFERD_BACKENDS_DISCOVERY_H_
