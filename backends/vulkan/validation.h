// Khronos's validation layer, for tests.

#ifndef INFERD_BACKENDS_VULKAN_VALIDATION_H_
#define INFERD_BACKENDS_VULKAN_VALIDATION_H_

#include <string_view>

namespace inferd::vulkan {

// Turns the layer on with its synchronization checks, and sends each of its messages to `report`,
// on any thread. Call it before looking for devices. False if the layer is not installed.
bool EnableValidation(void (*report)(std::string_view message));

}  // namespace inferd::vulkan

#endif  // INFERD_BACKENDS_VULKAN_VALIDATION_H_
