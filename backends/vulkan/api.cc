#include "backends/vulkan/api.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"

namespace inferd::vulkan {

absl::Status Check(VkResult result, std::string_view action) {
  if (result == VK_SUCCESS) return absl::OkStatus();
  const std::string code = absl::StrCat(" (Vulkan error ", static_cast<int>(result), ")");
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
    case VK_ERROR_TOO_MANY_OBJECTS:
    case VK_ERROR_MEMORY_MAP_FAILED:
      return absl::ResourceExhaustedError(absl::StrCat("not enough memory to ", action, code));
    case VK_ERROR_DEVICE_LOST:
      return absl::UnavailableError(absl::StrCat("the device is lost", code));
    default:
      return absl::InternalError(absl::StrCat("cannot ", action, code));
  }
}

bool Contains(const std::vector<VkExtensionProperties>& extensions, std::string_view name) {
  return std::ranges::any_of(
      extensions, [&](const auto& extension) { return extension.extensionName == name; });
}

}  // namespace inferd::vulkan
