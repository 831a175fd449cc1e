#include "backends/vulkan/device.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "backends/vulkan/api.h"
#include "backends/vulkan/context.h"
#include "backends/vulkan/memory.h"
#include "backends/vulkan/pipeline.h"
#include "backends/vulkan/queue.h"
#include "base/mutex.h"

namespace inferd::vulkan {
namespace {

class VulkanDevice final : public Device {
 public:
  VulkanDevice(const PhysicalDevice& physical, std::shared_ptr<void> companion)
      : companion_(std::move(companion)), context_{.physical = physical} {}

  ~VulkanDevice() override {
    if (context_.device == VK_NULL_HANDLE) return;
    vkDestroyPipelineLayout(context_.device, context_.layout, nullptr);
    DestroyAllocator(context_.allocator);
    vkDestroyDevice(context_.device, nullptr);
  }

  absl::Status Open() {
    const PhysicalDevice& physical = context_.physical;
    ABSL_ASSIGN_OR_RETURN(context_.device, CreateLogicalDevice(physical));
    ABSL_ASSIGN_OR_RETURN(context_.allocator, CreateAllocator(physical, context_.device));
    const MutexLock lock(queues_mutex_);
    for (uint32_t i = 0; i < physical.queue_count; ++i) {
      queues_.push_back(std::make_shared<HardwareQueue>());
      vkGetDeviceQueue(context_.device, physical.queue_family, i, &queues_.back()->handle);
    }
    const VkPushConstantRange range{
        .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT,
        .size = static_cast<uint32_t>(physical.glsl.push_constant_bytes)};
    const VkPipelineLayoutCreateInfo layout{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                            .pushConstantRangeCount = 1,
                                            .pPushConstantRanges = &range};
    return Check(vkCreatePipelineLayout(context_.device, &layout, nullptr, &context_.layout),
                 "create a pipeline layout");
  }

  const DeviceInfo& info() const override { return context_.physical.info; }

  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(size_t bytes, Memory where) override {
    return VulkanBuffer::Create(context_, bytes,
                                where == Memory::kDevice ? Placement::kDevice : Placement::kHost);
  }

  absl::StatusOr<std::unique_ptr<Kernel>> Compile(const KernelSource& source) override {
    return Pipeline::Compile(context_, source);
  }

  absl::StatusOr<std::unique_ptr<Kernel>> Restore(const KernelSource& source,
                                                  const std::string& serialized) override {
    return Pipeline::Restore(context_, source, serialized);
  }

  absl::StatusOr<std::unique_ptr<Queue>> CreateQueue() override {
    const MutexLock lock(queues_mutex_);
    const auto least_shared =
        std::ranges::min_element(queues_, {}, [](const auto& queue) { return queue.use_count(); });
    return OpenQueue(context_, *least_shared);
  }

 private:
  const std::shared_ptr<void> companion_;
  Context context_;
  Mutex queues_mutex_;
  std::vector<std::shared_ptr<HardwareQueue>> queues_ ABSL_GUARDED_BY(queues_mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const PhysicalDevice& physical,
                                                   std::shared_ptr<void> companion) {
  auto device = std::make_unique<VulkanDevice>(physical, std::move(companion));
  ABSL_RETURN_IF_ERROR(device->Open());
  return device;
}

}  // namespace inferd::vulkan
