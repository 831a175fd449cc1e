#include "backends/vulkan/instance.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "backends/driver_search.h"
#include "backends/vulkan/api.h"
#include "backends/vulkan/validation.h"

namespace inferd::vulkan {
namespace {

namespace fs = std::filesystem;

constexpr const char* kValidationLayer = "VK_LAYER_KHRONOS_validation";

void (*report_validation)(std::string_view) = nullptr;

VkBool32 OnMessage(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                   VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                   const VkDebugUtilsMessengerCallbackDataEXT* data, void* /*user*/) {
  report_validation(data->pMessage);
  return VK_FALSE;
}

void ListenToValidation(VkInstance instance) {
  const VkDebugUtilsMessengerCreateInfoEXT info{
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
      .pfnUserCallback = OnMessage};
  const auto create = reinterpret_cast<PFN_vkCreateDebugUtilsMessengerEXT>(
      vkGetInstanceProcAddr(instance, "vkCreateDebugUtilsMessengerEXT"));
  VkDebugUtilsMessengerEXT messenger = VK_NULL_HANDLE;
  create(instance, &info, nullptr, &messenger);
}

// Null if no driver loads.
VkInstance CreateInstance() {
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pApplicationName = "inferd",
                                      .apiVersion = VK_API_VERSION_1_2};
  VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                            .flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR,
                            .pApplicationInfo = &application};
  // The loader itself provides this, so there is no need to load each driver to ask.
  std::vector<const char*> extensions = {VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME};

  const VkBool32 on = VK_TRUE;
  const VkLayerSettingEXT sync{kValidationLayer, "validate_sync", VK_LAYER_SETTING_TYPE_BOOL32_EXT,
                               1, &on};
  const VkLayerSettingsCreateInfoEXT settings{
      .sType = VK_STRUCTURE_TYPE_LAYER_SETTINGS_CREATE_INFO_EXT,
      .settingCount = 1,
      .pSettings = &sync};
  if (report_validation != nullptr) {
    extensions.push_back(VK_EXT_DEBUG_UTILS_EXTENSION_NAME);
    extensions.push_back(VK_EXT_LAYER_SETTINGS_EXTENSION_NAME);
    info.pNext = &settings;
    info.enabledLayerCount = 1;
    info.ppEnabledLayerNames = &kValidationLayer;
  }
  info.enabledExtensionCount = static_cast<uint32_t>(extensions.size());
  info.ppEnabledExtensionNames = extensions.data();

  VkInstance instance = VK_NULL_HANDLE;
  if (vkCreateInstance(&info, nullptr, &instance) != VK_SUCCESS) return VK_NULL_HANDLE;
  return instance;
}

std::optional<fs::path> FirstJson(std::initializer_list<fs::path> folders, std::string_view start) {
  for (const fs::path& folder : folders) {
    const std::vector<fs::path> files = FilesIn(folder, start, ".json");
    if (!files.empty()) return files.front();
  }
  return std::nullopt;
}

// Even without a display, NVIDIA's driver needs libXext and starts up through glvnd's libEGL. It
// would not look among this program's libraries, but it uses them once they are loaded.
void PrepareForNvidia() {
  const std::optional<fs::path> vendor =
      FirstJson({fs::path(kNvidiaMount) / "share/glvnd/egl_vendor.d", "/etc/glvnd/egl_vendor.d",
                 "/usr/share/glvnd/egl_vendor.d"},
                "10_nvidia");
  if (!vendor) return;
  if (!GetEnv("__EGL_VENDOR_LIBRARY_DIRS")) {
    SetEnvDefault("__EGL_VENDOR_LIBRARY_FILENAMES", *vendor);
  }
  for (const char* library : {"libEGL.so.1", "libXext.so.6"}) dlopen(library, RTLD_LAZY);
}

// One variable that steers the loader. With no name, the loader is left to itself.
struct Attempt {
  const char* variable = nullptr;
  std::string value;
};

std::vector<Attempt> Attempts() {
  for (const char* variable : {"VK_DRIVER_FILES", "VK_ICD_FILENAMES", "VK_LOADER_DRIVERS_SELECT",
                               "VK_LOADER_DRIVERS_DISABLE"}) {
    if (GetEnv(variable)) return {Attempt{}};
  }
  std::vector<Attempt> attempts;
  const fs::path mount = kNvidiaMount;
  if (const auto nvidia =
          FirstJson({mount / "share/vulkan/icd.d", mount / "vulkan/icd.d"}, "nvidia_icd")) {
    attempts.push_back({"VK_DRIVER_FILES", *nvidia});
  }
  attempts.push_back({"VK_LOADER_DRIVERS_DISABLE", "lvp_icd*"});
  if (const auto lavapipe = FirstJson({OwnPrefix("env") / "share/vulkan/icd.d"}, "lvp_icd")) {
    attempts.push_back({"VK_DRIVER_FILES", *lavapipe});
  }
  attempts.push_back({"VK_LOADER_DRIVERS_SELECT", "lvp_icd*"});
  return attempts;
}

Instance Try(const Attempt& attempt) {
  if (attempt.variable != nullptr) SetEnvDefault(attempt.variable, attempt.value);
  Instance instance{.handle = CreateInstance()};
  if (attempt.variable != nullptr) unsetenv(attempt.variable);
  if (instance.handle == VK_NULL_HANDLE) return instance;
  for (VkPhysicalDevice device :
       Enumerate(VkPhysicalDevice{}, vkEnumeratePhysicalDevices, instance.handle)) {
    instance.devices.push_back(Describe(instance.handle, device));
  }
  return instance;
}

std::vector<Instance> Search() {
  PrepareForNvidia();
  std::vector<Instance> instances;
  for (const Attempt& attempt : Attempts()) {
    Instance instance = Try(attempt);
    if (instance.devices.empty()) {
      // Unloads the drivers, whose LLVM might clash with the next one's.
      vkDestroyInstance(instance.handle, nullptr);
      continue;
    }
    if (report_validation != nullptr) ListenToValidation(instance.handle);
    instances.push_back(std::move(instance));
    const auto usable = [](const PhysicalDevice& device) { return device.usable.ok(); };
    if (std::ranges::any_of(instances.back().devices, usable)) break;
  }
  return instances;
}

}  // namespace

bool EnableValidation(void (*report)(std::string_view message)) {
  SetEnvDefault("VK_ADD_LAYER_PATH", OwnPrefix("env") / "share/vulkan/explicit_layer.d");
  for (const auto& layer : Enumerate(VkLayerProperties{}, vkEnumerateInstanceLayerProperties)) {
    if (std::string_view(layer.layerName) == kValidationLayer) report_validation = report;
  }
  return report_validation != nullptr;
}

const std::vector<Instance>& Instances() {
  static const auto* const kInstances = new std::vector<Instance>(Search());
  return *kInstances;
}

}  // namespace inferd::vulkan
