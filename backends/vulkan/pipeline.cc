#include "backends/vulkan/pipeline.h"

#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "backends/vulkan/glsl.h"
#include "backends/vulkan/spirv.h"

namespace inferd::vulkan {
namespace {

constexpr size_t kWordBytes = sizeof(uint32_t);

std::string_view Bytes(const uint32_t* words, size_t count) {
  return {reinterpret_cast<const char*>(words), count * kWordBytes};
}

absl::StatusOr<std::vector<uint32_t>> TakeWords(std::string_view& bytes, size_t count) {
  if (count == 0 || count > bytes.size() / kWordBytes) {
    return absl::DataLossError("the saved kernel is cut short");
  }
  std::vector<uint32_t> words(count);
  std::memcpy(words.data(), bytes.data(), count * kWordBytes);
  bytes.remove_prefix(count * kWordBytes);
  return words;
}

}  // namespace

Pipeline::Pipeline(const Context& context, const KernelSource& source)
    : CompiledKernel(source),
      context_(context),
      text_(ToGlsl(source, context.physical.glsl)),
      spills_arguments_(SpillsArguments(source, context.physical.glsl)) {}

absl::StatusOr<std::unique_ptr<Pipeline>> Pipeline::Compile(const Context& context,
                                                            const KernelSource& source) {
  ABSL_RETURN_IF_ERROR(CheckSource(context.physical.info, source));
  std::unique_ptr<Pipeline> pipeline(new Pipeline(context, source));
  absl::StatusOr<std::vector<uint32_t>> spirv =
      CompileGlsl(pipeline->text_, context.physical.float_controls);
  if (!spirv.ok()) {
    return absl::InternalError(
        absl::StrCat("cannot compile kernel ", source.name, ": ", spirv.status().message()));
  }
  pipeline->spirv_ = *std::move(spirv);
  ABSL_RETURN_IF_ERROR(pipeline->Build(source, ""));
  return pipeline;
}

absl::StatusOr<std::unique_ptr<Pipeline>> Pipeline::Restore(const Context& context,
                                                            const KernelSource& source,
                                                            std::string_view serialized) {
  ABSL_RETURN_IF_ERROR(CheckSource(context.physical.info, source));
  std::unique_ptr<Pipeline> pipeline(new Pipeline(context, source));
  ABSL_ASSIGN_OR_RETURN(std::string_view bytes, Unseal(pipeline->text_, serialized));
  ABSL_ASSIGN_OR_RETURN(const std::vector<uint32_t> count, TakeWords(bytes, 1));
  ABSL_ASSIGN_OR_RETURN(pipeline->spirv_, TakeWords(bytes, count[0]));
  // A copy, to give the driver aligned data.
  ABSL_RETURN_IF_ERROR(pipeline->Build(source, std::string(bytes)));
  return pipeline;
}

absl::StatusOr<std::string> Pipeline::Serialize() const {
  size_t size = 0;
  ABSL_RETURN_IF_ERROR(Check(vkGetPipelineCacheData(context_.device, cache_.get(), &size, nullptr),
                             "measure a pipeline cache"));
  std::string cache(size, '\0');
  ABSL_RETURN_IF_ERROR(
      Check(vkGetPipelineCacheData(context_.device, cache_.get(), &size, cache.data()),
            "read a pipeline cache"));
  cache.resize(size);
  const auto count = static_cast<uint32_t>(spirv_.size());
  return Seal(text_, absl::StrCat(Bytes(&count, 1), Bytes(spirv_.data(), count), cache));
}

absl::Status Pipeline::Build(const KernelSource& source, std::string_view cache_data) {
  VkDevice device = context_.device;
  const std::string action = absl::StrCat("compile kernel ", name);
  const VkPipelineCacheCreateInfo cache{.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                        .initialDataSize = cache_data.size(),
                                        .pInitialData = cache_data.data()};
  ABSL_RETURN_IF_ERROR(
      Check(vkCreatePipelineCache(device, &cache, nullptr, cache_.Receive(device)), action));

  const VkShaderModuleCreateInfo code{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = spirv_.size() * kWordBytes,
                                      .pCode = spirv_.data()};
  Owned<VkShaderModule, vkDestroyShaderModule> shader;
  ABSL_RETURN_IF_ERROR(
      Check(vkCreateShaderModule(device, &code, nullptr, shader.Receive(device)), action));

  VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = shader.get(),
                .pName = "main"},
      .layout = context_.layout};
  const PhysicalDevice& physical = context_.physical;
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup_size{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = static_cast<uint32_t>(physical.info.subgroup_size)};
  if (NeedsFullSubgroups(source, physical.glsl)) {
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    if (physical.subgroup_size_varies) Chain(info.stage, subgroup_size);
  }
  return Check(
      vkCreateComputePipelines(device, cache_.get(), 1, &info, nullptr, pipeline_.Receive(device)),
      action);
}

}  // namespace inferd::vulkan
