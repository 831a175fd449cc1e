#include "backends/opencl/adapters.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "backends/common.h"
#include "backends/opencl/api.h"
#include "backends/opencl/chain.h"
#include "backends/opencl/device.h"
#include "backends/opencl/drivers.h"
#include "backends/quirks.h"

namespace inferd::opencl {
namespace {

// Zero if the driver does not know the property.
template <typename T>
T Get(cl_device_id device, cl_device_info property) {
  T value{};
  Api(device).clGetDeviceInfo(device, property, sizeof(T), &value, nullptr);
  return value;
}

std::string GetText(auto query, auto object, cl_uint property) {
  size_t size = 0;
  query(object, property, 0, nullptr, &size);
  std::string text(size + 1, '\0');
  query(object, property, size, text.data(), nullptr);
  text.resize(text.find('\0'));
  return text;
}

std::string GetText(cl_device_id device, cl_device_info property) {
  return GetText(Api(device).clGetDeviceInfo, device, property);
}

bool HasExtension(cl_device_id device, std::string_view name) {
  return absl::StrContains(GetText(device, CL_DEVICE_EXTENSIONS), name);
}

absl::Status Usability(cl_device_id device, const std::string& name) {
  const auto lacks = [&](std::string_view what) {
    return absl::FailedPreconditionError(absl::StrCat(name, " lacks ", what));
  };
  const std::string version = GetText(device, CL_DEVICE_VERSION);
  if (version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1")) {
    return lacks("OpenCL 1.2");
  }
  if (Get<cl_bool>(device, CL_DEVICE_COMPILER_AVAILABLE) == CL_FALSE) return lacks("a compiler");
  if (GetText(device, CL_DEVICE_PROFILE) != "FULL_PROFILE" &&
      !HasExtension(device, "cles_khr_int64")) {
    return lacks("64-bit integers");
  }
  return absl::OkStatus();
}

PhysicalDevice Describe(cl_platform_id platform, cl_device_id id) {
  const std::string platform_name =
      GetText(Api(platform).clGetPlatformInfo, platform, CL_PLATFORM_NAME);
  const DriverId driver{Backend::kOpenCl, Get<cl_uint>(id, CL_DEVICE_VENDOR_ID), platform_name};
  PhysicalDevice device{.platform = platform, .id = id};
  device.restores_from_source = HasQuirk(driver, Quirk::kSlowProgramBinaries);
  device.compiles_apart = HasQuirk(driver, Quirk::kCompilerBlocksProcess);
  DeviceInfo& info = device.info;
  info = {
      .backend = Backend::kOpenCl,
      .name = GetText(id, CL_DEVICE_NAME),
      .driver = absl::StrCat(platform_name, " ", GetText(id, CL_DRIVER_VERSION)),
      .is_cpu = (Get<cl_device_type>(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) != 0,
      .has_fp64 = HasExtension(id, "cl_khr_fp64"),
      .compute_units = static_cast<int>(Get<cl_uint>(id, CL_DEVICE_MAX_COMPUTE_UNITS)),
      .memory_bytes = Get<int64_t>(id, CL_DEVICE_GLOBAL_MEM_SIZE),
      .max_buffer_bytes =
          std::min(Get<int64_t>(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE), Chain::kMaxBufferBytes),
      .max_buffers = kMaxBuffersPerKernel,
      .max_threads = static_cast<int>(
          std::min<size_t>(Get<size_t>(id, CL_DEVICE_MAX_WORK_GROUP_SIZE), kMaxThreadsPerGroup)),
      .max_shared_bytes = static_cast<int>(Get<cl_ulong>(id, CL_DEVICE_LOCAL_MEM_SIZE)),
      .max_groups_per_axis = std::numeric_limits<int>::max(),
  };
  if (HasExtension(id, "cl_khr_device_uuid")) {
    info.uuid = FormatUuid(Get<std::array<uint8_t, CL_UUID_SIZE_KHR>>(id, CL_DEVICE_UUID_KHR));
  }
  if (HasQuirk(driver, Quirk::kInlinePtx)) {
    device.sm = static_cast<int>(10 * Get<cl_uint>(id, CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV) +
                                 Get<cl_uint>(id, CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV));
    if (device.sm > 0) info.subgroup_size = 32;
    if (device.sm >= 80) info.extensions.push_back(Extension::kPtx);
    if (device.sm == 90) info.extensions.push_back(Extension::kPtxHopper);
  }
  device.usable = Usability(id, info.name);
  return device;
}

struct Found {
  std::vector<PhysicalDevice> devices;
  std::vector<std::string> failures;

  bool HasUsable() const {
    return std::ranges::any_of(devices, [](const auto& device) { return device.usable.ok(); });
  }
};

void AddDevices(const std::string& library, Found& found) {
  const absl::StatusOr<std::vector<cl_platform_id>> platforms = LoadPlatforms(library);
  if (!platforms.ok()) {
    found.failures.emplace_back(platforms.status().message());
    return;
  }
  for (cl_platform_id platform : *platforms) {
    const auto list = Api(platform).clGetDeviceIDs;
    constexpr cl_device_type kTypes = CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_CPU;
    cl_uint count = 0;
    if (list(platform, kTypes, 0, nullptr, &count) != CL_SUCCESS) continue;
    std::vector<cl_device_id> ids(count);
    if (list(platform, kTypes, count, ids.data(), nullptr) != CL_SUCCESS) continue;
    for (cl_device_id id : ids) {
      // One library may be reached under several names.
      if (std::ranges::contains(found.devices, id, &PhysicalDevice::id)) continue;
      found.devices.push_back(Describe(platform, id));
    }
  }
}

const Found& Gpus() {
  static const Found* const kFound = [] {
    auto* found = new Found;
    for (const std::string& library : FindDrivers().gpu) AddDevices(library, *found);
    // A discrete GPU before an integrated one.
    std::ranges::stable_sort(found->devices, {}, [](const PhysicalDevice& device) {
      return Get<cl_bool>(device.id, CL_DEVICE_HOST_UNIFIED_MEMORY);
    });
    return found;
  }();
  return *kFound;
}

const Found& GpusOrCpu() {
  static const Found* const kFound = [] {
    auto* found = new Found(Gpus());
    for (const std::string& library : FindDrivers().cpu) {
      if (!found->HasUsable()) AddDevices(library, *found);
    }
    for (int index = 0; PhysicalDevice& device : found->devices) device.index = index++;
    return found;
  }();
  return *kFound;
}

}  // namespace

absl::StatusOr<std::vector<Adapter>> FindAdapters() {
  const Found& found = GpusOrCpu();
  if (found.devices.empty()) {
    return absl::NotFoundError(absl::StrCat("no OpenCL driver offers a device",
                                            found.failures.empty() ? "" : ": ",
                                            absl::StrJoin(found.failures, ", ")));
  }
  std::vector<Adapter> adapters;
  for (const PhysicalDevice& device : found.devices) {
    adapters.push_back({device.info, device.usable, [&device] { return OpenDevice(device); }});
  }
  return adapters;
}

const PhysicalDevice* FindDevice(int index) {
  const std::vector<PhysicalDevice>& devices = GpusOrCpu().devices;
  return index >= 0 && index < std::ssize(devices) ? &devices[index] : nullptr;
}

bool HasGpu() { return Gpus().HasUsable(); }

std::shared_ptr<void> OpenIdleContext(std::string_view uuid) {
  for (PhysicalDevice physical : Gpus().devices) {
    if (physical.info.uuid != uuid) continue;
    physical.info.extensions.clear();  // Nothing will run, so none need be tried.
    physical.compiles_apart = false;
    absl::StatusOr<std::unique_ptr<Device>> device = OpenDevice(physical);
    // A driver may put off its work until the context is first used.
    if (device.ok() && (*device)->Allocate(1, Memory::kDevice).ok()) return *std::move(device);
  }
  return nullptr;
}

}  // namespace inferd::opencl
