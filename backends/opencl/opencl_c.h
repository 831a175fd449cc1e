// Spells the kernel dialect in OpenCL C.

#ifndef INFERD_BACKENDS_OPENCL_OPENCL_C_H_
#define INFERD_BACKENDS_OPENCL_OPENCL_C_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "backends/kernel_source.h"

namespace inferd::opencl {

// The name of the kernel's entry point, which cannot collide with a built-in function.
std::string EntryPoint(const KernelSource& source);

// A whole program. Its arguments are a buffer and a 64-bit offset for each buffer, then the
// scalars, unless it is chained. `sm` is NVIDIA's compute capability, or 0 for portable text.
std::string ToOpenClC(const KernelSource& source, int sm, bool has_fp64);

// Turns the PTX that the driver built from a kPtxHopper kernel into what it should assemble.
absl::StatusOr<std::string> RetargetToHopper(std::string_view ptx);

}  // namespace inferd::opencl

#endif  // INFERD_BACKENDS_OPENCL_OPENCL_C_H_
