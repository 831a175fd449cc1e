#include "backends/vulkan/physical_device.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "backends/common.h"
#include "backends/quirks.h"

namespace inferd::vulkan {
namespace {

// Each costs memory and start-up time; further Queues share them.
constexpr uint32_t kMaxQueues = 4;

// Shaders compute an element's offset in 32 bits.
constexpr uint64_t kMaxBufferBytes = (uint64_t{1} << 32) - kBufferAlignment;

// MoltenVK offers 4 KiB, which nearly no kernel would fill.
constexpr int kMaxPushConstantBytes = 256;

// Only NVIDIA and AMD report theirs.
constexpr int kAssumedComputeUnits = 16;

using Extensions = std::vector<VkExtensionProperties>;

Extensions ExtensionsOf(VkPhysicalDevice device) {
  return Enumerate(VkExtensionProperties{}, vkEnumerateDeviceExtensionProperties, device, nullptr);
}

// A chain that points into itself, so it must not be copied.
struct Features {
  Features(bool with_subgroup_control, bool with_matrices) {
    Chain(all, v11);
    Chain(all, v12);
    if (with_subgroup_control) Chain(all, subgroups);
    if (with_matrices) Chain(all, matrices);
  }

  VkPhysicalDeviceFeatures2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan11Features v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceSubgroupSizeControlFeatures subgroups{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
};

// Likewise.
struct Properties {
  Properties(VkPhysicalDevice device, const Extensions& extensions) {
    Chain(all, v11);
    Chain(all, v12);
    if (Contains(extensions, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME)) Chain(all, subgroups);
    if (Contains(extensions, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) Chain(all, nvidia);
    if (Contains(extensions, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME)) Chain(all, amd);
    vkGetPhysicalDeviceProperties2(device, &all);
  }

  VkPhysicalDeviceProperties2 all{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties v11{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties v12{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDeviceSubgroupSizeControlProperties subgroups{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
  VkPhysicalDeviceShaderSMBuiltinsPropertiesNV nvidia{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV};
  VkPhysicalDeviceShaderCoreProperties2AMD amd{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD};
};

int ToInt(uint32_t limit) {
  return static_cast<int>(std::min<uint32_t>(limit, std::numeric_limits<int>::max()));
}

int ComputeUnits(const Properties& properties, bool is_cpu) {
  const uint32_t reported =
      is_cpu ? std::thread::hardware_concurrency()
             : std::max(properties.nvidia.shaderSMCount, properties.amd.activeComputeUnitCount);
  return reported > 0 ? ToInt(reported) : kAssumedComputeUnits;
}

int64_t DeviceMemory(VkPhysicalDevice device) {
  VkPhysicalDeviceMemoryProperties memory;
  vkGetPhysicalDeviceMemoryProperties(device, &memory);
  VkDeviceSize largest = 0;
  for (uint32_t i = 0; i < memory.memoryHeapCount; ++i) {
    const VkMemoryHeap& heap = memory.memoryHeaps[i];
    if ((heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0) largest = std::max(largest, heap.size);
  }
  return static_cast<int64_t>(largest);
}

// Prefers queues without graphics, which run beside each other and beside a display.
void ChooseQueues(PhysicalDevice& device) {
  const auto families =
      Enumerate(VkQueueFamilyProperties{}, vkGetPhysicalDeviceQueueFamilyProperties, device.handle);
  int best = 0;
  for (uint32_t i = 0; i < families.size(); ++i) {
    const VkQueueFamilyProperties& family = families[i];
    if ((family.queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) continue;
    const int score = 1 + (family.timestampValidBits > 0 ? 2 : 0) +
                      ((family.queueFlags & VK_QUEUE_GRAPHICS_BIT) == 0 ? 1 : 0);
    if (score <= best) continue;
    best = score;
    device.queue_family = i;
    device.queue_count = std::min(family.queueCount, kMaxQueues);
    device.timestamp_bits = family.timestampValidBits;
  }
}

// Kernels may use subgroups only where pipelines can be made to have full ones of a known size.
void ChooseSubgroups(const Properties& properties, const Features& features, const DriverId& driver,
                     PhysicalDevice& device) {
  const auto& control = properties.subgroups;
  const bool varies = control.minSubgroupSize != control.maxSubgroupSize;
  const bool can_require = features.subgroups.subgroupSizeControl != 0 &&
                           (control.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
  if (HasQuirk(driver, Quirk::kBrokenSubgroups) || features.subgroups.computeFullSubgroups == 0 ||
      (properties.v11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_SHUFFLE_BIT) == 0 ||
      (varies && !can_require)) {
    return;
  }
  const uint32_t wanted = HasQuirk(driver, Quirk::kPrefersSubgroupsOf16) ? 16 : 32;
  const uint32_t size = std::clamp(wanted, control.minSubgroupSize, control.maxSubgroupSize);
  device.info.subgroup_size = ToInt(size);
  device.subgroup_size_varies = varies;
  if (varies) {
    device.info.max_threads = static_cast<int>(std::min<int64_t>(
        device.info.max_threads, int64_t{size} * control.maxComputeWorkgroupSubgroups));
  }
}

void ChooseMatrices(const Features& features, PhysicalDevice& device) {
  if (features.matrices.cooperativeMatrix == 0 || features.v12.shaderFloat16 == 0 ||
      features.v12.vulkanMemoryModel == 0 || device.info.subgroup_size == 0) {
    return;
  }
  const auto list = reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
      vkGetInstanceProcAddr(device.instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  if (list == nullptr) return;
  // 16x16x16 is what most hardware runs best; failing that, the largest.
  const auto rank = [](const FragmentShape& shape) {
    return std::pair(shape.m == 16 && shape.n == 16 && shape.k == 16, shape.m * shape.n * shape.k);
  };
  FragmentShape& best = device.info.fp16_fragment;
  const VkCooperativeMatrixPropertiesKHR blank{VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR};
  for (const auto& offer : Enumerate(blank, list, device.handle)) {
    const FragmentShape shape{ToInt(offer.MSize), ToInt(offer.NSize), ToInt(offer.KSize)};
    if (offer.scope == VK_SCOPE_SUBGROUP_KHR && offer.AType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
        offer.BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
        offer.CType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
        offer.ResultType == VK_COMPONENT_TYPE_FLOAT32_KHR && rank(shape) > rank(best)) {
      best = shape;
    }
  }
  if (best.m > 0) device.info.extensions.push_back(Extension::kCooperativeMatrix);
}

// Without these, a driver may assume that no float is NaN or infinite, and round as it likes.
void ChooseFloatControls(const Properties& properties, const Features& features,
                         PhysicalDevice& device) {
  using enum FloatControl::Mode;
  const VkPhysicalDeviceVulkan12Properties& floats = properties.v12;
  const auto add = [&](FloatControl control, VkBool32 offered) {
    if (offered != 0) device.float_controls.push_back(control);
  };
  add({kKeepSignedZeroInfAndNan, 16}, floats.shaderSignedZeroInfNanPreserveFloat16);
  add({kKeepSignedZeroInfAndNan, 32}, floats.shaderSignedZeroInfNanPreserveFloat32);
  add({kKeepSignedZeroInfAndNan, 64}, floats.shaderSignedZeroInfNanPreserveFloat64);
  add({kKeepDenormals, 16}, floats.shaderDenormPreserveFloat16);
  add({kKeepDenormals, 32}, floats.shaderDenormPreserveFloat32);
  add({kKeepDenormals, 64}, floats.shaderDenormPreserveFloat64);
  add({kRoundToNearestEven, 16}, floats.shaderRoundingModeRTEFloat16);
  device.glsl.rounds_halves =
      features.v12.shaderFloat16 != 0 && floats.shaderRoundingModeRTEFloat16 != 0;
}

absl::Status Usability(const Features& features, const PhysicalDevice& device) {
  std::vector<std::string_view> missing;
  const auto need = [&](uint32_t present, std::string_view name) {
    if (present == 0) missing.push_back(name);
  };
  need(device.queue_count, "a compute queue");
  need(features.all.features.shaderInt64, "shaderInt64");
  need(features.v11.storageBuffer16BitAccess, "storageBuffer16BitAccess");
  need(features.v12.storageBuffer8BitAccess, "storageBuffer8BitAccess");
  need(features.v12.bufferDeviceAddress, "bufferDeviceAddress");
  need(features.v12.timelineSemaphore, "timelineSemaphore");
  if (missing.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(device.info.name, " lacks ", absl::StrJoin(missing, ", ")));
}

}  // namespace

PhysicalDevice Describe(VkInstance instance, VkPhysicalDevice handle) {
  VkPhysicalDeviceProperties basics;
  vkGetPhysicalDeviceProperties(handle, &basics);
  PhysicalDevice device{.instance = instance, .handle = handle};
  DeviceInfo& info = device.info;
  info.name = basics.deviceName;
  info.is_cpu = basics.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
  device.is_discrete = basics.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  if (basics.apiVersion < VK_API_VERSION_1_2) {
    device.usable = absl::FailedPreconditionError(absl::StrCat(info.name, " lacks Vulkan 1.2"));
    return device;
  }

  const Extensions extensions = ExtensionsOf(handle);
  const Properties properties(handle, extensions);
  Features features(Contains(extensions, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME),
                    Contains(extensions, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME));
  vkGetPhysicalDeviceFeatures2(handle, &features.all);
  const DriverId driver{Backend::kVulkan, basics.vendorID, properties.v12.driverName};
  const VkPhysicalDeviceLimits& limits = basics.limits;

  info.driver = absl::StrCat(driver.name, " ", std::string_view(properties.v12.driverInfo));
  info.uuid = FormatUuid(properties.v11.deviceUUID);
  info.has_fp64 = features.all.features.shaderFloat64 != 0;
  info.compute_units = ComputeUnits(properties, info.is_cpu);
  info.memory_bytes = DeviceMemory(handle);
  info.max_buffer_bytes = std::min(
      info.memory_bytes,
      static_cast<int64_t>(std::min(properties.v11.maxMemoryAllocationSize, kMaxBufferBytes)));
  info.max_buffers = kMaxBuffersPerKernel;
  info.max_threads = std::min({ToInt(limits.maxComputeWorkGroupInvocations),
                               ToInt(limits.maxComputeWorkGroupSize[0]), kMaxThreadsPerGroup});
  info.max_shared_bytes = ToInt(limits.maxComputeSharedMemorySize);
  info.max_groups_per_axis = ToInt(limits.maxComputeWorkGroupCount[0]);
  device.nanoseconds_per_tick = limits.timestampPeriod;
  device.clock_falls = HasQuirk(driver, Quirk::kClockFallsWithoutOpenCl);
  device.pools_grow_slowly = HasQuirk(driver, Quirk::kSlowCommandPoolGrowth);
  if (device.pools_grow_slowly) info.recordings_to_keep = 64;
  ChooseQueues(device);
  ChooseSubgroups(properties, features, driver, device);
  ChooseMatrices(features, device);
  device.glsl = {
      .push_constant_bytes = std::min(ToInt(limits.maxPushConstantsSize), kMaxPushConstantBytes),
      .subgroup_size = info.subgroup_size,
      .folds_groups = info.max_groups_per_axis < std::numeric_limits<int>::max()};
  ChooseFloatControls(properties, features, device);
  device.usable = Usability(features, device);
  return device;
}

absl::StatusOr<VkDevice> CreateLogicalDevice(const PhysicalDevice& physical) {
  const bool subgroups = physical.info.subgroup_size > 0;
  const bool matrices = physical.info.fp16_fragment.m > 0;
  Features offered(subgroups, matrices);
  vkGetPhysicalDeviceFeatures2(physical.handle, &offered.all);

  // Not all that is offered: robust access, for one, slows every load.
  Features features(subgroups, matrices);
  features.all.features.shaderInt16 = offered.all.features.shaderInt16;
  features.all.features.shaderInt64 = VK_TRUE;
  features.all.features.shaderFloat64 = offered.all.features.shaderFloat64;
  features.v11.storageBuffer16BitAccess = VK_TRUE;
  features.v12.storageBuffer8BitAccess = VK_TRUE;
  features.v12.shaderFloat16 = offered.v12.shaderFloat16;
  features.v12.shaderInt8 = offered.v12.shaderInt8;
  features.v12.timelineSemaphore = VK_TRUE;
  features.v12.bufferDeviceAddress = VK_TRUE;
  features.v12.vulkanMemoryModel = offered.v12.vulkanMemoryModel;
  features.v12.vulkanMemoryModelDeviceScope = offered.v12.vulkanMemoryModelDeviceScope;
  features.subgroups.subgroupSizeControl = offered.subgroups.subgroupSizeControl;
  features.subgroups.computeFullSubgroups = VK_TRUE;
  features.matrices.cooperativeMatrix = VK_TRUE;

  std::vector<const char*> extensions;
  if (subgroups) extensions.push_back(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
  if (matrices) extensions.push_back(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME);
  constexpr const char* kPortability = "VK_KHR_portability_subset";  // Mandatory where offered.
  if (Contains(ExtensionsOf(physical.handle), kPortability)) extensions.push_back(kPortability);

  const std::vector<float> priorities(physical.queue_count, 1.0F);
  const VkDeviceQueueCreateInfo queues{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                       .queueFamilyIndex = physical.queue_family,
                                       .queueCount = physical.queue_count,
                                       .pQueuePriorities = priorities.data()};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &features.all,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queues,
                                .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                .ppEnabledExtensionNames = extensions.data()};
  VkDevice device = VK_NULL_HANDLE;
  ABSL_RETURN_IF_ERROR(Check(vkCreateDevice(physical.handle, &info, nullptr, &device),
                             absl::StrCat("open ", physical.info.name)));
  return device;
}

}  // namespace inferd::vulkan
