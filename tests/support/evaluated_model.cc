#include "tests/support/evaluated_model.h"

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "engine/graph/evaluator.h"

namespace inferd {
namespace {

// Makes the graph end at its read number `index` and give the value read. False if it has none.
bool CutAtRead(Graph& graph, size_t index) {
  for (const auto& node : graph.nodes) {
    if (!node->Is<op::ReadSize>() || index-- > 0) continue;
    graph.outputs = node->inputs;
    graph.guards.clear();
    graph.nodes.resize(node->id);
    return true;
  }
  return false;
}

}  // namespace

absl::StatusOr<EvaluatedModel> EvaluatedModel::Create(std::unique_ptr<OnnxModel> model) {
  absl::StatusOr<Graph> guessed = model->LowerWithGuessedSizes();
  if (!guessed.ok() && !absl::IsFailedPrecondition(guessed.status())) return guessed.status();
  EvaluatedModel evaluated(std::move(model));
  if (guessed.ok()) evaluated.variants_.push_back(*std::move(guessed));
  return evaluated;
}

absl::StatusOr<std::vector<Tensor>> EvaluatedModel::Run(std::span<const Tensor> inputs) {
  for (const Graph& graph : variants_) {
    absl::StatusOr<std::vector<Tensor>> outputs = Evaluate(graph, inputs);
    if (!absl::IsFailedPrecondition(outputs.status())) return outputs;
  }
  Example example;
  for (const Tensor& input : inputs) example.input_dims.push_back(input.dims);
  while (true) {
    ABSL_ASSIGN_OR_RETURN(Graph graph, model_->Lower(example));
    if (!CutAtRead(graph, example.read_sizes.size())) {
      return Evaluate(variants_.emplace_back(std::move(graph)), inputs);
    }
    ABSL_ASSIGN_OR_RETURN(const std::vector<Tensor> read, Evaluate(graph, inputs));
    example.read_sizes.push_back(read[0].IntAt(0));
  }
}

}  // namespace inferd
