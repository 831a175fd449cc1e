#include "engine/graph/views.h"

#include <algorithm>
#include <vector>

#include "engine/graph/expr.h"
#include "engine/graph/graph.h"

namespace inferd {

bool HasQuotient(const Expr& e) {
  return std::ranges::any_of(e.terms(), [](const Term& term) {
    return std::ranges::any_of(term.factors, [](const Atom& atom) {
      return atom.kind == Atom::kFloorDiv && atom.a.HasVariables();
    });
  });
}

Expr SourceOffset(Value view) {
  return Flatten(view->As<op::View>()->index, view->inputs[0]->shape);
}

bool IsReshape(Value node) {
  const auto* view = node->As<op::View>();
  return view != nullptr && view->conditions.empty() && node->size() == node->inputs[0]->size() &&
         SourceOffset(node) == Flatten(Coords(node->shape), node->shape);
}

const Tensor* AsUniform(Value node) {
  if (node->Is<op::View>() && node->inputs.size() == 1) node = node->inputs[0];
  const auto* constant = node->As<op::Constant>();
  return constant != nullptr && constant->tensor.size() == 1 ? &constant->tensor : nullptr;
}

bool IsBroadcastAlong(Value node, int axis) {
  const auto varies = [&](const Expr& e) { return e.HasVariable(axis); };
  if (const auto* iota = node->As<op::Iota>()) return !varies(iota->value);
  const auto* view = node->As<op::View>();
  return view != nullptr && std::ranges::none_of(view->index, varies) &&
         std::ranges::none_of(view->conditions, varies);
}

std::vector<std::vector<Value>> Users(const Graph& graph) {
  std::vector<std::vector<Value>> users(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    for (const Value input : node->inputs) {
      std::vector<Value>& list = users[input->id];
      if (list.empty() || list.back() != node.get()) list.push_back(node.get());
    }
  }
  return users;
}

}  // namespace inferd
