// What the objects of one open Vulkan device share.

#ifndef INFERD_BACKENDS_VULKAN_CONTEXT_H_
#define INFERD_BACKENDS_VULKAN_CONTEXT_H_

#include "backends/vulkan/api.h"
#include "backends/vulkan/physical_device.h"
#include "base/mutex.h"

struct VmaAllocator_T;

namespace inferd::vulkan {

struct Context {
  const PhysicalDevice& physical;
  VkDevice device = VK_NULL_HANDLE;
  VmaAllocator_T* allocator = nullptr;
  VkPipelineLayout layout = VK_NULL_HANDLE;  // Push constants alone, so all kernels have the same.
};

// One of the driver's queues, which several Queues may share.
struct HardwareQueue {
  VkQueue handle = VK_NULL_HANDLE;
  Mutex mutex;  // Held to submit.
};

}  // namespace inferd::vulkan

#endif  // INFERD_BACKENDS_VULKAN_CONTEXT_H_
