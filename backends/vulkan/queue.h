// Recording and replay on Vulkan.

#ifndef INFERD_BACKENDS_VULKAN_QUEUE_H_
#define INFERD_BACKENDS_VULKAN_QUEUE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "backends/device.h"
#include "backends/vulkan/context.h"

namespace inferd::vulkan {

absl::StatusOr<std::unique_ptr<Queue>> OpenQueue(const Context& context,
                                                 std::shared_ptr<HardwareQueue> hardware);

}  // namespace inferd::vulkan

#endif  // INFERD_BACKENDS_VULKAN_QUEUE_H_
