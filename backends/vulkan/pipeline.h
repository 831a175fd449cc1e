// Builds kernels with a Vulkan driver.

#ifndef INFERD_BACKENDS_VULKAN_PIPELINE_H_
#define INFERD_BACKENDS_VULKAN_PIPELINE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/common.h"
#include "backends/kernel_source.h"
#include "backends/vulkan/api.h"
#include "backends/vulkan/context.h"

namespace inferd::vulkan {

class Pipeline final : public CompiledKernel {
 public:
  static absl::StatusOr<std::unique_ptr<Pipeline>> Compile(const Context& context,
                                                           const KernelSource& source);
  static absl::StatusOr<std::unique_ptr<Pipeline>> Restore(const Context& context,
                                                           const KernelSource& source,
                                                           std::string_view serialized);

  // The count of SPIR-V words, the words, and the driver's pipeline cache.
  absl::StatusOr<std::string> Serialize() const override;

  VkPipeline handle() const { return pipeline_.get(); }
  bool spills_arguments() const { return spills_arguments_; }

 private:
  Pipeline(const Context& context, const KernelSource& source);

  absl::Status Build(const KernelSource& source, std::string_view cache_data);

  const Context& context_;
  const std::string text_;
  const bool spills_arguments_;
  std::vector<uint32_t> spirv_;
  Owned<VkPipelineCache, vkDestroyPipelineCache> cache_;
  Owned<VkPipeline, vkDestroyPipeline> pipeline_;
};

}  // namespace inferd::vulkan

#endif  // INFERD_BACKENDS_VULKAN_PIPELINE_H_
