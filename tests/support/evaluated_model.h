// Runs ONNX models on the reference evaluator, with variants as the runtime keeps them.

#ifndef INFERD_TESTS_SUPPORT_EVALUATED_MODEL_H_
#define INFERD_TESTS_SUPPORT_EVALUATED_MODEL_H_

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/graph.h"
#include "engine/graph/tensor.h"
#include "engine/onnx/onnx_model.h"

namespace inferd {

class EvaluatedModel {
 public:
  // Lowers for guessed sizes, and fails if that shows the model to be broken.
  static absl::StatusOr<EvaluatedModel> Create(std::unique_ptr<OnnxModel> model);

  // Uses the first variant whose guards hold, or else adds one.
  absl::StatusOr<std::vector<Tensor>> Run(std::span<const Tensor> inputs);

  const std::vector<Graph>& variants() const { return variants_; }

 private:
  explicit EvaluatedModel(std::unique_ptr<OnnxModel> model) : model_(std::move(model)) {}

  std::unique_ptr<OnnxModel> model_;
  std::vector<Graph> variants_;
};

}  // namespace inferd

#endif  // INFERD_TESTS_SUPPORT_EVALUATED_MODEL_H_
