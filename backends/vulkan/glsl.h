// Spells the kernel dialect in GLSL.

#ifndef INFERD_BACKENDS_VULKAN_GLSL_H_
#define INFERD_BACKENDS_VULKAN_GLSL_H_

#include <string>
#include <string_view>

#include "backends/kernel_source.h"

namespace inferd::vulkan {

struct GlslTarget {
  int push_constant_bytes = 128;
  int subgroup_size = 0;
  bool folds_groups = true;    // A dispatch may need a second axis.
  bool rounds_halves = false;  // Conversion to float16_t rounds to nearest even.
};

// A kernel's arguments are a 64-bit address for each buffer, the scalars, and the group count.
// They are push constants if they fit. If not, the only push constant is their address.
bool SpillsArguments(const KernelSource& source, const GlslTarget& target);

// Whether the kernel's pipeline must have full subgroups of the target's size.
bool NeedsFullSubgroups(const KernelSource& source, const GlslTarget& target);

std::string ToGlsl(const KernelSource& source, const GlslTarget& target);

// Defines `uint round_to_half(float)` in the dialect, for targets that cannot round halves.
std::string_view RoundToHalfFunction();

}  // namespace inferd::vulkan

#endif  // INFERD_BACKENDS_VULKAN_GLSL_H_
