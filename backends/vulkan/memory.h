// Buffers on Vulkan, carved from larger blocks by the Vulkan Memory Allocator.

#ifndef INFERD_BACKENDS_VULKAN_MEMORY_H_
#define INFERD_BACKENDS_VULKAN_MEMORY_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "backends/device.h"
#include "backends/vulkan/api.h"
#include "backends/vulkan/context.h"

struct VmaAllocation_T;

namespace inferd::vulkan {

absl::StatusOr<VmaAllocator_T*> CreateAllocator(const PhysicalDevice& physical, VkDevice device);
void DestroyAllocator(VmaAllocator_T* allocator);

enum class Placement {
  kDevice,
  kHost,
  kArguments,  // Written by the host and read by kernels: on the device, if that can be mapped.
};

class VulkanBuffer final : public Buffer {
 public:
  static absl::StatusOr<std::unique_ptr<VulkanBuffer>> Create(const Context& context, size_t bytes,
                                                              Placement placement);
  ~VulkanBuffer() override;

  size_t size() const override { return size_; }
  std::byte* data() override { return mapped_; }
  VkBuffer handle() const { return handle_; }
  VkDeviceAddress address() const { return address_; }

 private:
  VulkanBuffer(const Context& context, size_t size) : context_(context), size_(size) {}

  const Context& context_;
  const size_t size_;
  VkBuffer handle_ = VK_NULL_HANDLE;
  VmaAllocation_T* allocation_ = nullptr;
  VkDeviceAddress address_ = 0;
  std::byte* mapped_ = nullptr;
};

}  // namespace inferd::vulkan

#endif  // INFERD_BACKENDS_VULKAN_MEMORY_H_
