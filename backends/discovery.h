// Finds the devices of this machine and opens them.

#ifndef INFERD_BACKENDS_DISCOVERY_H_
#define INFERD_BACKENDS_DISCOVERY_H_

#include <memory>
#include <optional>
#include <span>
#include <string>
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
// break each other inside one: call this before the process starts any thread. A backend
// lists a CPU driver only if it has no usable GPU. One that finds nothing at all has a single
// unusable listing, named "none", that says why.
std::vector<DeviceListing> ListDevices();

struct DeviceRequest {
  std::optional<Backend> backend;  // Unset: a GPU before a CPU, then the faster matrix unit.
  std::vector<int> indices;        // Empty: the first. A repeated index opens a device twice.
  bool require_gpu = false;

  // If set, NVIDIA's OpenCL driver keeps its machine code under this folder and not under ~/.nv.
  // Its serialized kernels are PTX, so Device::Restore() is quick only while that cache lasts.
  std::string cache_dir;
};

// The backend that serves `request` best among these devices, or why none can.
absl::StatusOr<Backend> ChooseBackend(std::span<const DeviceListing> listings,
                                      const DeviceRequest& request);

// Opens the devices, all under one backend. The first call sets environment variables for the
// drivers, and may fork: make it before starting any thread.
absl::StatusOr<std::vector<std::unique_ptr<Device>>> OpenDevices(const DeviceRequest& request);

}  // namespace inferd

#endif  // INFERD_BACKENDS_DISCOVERY_H_
