// A Device on Vulkan 1.2.

#ifndef INFERD_BACKENDS_VULKAN_DEVICE_H_
#define INFERD_BACKENDS_VULKAN_DEVICE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "backends/device.h"
#include "backends/vulkan/physical_device.h"

namespace inferd::vulkan {

// `physical` must outlive the device, which keeps `companion` alive.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const PhysicalDevice& physical,
                                                   std::shared_ptr<void> companion);

}  // namespace inferd::vulkan

#endif  // INFERD_BACKENDS_VULKAN_DEVICE_H_
