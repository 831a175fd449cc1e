// The OpenCL backend's entry points.

#ifndef INFERD_BACKENDS_OPENCL_ADAPTERS_H_
#define INFERD_BACKENDS_OPENCL_ADAPTERS_H_

#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/adapter.h"

namespace inferd::opencl {

// The GPUs or, if none is usable, the devices of one CPU driver too. NotFound if there is nothing.
absl::StatusOr<std::vector<Adapter>> FindAdapters();

// The device behind one of those adapters, or null.
struct PhysicalDevice;
const PhysicalDevice* FindDevice(int index);

// Whether a GPU is usable, in which case FindAdapters() loads no CPU driver. Nor does this.
bool HasGpu();

// Keeps an idle context on the GPU with this UUID while the result lives. Null if OpenCL cannot
// reach that GPU. It never loads a CPU driver.
std::shared_ptr<void> OpenIdleContext(std::string_view uuid);

}  // namespace inferd::opencl

#endif  // INFERD_BACKENDS_OPENCL_ADAPTERS_H_
