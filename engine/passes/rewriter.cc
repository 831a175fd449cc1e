#include "engine/passes/rewriter.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/graph/graph.h"

namespace inferd {

Rewriter::Rewriter(const Graph& graph)
    : graph_(graph), builder_(&sizes_), new_(graph.nodes.size()) {
  sizes_.examples = graph.examples;
}

absl::StatusOr<Graph> Rewriter::Run(absl::FunctionRef<Value(Value node)> rewrite) {
  std::vector<Value> order;
  for (const auto& node : graph_.nodes) order.push_back(node.get());
  std::ranges::stable_partition(order, &Node::is_constant);
  for (const Value node : order) {
    sizes_.origin = node->origin;
    const Value value = rewrite(node);
    new_[node->id] = value != nullptr
                         ? value
                         : builder_.Add(node->op, NewInputs(node), node->dtype, node->shape);
    if (!builder_.status().ok()) return builder_.status();
  }
  std::vector<Value> outputs;
  for (const Value output : graph_.outputs) outputs.push_back(New(output));
  // Whatever the builder recorded on the way follows from these.
  sizes_.guards = graph_.guards;
  return builder_.Finish(std::move(outputs));
}

std::vector<Value> Rewriter::NewInputs(Value node) const {
  std::vector<Value> inputs;
  inputs.reserve(node->inputs.size());
  for (const Value input : node->inputs) inputs.push_back(New(input));
  return inputs;
}

Value Rewriter::NewConstant(Value node) {
  return node->is_constant ? New(node)
                           : builder_.Add(node->op, NewInputs(node), node->dtype, node->shape);
}

}  // namespace inferd
