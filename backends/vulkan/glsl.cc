#include "backends/vulkan/glsl.h"

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "backends/common.h"

namespace inferd::vulkan {
namespace {

constexpr std::string_view kExtensions = R"(#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_KHR_shader_subgroup_shuffle : require
)";

constexpr std::string_view kMatrixExtensions = R"(
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
)";

// A buffer is an address, which each access views as an array of its own type.
constexpr std::string_view kSpellings = R"glsl(
#define i64 int64_t
#define u64 uint64_t
#define u32x2 uvec2
#define u32x4 uvec4
#define VIEW(name, type, bytes) \
  layout(buffer_reference, std430, buffer_reference_align = bytes) COHERENCE buffer name { type v[]; }
VIEW(U8Buffer, uint8_t, 1);
VIEW(U16Buffer, uint16_t, 2);
VIEW(U32Buffer, uint, 4);
VIEW(U32X2Buffer, uvec2, 8);
VIEW(U32X4Buffer, uvec4, 16);
#define CAST(type, x) type(x)
#define AS_FLOAT(x) uintBitsToFloat(x)
#define AS_UINT(x) floatBitsToUint(x)
#define AS_DOUBLE(x) uint64BitsToDouble(x)
#define AS_U64(x) doubleBitsToUint64(x)
#define MAKE_U32X2(x, y) uvec2(x, y)
#define MAKE_U32X4(x, y, z, w) uvec4(x, y, z, w)
#define MAKE_U64(low, high) packUint2x32(uvec2(low, high))
#define HALF_LOW(bits) unpackHalf2x16(bits).x
#define HALF_HIGH(bits) unpackHalf2x16(bits).y
#define LOAD_U8(b, i) uint(U8Buffer(b).v[i])
#define LOAD_U16(b, i) uint(U16Buffer(b).v[i])
#define LOAD_U32(b, i) U32Buffer(b).v[i]
#define LOAD_U32X2(b, i) U32X2Buffer(b).v[i]
#define LOAD_U32X4(b, i) U32X4Buffer(b).v[i]
#define STORE_U8(b, i, x) U8Buffer(b).v[i] = uint8_t(x)
#define STORE_U16(b, i, x) U16Buffer(b).v[i] = uint16_t(x)
#define STORE_U32(b, i, x) U32Buffer(b).v[i] = (x)
#define STORE_U32X2(b, i, x) U32X2Buffer(b).v[i] = (x)
#define STORE_U32X4(b, i, x) U32X4Buffer(b).v[i] = (x)
#define ATOMIC_OR_U32(b, i, x) atomicOr(U32Buffer(b).v[i], x)
#define AWAIT_EARLIER()
#define BARRIER() barrier()
#define MEMORY_BARRIER() (memoryBarrierBuffer(), barrier())
#define SHUFFLE_XOR(x, mask) subgroupShuffleXor(x, uint(mask))
#define ROUND_EVEN roundEven
#define RSQRT inversesqrt
#define FABS abs
#define FMIN min
#define FMAX max
#define APPROX_EXP2 exp2
#define APPROX_DIVIDE(a, b) ((a) / (b))
#define PRECISE precise
#define FUNCTION
#define UNROLL [[unroll]]
#define NO_UNROLL [[dont_unroll]]
)glsl";

constexpr std::string_view kRoundToHalf = R"(
FUNCTION uint round_to_half(float x) {
  uint sign_bit = (AS_UINT(x) >> 16) & 0x8000u;
  uint bits = AS_UINT(x) & 0x7fffffffu;
  if (bits > 0x7f800000u) return sign_bit | 0x7e00u;
  if (bits >= 0x47800000u) return sign_bit | 0x7c00u;
  if (bits < 0x38800000u) return sign_bit | CAST(uint, ROUND_EVEN(FABS(x) * 16777216.0f));
  return sign_bit | ((bits - 0x38000000u + 0xfffu + ((bits >> 13) & 1u)) >> 13);
}
)";

// packHalf2x16 will not do: its rounding is the driver's choice, and some truncate.
std::string PackHalves(const GlslTarget& target) {
  if (target.rounds_halves) {
    return "#define PACK_HALVES(low, high) packFloat2x16(f16vec2(vec2(low, high)))\n";
  }
  return absl::StrCat(
      kRoundToHalf,
      "#define PACK_HALVES(low, high) (round_to_half(low) | round_to_half(high) << 16)\n");
}

std::string ThreadIds(const KernelSource& source, const GlslTarget& target) {
  // Vulkan does not promise that a subgroup's local ids are consecutive.
  const std::string thread =
      NeedsFullSubgroups(source, target)
          ? absl::StrCat("gl_SubgroupID * ", target.subgroup_size, "u + gl_SubgroupInvocationID")
          : "gl_LocalInvocationID.x";
  const std::string_view group = target.folds_groups
                                     ? "gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x"
                                     : "gl_WorkGroupID.x";
  return absl::StrCat("#define THREAD_ID int(", thread, ")\n#define GROUP_ID int(", group, ")\n");
}

std::string Arguments(const KernelSource& source, const GlslTarget& target) {
  std::string fields;
  for (int i = 0; i < source.num_buffers; ++i) absl::StrAppend(&fields, "u64 b", i, "; ");
  for (int i = 0; i < source.num_scalars; ++i) absl::StrAppend(&fields, "int s", i, "; ");
  fields += "uint groups;";
  if (!SpillsArguments(source, target)) {
    return absl::StrCat("layout(push_constant) uniform Arguments { ", fields, " } arguments;\n");
  }
  return absl::StrCat(
      "layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer Arguments { ",
      fields, " };\nlayout(push_constant) uniform Spilled { Arguments arguments; };\n");
}

}  // namespace

bool SpillsArguments(const KernelSource& source, const GlslTarget& target) {
  return 8 * source.num_buffers + 4 * (source.num_scalars + 1) > target.push_constant_bytes;
}

bool NeedsFullSubgroups(const KernelSource& source, const GlslTarget& target) {
  return target.subgroup_size > 0 && source.threads % target.subgroup_size == 0 &&
         (source.extension == Extension::kCooperativeMatrix || Mentions(source, "SHUFFLE_XOR"));
}

std::string ToGlsl(const KernelSource& source, const GlslTarget& target) {
  std::string text(kExtensions);
  if (source.extension == Extension::kCooperativeMatrix) text += kMatrixExtensions;
  // Only coherent writes reach other threads within a dispatch, and they bypass caches.
  absl::StrAppend(&text, "#define COHERENCE ", Mentions(source, "MEMORY_BARRIER") ? "coherent" : "",
                  kSpellings, PackHalves(target), ThreadIds(source, target),
                  Arguments(source, target), "layout(local_size_x = ", source.threads, ") in;\n");
  for (const SharedArray& array : source.shared) {
    absl::StrAppendFormat(&text, "shared %s %s[%d];\n", array.type, array.name, array.length);
  }
  absl::StrAppend(&text, source.functions, "\nvoid main() {\n");
  if (target.folds_groups) text += "if (uint(GROUP_ID) >= arguments.groups) return;\n";
  for (int i = 0; i < source.num_buffers; ++i) {
    absl::StrAppendFormat(&text, "u64 b%d = arguments.b%d;\n", i, i);
  }
  for (int i = 0; i < source.num_scalars; ++i) {
    absl::StrAppendFormat(&text, "int s%d = arguments.s%d;\n", i, i);
  }
  absl::StrAppend(&text, source.body, "\n}\n");
  return text;
}

std::string_view RoundToHalfFunction() { return kRoundToHalf; }

}  // namespace inferd::vulkan
