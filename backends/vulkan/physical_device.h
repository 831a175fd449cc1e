// What a Vulkan device offers, and which of it inferd uses.

#ifndef INFERD_BACKENDS_VULKAN_PHYSICAL_DEVICE_H_
#define INFERD_BACKENDS_VULKAN_PHYSICAL_DEVICE_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/device.h"
#include "backends/vulkan/api.h"
#include "backends/vulkan/glsl.h"
#include "backends/vulkan/spirv.h"

namespace inferd::vulkan {

struct PhysicalDevice {
  VkInstance instance = VK_NULL_HANDLE;
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  DeviceInfo info;
  absl::Status usable;
  GlslTarget glsl;
  std::vector<FloatControl> float_controls;
  bool is_discrete = false;
  bool clock_falls = false;           // Quirk::kClockFallsWithoutOpenCl.
  bool pools_grow_slowly = false;     // Quirk::kSlowCommandPoolGrowth.
  bool subgroup_size_varies = false;  // Pipelines must then ask for the one in `info`.

  uint32_t queue_family = 0;
  uint32_t queue_count = 0;
  uint32_t timestamp_bits = 0;
  double nanoseconds_per_tick = 0;
};

PhysicalDevice Describe(VkInstance instance, VkPhysicalDevice handle);

// Creates a device with all of its `queue_count` queues, and the features that kernels may use.
absl::StatusOr<VkDevice> CreateLogicalDevice(const PhysicalDevice& physical);

}  // namespace inferd::vulkan

#endif  // INFERD_BACKENDS_VULKAN_PHYSICAL_DEVICE_H_
