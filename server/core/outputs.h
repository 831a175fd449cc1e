#ifndef INFERD_SERVER_CORE_OUTPUTS_H_
#define INFERD_SERVER_CORE_OUTPUTS_H_

#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/tensor.h"
#include "server/core/request.h"
#include "server/core/validation.h"

namespace inferd::server {

// Turns a model's outputs into those of the response: reshaped, ranked, or written to shared
// memory. The result may refer to the bytes of `tensors`.
absl::StatusOr<std::vector<ResponseOutput>> BuildOutputs(std::span<const OutputPlan> plans,
                                                         std::span<const Tensor> tensors,
                                                         bool batched);

// The strings of an output with is_classes.
std::vector<std::string_view> ClassTexts(const ResponseOutput& output);

}  // namespace inferd::server

#endif  // INFERD_SERVER_CORE_OUTPUTS_H_
