// The Vulkan backend's entry point.

#ifndef INFERD_BACKENDS_VULKAN_ADAPTERS_H_
#define INFERD_BACKENDS_VULKAN_ADAPTERS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "backends/adapter.h"

namespace inferd::vulkan {

// The GPUs or, if none is usable, a CPU driver's device too. NotFound if there is nothing.
absl::StatusOr<std::vector<Adapter>> FindAdapters();

}  // namespace inferd::vulkan

#endif  // INFERD_BACKENDS_VULKAN_ADAPTERS_H_
