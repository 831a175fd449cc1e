// From protobuf to the structs of model_def.h.

#ifndef INFERD_ENGINE_ONNX_PARSE_H_
#define INFERD_ENGINE_ONNX_PARSE_H_

#include <optional>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/graph/dtype.h"
#include "engine/graph/tensor.h"
#include "engine/onnx/model_def.h"
#include "engine/onnx/model_files.h"

namespace inferd::importer {

// Large tensors are not copied: they point into the snapshots of `files`, and keep them alive.
absl::StatusOr<ModelDef> ParseModel(ModelFiles& files);

// A serialised TensorProto.
absl::StatusOr<Tensor> ParseTensor(std::string_view bytes);

// The body that the ONNX standard gives for this use of an operator. An input left out has no type.
absl::StatusOr<FunctionDef> StandardFunction(const NodeDef& node,
                                             std::span<const std::optional<DType>> input_types);

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_PARSE_H_
