#ifndef INFERD_ENGINE_ONNX_CHECK_H_
#define INFERD_ENGINE_ONNX_CHECK_H_

#include "absl/status/status.h"
#include "engine/onnx/model_def.h"

namespace inferd::importer {

// Puts each graph's nodes after those that they need, and drops those that no output needs.
// Unimplemented, listing them all, if the model has operators or types that inferd lacks.
// InvalidArgument for a cycle, a recursive function, or a value that is defined twice or never.
absl::Status CheckAndOrder(ModelDef& model);

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_CHECK_H_
