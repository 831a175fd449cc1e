#include "engine/passes/operands.h"

#include <algorithm>
#include <ranges>

#include "absl/functional/function_ref.h"
#include "engine/graph/views.h"
#include "engine/passes/grouping.h"
#include "engine/passes/rows.h"

namespace inferd {
namespace {

bool HasWholeVectors(Value concat) {
  return std::ranges::all_of(concat->inputs, [](Value part) {
    return ExactDiv(part->shape.back(), kOperandVector) && IsContiguous(part);
  });
}

std::vector<bool> FindFollowers(const Graph& graph, absl::FunctionRef<bool(Value)> leads) {
  std::vector<bool> follows(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    const auto joins = [&](Value input) -> bool { return follows[input->id]; };
    follows[node->id] = leads(node.get()) || ((node->Is<op::Map>() || IsReshape(node.get())) &&
                                              std::ranges::any_of(node->inputs, joins));
  }
  return follows;
}

// By node id, whether storing a node is likely to take no kernel of its own.
std::vector<bool> FindFreeToStore(const Graph& graph) {
  const std::vector<bool> in_group = FindFollowers(
      graph, [](Value node) { return node->Is<op::MatMul>() || node->Is<op::Reduce>(); });
  std::vector<bool> free(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    free[node->id] = in_group[node->id] || IsGiven(node.get()) || node->Is<op::Concat>() ||
                     (node->Is<op::View>() && free[node->inputs[0]->id]);
  }
  return free;
}

}  // namespace

bool IsContiguous(Value node) {
  if (!node->Is<op::View>() || node->shape.empty()) return true;
  if (!ExactDiv(node->shape.back(), kOperandVector)) return IsReshape(node);
  std::vector<Expr> coords = Coords(node->shape);
  const Expr lane = Expr::Variable(node->rank(), kOperandVector);
  const Expr vector =
      Expr::Variable(node->rank() - 1, FloorDiv(node->shape.back(), kOperandVector));
  coords.back() = kOperandVector * vector + lane;
  return !(SourceOffset(node).At(coords) - lane).HasVariable(node->rank());
}

absl::flat_hash_set<Value> FindConcatsReadInParts(const Graph& graph, const UserLists& users) {
  absl::flat_hash_set<Value> concats;
  const std::vector<bool> free = FindFreeToStore(graph);
  const auto takes_kernel = [&](Value part) { return !free[part->id]; };
  std::vector<bool> only_multiplied(graph.nodes.size());
  for (const auto& owned : std::views::reverse(graph.nodes)) {
    const Value node = owned.get();
    const bool is_concat = node->Is<op::Concat>();
    if (node->is_constant || !(is_concat || node->Is<op::View>())) continue;
    const auto multiplies = [&](Value user) {
      return user->Is<op::MatMul>() ? user->inputs[1]->is_constant : only_multiplied[user->id];
    };
    if (!std::ranges::all_of(users[node->id], multiplies) ||
        std::ranges::contains(graph.outputs, node) ||
        !(is_concat ? HasWholeVectors(node) && std::ranges::count_if(node->inputs, takes_kernel) < 2
                    : IsContiguous(node))) {
      continue;
    }
    only_multiplied[node->id] = true;
    if (is_concat) concats.insert(node);
  }
  return concats;
}

std::vector<bool> FindEpilogues(const Graph& graph) {
  return FindFollowers(graph, [](Value node) { return node->Is<op::MatMul>(); });
}

}  // namespace inferd
