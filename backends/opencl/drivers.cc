#include "backends/opencl/drivers.h"

#include <dlfcn.h>

#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "backends/driver_search.h"

namespace inferd::opencl {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kNvidiaLibrary = "libnvidia-opencl.so.1";

void AddLibrary(std::string_view library, Drivers& drivers) {
  if (library.empty()) return;
  const std::string name = fs::path(library).filename();
  const bool is_cpu = absl::StrContains(name, "pocl") || absl::StrContains(name, "intelocl");
  (is_cpu ? drivers.cpu : drivers.gpu).emplace_back(library);
}

void AddIcdFile(const fs::path& file, Drivers& drivers) {
  std::ifstream stream(file);
  std::string line;
  stream >> std::ws;
  std::getline(stream, line);
  AddLibrary(absl::StripAsciiWhitespace(absl::StripPrefix(line, "\xEF\xBB\xBF")), drivers);
}

void AddFolder(const fs::path& folder, Drivers& drivers) {
  for (const fs::path& file : FilesIn(folder, "", ".icd")) AddIcdFile(file, drivers);
}

// Reads OCL_ICD_VENDORS as ocl-icd does: a folder, an .icd file or a library.
void AddVendors(const std::string& vendors, const fs::path& registry, Drivers& drivers) {
  std::error_code error;
  if (fs::is_directory(vendors, error)) {
    AddFolder(vendors, drivers);
  } else if (vendors.ends_with(".icd")) {
    const fs::path registered = registry / vendors;
    AddIcdFile(fs::exists(registered, error) ? registered : fs::path(vendors), drivers);
  } else {
    AddLibrary(vendors, drivers);
  }
}

}  // namespace

Drivers FindDrivers() {
  Drivers drivers;
  const std::string extra = GetEnv("OCL_ICD_FILENAMES").value_or("");
  for (const std::string_view library : absl::StrSplit(extra, ':')) AddLibrary(library, drivers);

  const std::optional<std::string> own_registry = GetEnv("OPENCL_VENDOR_PATH");
  const fs::path registry = own_registry.value_or("/etc/OpenCL/vendors");
  if (const std::optional<std::string> vendors = GetEnv("OCL_ICD_VENDORS")) {
    AddVendors(*vendors, registry, drivers);
  } else if (own_registry) {
    AddFolder(registry, drivers);
  } else {
    AddFolder(OwnPrefix("pocl") / "etc/OpenCL/vendors", drivers);
    AddFolder(registry, drivers);
    // Container runtimes mount NVIDIA's library without the file that registers it.
    AddLibrary(kNvidiaLibrary, drivers);
    for (const fs::path& file :
         FilesIn(fs::path(kNvidiaMount) / "lib64", kNvidiaLibrary, ".so.1")) {
      AddLibrary(file.native(), drivers);
    }
  }
  return drivers;
}

absl::StatusOr<std::vector<cl_platform_id>> LoadPlatforms(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (handle == nullptr) return absl::NotFoundError(dlerror());
  const auto find =
      reinterpret_cast<void* (*)(const char*)>(dlsym(handle, "clGetExtensionFunctionAddress"));
  const auto list = reinterpret_cast<cl_int (*)(cl_uint, cl_platform_id*, cl_uint*)>(
      find == nullptr ? nullptr : find("clIcdGetPlatformIDsKHR"));
  if (list == nullptr) return absl::NotFoundError(absl::StrCat(library, " is no OpenCL driver"));

  cl_uint count = 0;
  cl_int code = list(0, nullptr, &count);
  std::vector<cl_platform_id> platforms(code == CL_SUCCESS ? count : 0);
  if (!platforms.empty()) code = list(count, platforms.data(), nullptr);
  if (platforms.empty() || code != CL_SUCCESS) {
    return absl::NotFoundError(absl::StrCat(library, " finds no device (OpenCL error ", code, ")"));
  }
  return platforms;
}

}  // namespace inferd::opencl
