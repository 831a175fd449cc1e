#include "backends/quirks.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "absl/strings/match.h"

namespace inferd {
namespace {

constexpr uint32_t kAnyVendor = 0;
constexpr uint32_t kIntel = 0x8086;
constexpr uint32_t kNvidia = 0x10de;

struct Entry {
  DriverId driver;  // The name is a part to look for.
  Quirk quirk;
};

constexpr auto kEntries = std::to_array<Entry>({
    // NVIDIA's compiler accepts asm statements, which are OpenCL's only way to warp shuffles and
    // tensor cores.
    {{Backend::kOpenCl, kNvidia, "NVIDIA CUDA"}, Quirk::kInlinePtx},

    // A build holds a lock that launches need too, for seconds if the kernel is a chain.
    {{Backend::kOpenCl, kNvidia, "NVIDIA CUDA"}, Quirk::kCompilerBlocksProcess},

    // Under light Vulkan load an H100 drops to a quarter of its clock within seconds. An idle
    // OpenCL context on the same GPU holds the clock up.
    {{Backend::kVulkan, kNvidia, "NVIDIA"}, Quirk::kClockFallsWithoutOpenCl},

    // A command pool starts with room for about 1,000 dispatches. It grows by about 10,000 at a
    // time, which takes 1.5 ms.
    {{Backend::kVulkan, kNvidia, "NVIDIA"}, Quirk::kSlowCommandPoolGrowth},

    // Asked for a program's binary, PoCL compiles a second, slower version of the kernel. It has a
    // disk cache of its own, so restoring from source is cheap.
    {{Backend::kOpenCl, kAnyVendor, "Portable Computing Language"}, Quirk::kSlowProgramBinaries},

    // ncnn found that Turnip's compiler crashes on pipelines that require full subgroups.
    {{Backend::kVulkan, kAnyVendor, "turnip"}, Quirk::kBrokenSubgroups},

    // An Intel subgroup shares one register file, so at 32 wide a tile of sums spills.
    {{Backend::kVulkan, kIntel, ""}, Quirk::kPrefersSubgroupsOf16},
});

}  // namespace

bool HasQuirk(const DriverId& driver, Quirk quirk) {
  return std::ranges::any_of(kEntries, [&](const Entry& entry) {
    return entry.quirk == quirk && entry.driver.backend == driver.backend &&
           (entry.driver.vendor == kAnyVendor || entry.driver.vendor == driver.vendor) &&
           absl::StrContainsIgnoreCase(driver.name, entry.driver.name);
  });
}

}  // namespace inferd
