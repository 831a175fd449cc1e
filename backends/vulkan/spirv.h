// GLSL to SPIR-V, through glslang.

#ifndef INFERD_BACKENDS_VULKAN_SPIRV_H_
#define INFERD_BACKENDS_VULKAN_SPIRV_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace inferd::vulkan {

// Compiles a compute shader for Vulkan 1.2. Thread-safe.
absl::StatusOr<std::vector<uint32_t>> CompileGlsl(const std::string& text);

}  // namespace inferd::vulkan

#endif  // INFERD_BACKENDS_VULKAN_SPIRV_H_
