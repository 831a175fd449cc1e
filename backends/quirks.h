// Where a driver needs other treatment than its reported features suggest.

#ifndef INFERD_BACKENDS_QUIRKS_H_
#define INFERD_BACKENDS_QUIRKS_H_

#include <cstdint>
#include <string_view>

#include "backends/device.h"

namespace inferd {

// quirks.cc gives the reason for each use.
enum class Quirk {
  kInlinePtx,
  kCompilerBlocksProcess,
  kClockFallsWithoutOpenCl,
  kSlowCommandPoolGrowth,
  kSlowProgramBinaries,
  kBrokenSubgroups,
  kPrefersSubgroupsOf16,
};

struct DriverId {
  Backend backend = Backend::kVulkan;
  uint32_t vendor = 0;    // PCI vendor id.
  std::string_view name;  // Vulkan's driver name, or OpenCL's platform name.
};

bool HasQuirk(const DriverId& driver, Quirk quirk);

}  // namespace inferd

#endif  // INFERD_BACKENDS_QUIRKS_H_
