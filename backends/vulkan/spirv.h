// GLSL to SPIR-V, through glslang.

#ifndef INFERD_BACKENDS_VULKAN_SPIRV_H_
#define INFERD_BACKENDS_VULKAN_SPIRV_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace inferd::vulkan {

// How a shader treats the floats of one width.
struct FloatControl {
  enum Mode { kKeepDenormals, kKeepSignedZeroInfAndNan, kRoundToNearestEven };
  Mode mode;
  uint32_t bits;
};

// Compiles a compute shader for Vulkan 1.2. Thread-safe.
absl::StatusOr<std::vector<uint32_t>> CompileGlsl(const std::string& text,
                                                  std::span<const FloatControl> controls);

}  // namespace inferd::vulkan

#endif  // INFERD_BACKENDS_VULKAN_SPIRV_H_
