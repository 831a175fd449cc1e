// Operators that are lowered as the functions that the standard gives for them.

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"
#include "engine/onnx/parse.h"

namespace inferd::importer {
namespace {

Outputs AsFunction(Call& c) {
  // The body depends on the attributes, so references to a caller's are followed first.
  NodeDef node = c.node();
  node.attributes.clear();
  for (const Attribute& attribute : c.node().attributes) {
    if (const Attribute* found = c.scope().FindAttribute(c.node(), attribute.name)) {
      node.attributes.push_back({attribute.name, found->value});
    }
  }
  std::vector<std::optional<DType>> types;
  for (const Item& item : c.items()) {
    types.push_back(item.tensor ? std::optional(item.tensor.dtype()) : std::nullopt);
  }
  absl::StatusOr<FunctionDef> function = StandardFunction(node, types);
  if (!function.ok()) return c.Refuse(function.status());
  // The body lists all the operator's outputs, but computes only those that the node has.
  std::vector<std::string>& outputs = function->body.outputs;
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (!c.Wants(i)) outputs[i].clear();
  }
  return c.scope().RunFunction(*function, node, c.items());
}

constexpr Operator kOperators[] = {
    {"LinearAttention", AsFunction},
    {"NegativeLogLikelihoodLoss", AsFunction},
    {"SoftmaxCrossEntropyLoss", AsFunction},
};

}  // namespace

Family StandardFunctionOperators() {
  return {"Through the standard's own definitions", kOperators};
}

}  // namespace inferd::importer
