#include "backends/vulkan/memory.h"

#include <vk_mem_alloc.h>

#include <algorithm>
#include <cstddef>
#include <memory>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "backends/common.h"

namespace inferd::vulkan {
namespace {

// Buffers above half of this get memory of their own, which freeing them gives back at once.
constexpr VkDeviceSize kBlockBytes = 32 << 20;

VmaAllocationCreateInfo Requirements(Placement placement) {
  if (placement == Placement::kDevice)
    return {.requiredFlags = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT};
  return {
      .flags = VMA_ALLOCATION_CREATE_MAPPED_BIT,
      .requiredFlags = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
      .preferredFlags = placement == Placement::kHost ? VK_MEMORY_PROPERTY_HOST_CACHED_BIT
                                                      : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT};
}

}  // namespace

absl::StatusOr<VmaAllocator> CreateAllocator(const PhysicalDevice& physical, VkDevice device) {
  const VmaVulkanFunctions functions{.vkGetInstanceProcAddr = vkGetInstanceProcAddr,
                                     .vkGetDeviceProcAddr = vkGetDeviceProcAddr};
  const VmaAllocatorCreateInfo info{.flags = VMA_ALLOCATOR_CREATE_BUFFER_DEVICE_ADDRESS_BIT,
                                    .physicalDevice = physical.handle,
                                    .device = device,
                                    .preferredLargeHeapBlockSize = kBlockBytes,
                                    .pVulkanFunctions = &functions,
                                    .instance = physical.instance,
                                    .vulkanApiVersion = VK_API_VERSION_1_2};
  VmaAllocator allocator = nullptr;
  ABSL_RETURN_IF_ERROR(Check(vmaCreateAllocator(&info, &allocator), "create an allocator"));
  return allocator;
}

void DestroyAllocator(VmaAllocator allocator) { vmaDestroyAllocator(allocator); }

absl::StatusOr<std::unique_ptr<VulkanBuffer>> VulkanBuffer::Create(const Context& context,
                                                                   size_t bytes,
                                                                   Placement placement) {
  ABSL_RETURN_IF_ERROR(CheckAllocation(context.physical.info, bytes));
  const VkBufferCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = std::max<size_t>(bytes, 1),
      .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
               VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
  const VmaAllocationCreateInfo requirements = Requirements(placement);
  std::unique_ptr<VulkanBuffer> buffer(new VulkanBuffer(context, bytes));
  VmaAllocationInfo allocation;
  ABSL_RETURN_IF_ERROR(
      Check(vmaCreateBufferWithAlignment(context.allocator, &info, &requirements, kBufferAlignment,
                                         &buffer->handle_, &buffer->allocation_, &allocation),
            absl::StrCat("allocate ", bytes, " bytes")));
  if (placement != Placement::kDevice) {
    buffer->mapped_ = static_cast<std::byte*>(allocation.pMappedData);
  }
  const VkBufferDeviceAddressInfo address{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                          .buffer = buffer->handle_};
  buffer->address_ = vkGetBufferDeviceAddress(context.device, &address);
  return buffer;
}

VulkanBuffer::~VulkanBuffer() { vmaDestroyBuffer(context_.allocator, handle_, allocation_); }

}  // namespace inferd::vulkan
