#include "backends/vulkan/adapters.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "backends/opencl/adapters.h"
#include "backends/vulkan/device.h"
#include "backends/vulkan/instance.h"

namespace inferd::vulkan {

absl::StatusOr<std::vector<Adapter>> FindAdapters() {
  std::vector<const PhysicalDevice*> devices;
  for (const Instance& instance : Instances()) {
    for (const PhysicalDevice& device : instance.devices) devices.push_back(&device);
  }
  if (devices.empty()) {
    return absl::NotFoundError(
        "no Vulkan driver offers a device; VK_LOADER_DEBUG=driver shows why");
  }
  std::ranges::stable_sort(devices, {}, [](const PhysicalDevice* device) {
    return std::pair(!device->usable.ok(), !device->is_discrete);
  });

  std::vector<Adapter> adapters;
  for (const PhysicalDevice* device : devices) {
    const auto same_gpu = [&](const Adapter& other) {
      return !other.info.uuid.empty() && other.info.uuid == device->info.uuid;
    };
    if (std::ranges::any_of(adapters, same_gpu)) continue;  // Listed by two drivers.
    adapters.push_back(
        {device->info, device->usable, [device] {
           return OpenDevice(
               *device, device->clock_falls ? opencl::OpenIdleContext(device->info.uuid) : nullptr);
         }});
  }
  return adapters;
}

}  // namespace inferd::vulkan
