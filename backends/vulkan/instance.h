// Finds and loads Vulkan drivers.

#ifndef INFERD_BACKENDS_VULKAN_INSTANCE_H_
#define INFERD_BACKENDS_VULKAN_INSTANCE_H_

#include <vector>

#include "backends/vulkan/physical_device.h"

namespace inferd::vulkan {

// What the drivers offer, and the instance that reaches it. Both last for the life of the process:
// at exit, NVIDIA's driver is gone before a destructor could run.
struct Instance {
  VkInstance handle = VK_NULL_HANDLE;
  std::vector<PhysicalDevice> devices;
};

// Each instance that has a device, in the order tried; the search ends at a usable device. It tries
// the drivers that the user's environment names, or else: NVIDIA's container mount, the registered
// GPU drivers, the CPU driver that came with this program, and a registered one.
const std::vector<Instance>& Instances();

}  // namespace inferd::vulkan

#endif  // INFERD_BACKENDS_VULKAN_INSTANCE_H_
