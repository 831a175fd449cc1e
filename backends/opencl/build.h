// The driver's compiler: from OpenCL C or a binary to a program.

#ifndef INFERD_BACKENDS_OPENCL_BUILD_H_
#define INFERD_BACKENDS_OPENCL_BUILD_H_

#include <string>

#include "absl/status/statusor.h"
#include "backends/opencl/api.h"
#include "backends/opencl/device.h"

namespace inferd::opencl {

struct Built {
  Owned<cl_program> program;
  std::string binary;  // What it was built from, unless that was text.
};

// A compiler's complaint is an Internal error. `for_hopper` is as Extension::kPtxHopper.
absl::StatusOr<Built> BuildFromText(const Context& context, const std::string& text,
                                    bool for_hopper);
absl::StatusOr<Built> BuildFromBinary(const Context& context, std::string binary);

absl::StatusOr<std::string> BinaryOf(const Built& built);

}  // namespace inferd::opencl

#endif  // INFERD_BACKENDS_OPENCL_BUILD_H_
