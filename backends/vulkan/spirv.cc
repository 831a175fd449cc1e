#include "backends/vulkan/spirv.h"

#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>

#include <array>
#include <cstdint>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace inferd::vulkan {
namespace {

// Numbers from the SPIR-V specification.
constexpr int kHeaderWords = 5;
constexpr uint32_t kOpEntryPoint = 15;
constexpr uint32_t kOpExecutionMode = 16;
constexpr uint32_t kOpCapability = 17;

struct ModeNumbers {
  uint32_t mode;
  uint32_t capability;
};

// By FloatControl::Mode: DenormPreserve, SignedZeroInfNanPreserve and RoundingModeRTE.
constexpr std::array<ModeNumbers, 3> kModes = {{{4459, 4464}, {4461, 4466}, {4462, 4467}}};

// GLSL's spirv_execution_mode cannot do this: glslang keeps only one width for each mode.
void AddFloatControls(std::span<const FloatControl> controls, std::vector<uint32_t>& words) {
  // An instruction starts with its length in the high half of a word and its opcode in the low.
  auto entry_point = words.begin() + kHeaderWords;
  while ((*entry_point & 0xffff) != kOpEntryPoint) entry_point += *entry_point >> 16;
  const uint32_t function = entry_point[2];
  auto next = entry_point + (*entry_point >> 16);
  std::set<uint32_t> capabilities;
  for (const FloatControl& control : controls) {
    const ModeNumbers& numbers = kModes[control.mode];
    next = words.insert(next, {4 << 16 | kOpExecutionMode, function, numbers.mode, control.bits});
    capabilities.insert(numbers.capability);
  }
  for (const uint32_t capability : capabilities) {
    words.insert(words.begin() + kHeaderWords, {2 << 16 | kOpCapability, capability});
  }
}

}  // namespace

absl::StatusOr<std::vector<uint32_t>> CompileGlsl(const std::string& text,
                                                  std::span<const FloatControl> controls) {
  static std::once_flag once;
  std::call_once(once, glslang::InitializeProcess);

  constexpr auto kRules = static_cast<EShMessages>(EShMsgSpvRules | EShMsgVulkanRules);
  glslang::TShader shader(EShLangCompute);
  const char* characters = text.c_str();
  shader.setStrings(&characters, 1);
  shader.setEnvInput(glslang::EShSourceGlsl, EShLangCompute, glslang::EShClientVulkan, 100);
  shader.setEnvClient(glslang::EShClientVulkan, glslang::EShTargetVulkan_1_2);
  shader.setEnvTarget(glslang::EShTargetSpv, glslang::EShTargetSpv_1_5);
  if (!shader.parse(GetDefaultResources(), 460, /*forwardCompatible=*/false, kRules)) {
    return absl::InternalError(shader.getInfoLog());
  }
  glslang::TProgram program;
  program.addShader(&shader);
  if (!program.link(kRules)) return absl::InternalError(program.getInfoLog());

  // Unoptimised, since every driver optimises again.
  std::vector<uint32_t> words;
  glslang::GlslangToSpv(*program.getIntermediate(EShLangCompute), words);
  AddFloatControls(controls, words);
  return words;
}

}  // namespace inferd::vulkan
