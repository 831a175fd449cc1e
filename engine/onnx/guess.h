#ifndef INFERD_ENGINE_ONNX_GUESS_H_
#define INFERD_ENGINE_ONNX_GUESS_H_

#include "absl/status/statusor.h"
#include "engine/graph/graph.h"
#include "engine/onnx/model_def.h"

namespace inferd::importer {

// As OnnxModel::LowerWithGuessedSizes(). Starts from typical sizes, and where a node refuses them
// for want of an equality, solves that for one size and tries again.
absl::StatusOr<Graph> LowerWithGuessedSizes(const ModelDef& model);

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_GUESS_H_
