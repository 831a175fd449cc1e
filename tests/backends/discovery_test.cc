// These tests fork, so no driver may be loaded into the process that runs them.

#include "backends/discovery.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "backends/driver_search.h"
#include "backends/opencl/drivers.h"
#include "backends/opencl/opencl_c.h"
#include "backends/probe.h"
#include "backends/quirks.h"
#include "tests/support/status.h"

namespace inferd {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using enum Backend;

class ScopedEnv {
 public:
  ScopedEnv(const char* name, const std::string& value) : name_(name), old_(GetEnv(name)) {
    setenv(name, value.c_str(), 1);
  }
  ~ScopedEnv() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

DeviceListing Gpu(Backend backend, std::vector<Extension> extensions = {}, int index = 0) {
  return {index, {.backend = backend, .name = "gpu", .extensions = std::move(extensions)}};
}

DeviceListing Cpu(Backend backend, std::vector<Extension> extensions = {}) {
  return {0,
          {.backend = backend, .name = "cpu", .is_cpu = true, .extensions = std::move(extensions)}};
}

absl::StatusOr<Backend> Choose(const std::vector<DeviceListing>& listings,
                               const DeviceRequest& request = {}) {
  return ChooseBackend(listings, request);
}

TEST(ChooseBackendTest, TakesAGpuAndThenTheFasterMatrixUnit) {
  const std::vector matrices = {Extension::kCooperativeMatrix};
  EXPECT_EQ(Choose({Cpu(kVulkan, matrices), Gpu(kOpenCl)}).value(), kOpenCl);
  EXPECT_EQ(Choose({Gpu(kVulkan, matrices), Gpu(kOpenCl, {Extension::kPtx})}).value(), kOpenCl);
  EXPECT_EQ(Choose({Gpu(kVulkan, matrices), Gpu(kOpenCl)}).value(), kVulkan);
  EXPECT_EQ(Choose({Gpu(kVulkan), Gpu(kOpenCl)}).value(), kVulkan);
  EXPECT_EQ(Choose({Cpu(kVulkan), Gpu(kOpenCl)}, {.backend = kVulkan}).value(), kVulkan);
}

TEST(ChooseBackendTest, NeedsEveryRequestedDevice) {
  const std::vector listings = {Gpu(kVulkan), Gpu(kVulkan, {}, 1), Gpu(kOpenCl, {Extension::kPtx})};
  EXPECT_EQ(Choose(listings, {.indices = {0, 1}}).value(), kVulkan);
  EXPECT_ERROR(Choose(listings, {.indices = {-1}}), kNotFound, "vulkan: there is no device -1");
}

TEST(ChooseBackendTest, SaysWhyNothingServes) {
  DeviceListing old = Gpu(kVulkan);
  old.usable = absl::FailedPreconditionError("gpu lacks shaderInt64");
  EXPECT_EQ(Choose({old, Cpu(kOpenCl)}).value(), kOpenCl);
  EXPECT_ERROR(Choose({old, Cpu(kOpenCl)}, {.require_gpu = true}), kNotFound,
               "vulkan: gpu lacks shaderInt64; opencl: a GPU is required, but cpu is a CPU driver");
}

TEST(ListDevicesTest, FindsBothBackendsWithoutLoadingThem) {
  const std::vector<DeviceListing> listings = ListDevices();
  for (const Backend backend : {kVulkan, kOpenCl}) {
    EXPECT_OK(ChooseBackend(listings, {.backend = backend}));
  }
  std::ifstream maps("/proc/self/maps");
  const std::string libraries(std::istreambuf_iterator<char>(maps), {});
  EXPECT_FALSE(absl::StrContains(libraries, "libLLVM"));
}

TEST(ListDevicesTest, UsesOnlyTheDriversThatTheUserNames) {
  const ScopedEnv vulkan("VK_DRIVER_FILES", "/nonexistent/icd.json");
  const ScopedEnv opencl("OCL_ICD_VENDORS", "libnonexistent.so");
  const ScopedEnv extra("OCL_ICD_FILENAMES", "");
  const std::vector<DeviceListing> listings = ListDevices();
  ASSERT_EQ(listings.size(), 2);
  EXPECT_ERROR(listings[0].usable, kNotFound, "no Vulkan driver");
  EXPECT_ERROR(listings[1].usable, kNotFound, "libnonexistent.so");
  EXPECT_ERROR(OpenDevices({}), kNotFound, "no usable device");
}

TEST(OpenDevicesDeathTest, OpensADeviceByDefault) {
  const auto open_and_exit = [] {
    const auto devices = OpenDevices({});
    std::_Exit(devices.ok() && devices->front()->CreateQueue().ok() ? 0 : 1);
  };
  EXPECT_EXIT(open_and_exit(), testing::ExitedWithCode(0), "");
}

TEST(OpenClDriversTest, ReadsIcdFilesAsPeopleSaveThem) {
  const std::filesystem::path folder = absl::StrCat(testing::TempDir(), "inferd_icd_", getpid());
  std::filesystem::create_directories(folder);
  std::ofstream(folder / "a.icd") << "\xEF\xBB\xBFlibfirst.so\r\n";
  std::ofstream(folder / "b.icd") << "\n/with space/libsecond.so";
  std::ofstream(folder / "c.icd") << "libpocl.so.2\n\n";
  std::ofstream(folder / "empty.icd") << "";
  std::ofstream(folder / "d.icd.disabled") << "libdisabled.so";
  const ScopedEnv extra("OCL_ICD_FILENAMES", "");
  {
    const ScopedEnv vendors("OCL_ICD_VENDORS", folder);
    EXPECT_THAT(opencl::FindDrivers().gpu, ElementsAre("libfirst.so", "/with space/libsecond.so"));
    EXPECT_THAT(opencl::FindDrivers().cpu, ElementsAre("libpocl.so.2"));
  }
  {
    const ScopedEnv registry("OPENCL_VENDOR_PATH", folder);
    const ScopedEnv vendors("OCL_ICD_VENDORS", "a.icd");
    EXPECT_THAT(opencl::FindDrivers().gpu, ElementsAre("libfirst.so"));
  }
  std::filesystem::remove_all(folder);
}

TEST(OpenClDriversTest, TriesNvidiasLibraryThoughNothingRegistersIt) {
  const ScopedEnv vendors("OCL_ICD_VENDORS", "");
  const ScopedEnv registry("OPENCL_VENDOR_PATH", "");
  EXPECT_THAT(opencl::FindDrivers().gpu, testing::Contains("libnvidia-opencl.so.1"));
}

TEST(ProbeTest, CarriesAListingAcross) {
  DeviceListing sent = Gpu(kOpenCl, {Extension::kPtx, Extension::kPtxHopper}, 3);
  sent.info.name = "a \"quoted\\ name\n";
  sent.info.memory_bytes = 80LL << 30;
  sent.info.fp16_fragment.k = 16;
  sent.usable = absl::FailedPreconditionError("too old");
  Probe probe([&] { return std::vector(100, sent); });
  ASSERT_OK_AND_ASSIGN(const auto listings, probe.Result(absl::Now() + absl::Minutes(1)));
  ASSERT_EQ(listings.size(), 100);
  const DeviceListing& got = listings.back();
  EXPECT_EQ(got.index, 3);
  EXPECT_EQ(got.usable, sent.usable);
  EXPECT_EQ(got.info.name, sent.info.name);
  EXPECT_EQ(got.info.memory_bytes, sent.info.memory_bytes);
  EXPECT_EQ(got.info.fp16_fragment.k, 16);
  EXPECT_EQ(got.info.extensions, sent.info.extensions);
}

TEST(ProbeTest, SurvivesADriverThatCrashesOrHangs) {
  Probe crashes([]() -> std::vector<DeviceListing> { std::_Exit(1); });
  EXPECT_ERROR(crashes.Result(absl::Now() + absl::Minutes(1)), kUnavailable, "crashed");
  Probe hangs([] {
    absl::SleepFor(absl::Minutes(1));
    return std::vector<DeviceListing>();
  });
  EXPECT_ERROR(hangs.Result(absl::Now() + absl::Milliseconds(10)), kDeadlineExceeded, "hung");
}

TEST(QuirksTest, MatchBackendVendorAndDriver) {
  EXPECT_TRUE(HasQuirk({kOpenCl, 0x10de, "NVIDIA CUDA"}, Quirk::kInlinePtx));
  EXPECT_FALSE(HasQuirk({kOpenCl, 0x10de, "rusticl"}, Quirk::kInlinePtx));
  EXPECT_TRUE(HasQuirk({kVulkan, 0x10de, "NVIDIA"}, Quirk::kClockFallsWithoutOpenCl));
  EXPECT_FALSE(HasQuirk({kVulkan, 0x106b, "Honeykrisp"}, Quirk::kBrokenSubgroups));
}

TEST(RetargetToHopperTest, ChangesTheTargetAndUncoversTheText) {
  const std::string body = "exit; /*first build*/\nmov.u32 %r1, 0; /*@ wgmma.fence; @*/";
  EXPECT_THAT(opencl::ToOpenClC({.name = "k", .extension = Extension::kPtxHopper}, 90, true),
              HasSubstr(body.substr(0, body.find('\n'))));
  for (const std::string target : {"sm_90", "sm_90a"}) {
    EXPECT_EQ(opencl::RetargetToHopper(".target " + target + ", tex\n" + body + '\0').value(),
              ".target sm_90a, tex\n\nmov.u32 %r1, 0;  wgmma.fence; ");
  }
  EXPECT_ERROR(opencl::RetargetToHopper("\177ELF"), kUnimplemented, "not PTX");
}

}  // namespace
}  // namespace inferd
