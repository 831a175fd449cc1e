// Finds and loads OpenCL drivers.

#ifndef INFERD_BACKENDS_OPENCL_DRIVERS_H_
#define INFERD_BACKENDS_OPENCL_DRIVERS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "backends/opencl/api.h"

namespace inferd::opencl {

// Library names or paths, best first.
struct Drivers {
  std::vector<std::string> gpu;
  std::vector<std::string> cpu;
};

// Those that the user's environment names. Failing that: the registered ones, NVIDIA's, and the
// CPU driver that came with this program. It loads none of them.
Drivers FindDrivers();

// Loads a driver for the life of the process.
absl::StatusOr<std::vector<cl_platform_id>> LoadPlatforms(const std::string& library);

}  // namespace inferd::opencl

#endif  // INFERD_BACKENDS_OPENCL_DRIVERS_H_
