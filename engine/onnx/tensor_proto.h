#ifndef INFERD_ENGINE_ONNX_TENSOR_PROTO_H_
#define INFERD_ENGINE_ONNX_TENSOR_PROTO_H_

#include "absl/status/statusor.h"
#include "engine/onnx/model_def.h"
#include "engine/onnx/model_files.h"

namespace onnx {
class TensorProto;
}

namespace inferd::importer {

// Checks a tensor and finds its data, in the message or in `files`. The message's `segment` means
// what skeleton.h says. Unimplemented for an element type that inferd lacks.
absl::StatusOr<TensorDef> ReadTensor(const onnx::TensorProto& proto, ModelFiles& files);

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_TENSOR_PROTO_H_
