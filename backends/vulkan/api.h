// Errors, lists and ownership in Vulkan.

#ifndef INFERD_BACKENDS_VULKAN_API_H_
#define INFERD_BACKENDS_VULKAN_API_H_

#include <vulkan/vulkan_core.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace inferd::vulkan {

// ResourceExhausted if memory ran out, Unavailable if the device is lost, else Internal.
absl::Status Check(VkResult result, std::string_view action);

// Calls `list(arguments..., &count, items)` for the count and then for the items, which start out
// as `blank`. Empty on failure.
template <typename T>
std::vector<T> Enumerate(const T& blank, auto list, auto... arguments) {
  uint32_t count = 0;
  list(arguments..., &count, nullptr);
  std::vector<T> items(count, blank);
  if (count > 0) list(arguments..., &count, items.data());
  items.resize(count);
  return items;
}

bool Contains(const std::vector<VkExtensionProperties>& extensions, std::string_view name);

// Puts `link` into the chain of structures that starts at `head`.
void Chain(auto& head, auto& link) {
  link.pNext = const_cast<void*>(static_cast<const void*>(head.pNext));
  head.pNext = &link;
}

// An object of a device.
template <typename Handle, void (*kDestroy)(VkDevice, Handle, const VkAllocationCallbacks*)>
class Owned {
 public:
  Owned() = default;
  ~Owned() {
    if (handle_ != VK_NULL_HANDLE) kDestroy(device_, handle_, nullptr);
  }

  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;

  // Where a vkCreate function is to put the object. Use it once.
  Handle* Receive(VkDevice device) {
    device_ = device;
    return &handle_;
  }

  const Handle& get() const { return handle_; }

 private:
  VkDevice device_ = VK_NULL_HANDLE;
  Handle handle_ = VK_NULL_HANDLE;
};

}  // namespace inferd::vulkan

#endif  // INFERD_BACKENDS_VULKAN_API_H_
