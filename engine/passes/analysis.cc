#include "engine/passes/analysis.h"

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/graph/views.h"

namespace inferd {
namespace {

// How sensitive `node` itself makes its operands.
Sensitivity OwnSensitivity(const Node& node) {
  if (node.Is<op::Loop>() || node.Is<op::Host>()) return Sensitivity::kCompared;
  const auto* map = node.As<op::Map>();
  if (map == nullptr) return Sensitivity::kNone;
  switch (map->fn) {
    case Fn::kCast:
      return IsFloat(node.dtype) || node.dtype == DType::kBool ? Sensitivity::kNone
                                                               : Sensitivity::kRounded;
    case Fn::kBitcast:
    case Fn::kFloor:
    case Fn::kCeil:
    case Fn::kRound:
    case Fn::kRem:
      return Sensitivity::kRounded;
    case Fn::kEqual:
    case Fn::kLess:
    case Fn::kLessEqual:
      return std::ranges::any_of(node.inputs, IsUniformZero) ? Sensitivity::kNone
                                                             : Sensitivity::kCompared;
    default:
      return Sensitivity::kNone;
  }
}

}  // namespace

Value Source(Value node) { return node->Is<op::View>() ? node->inputs[0] : node; }

bool ReadsOnlyConstants(Value node) {
  return node->is_constant ||
         (node->Is<op::View>() && std::ranges::all_of(node->inputs, &Node::is_constant));
}

bool IsUniformZero(Value node) {
  const Tensor* uniform = AsUniform(node);
  return uniform != nullptr && uniform->DoubleAt(0) == 0;
}

bool IsSquare(Value node) { return node->Is(Fn::kMul) && node->inputs[0] == node->inputs[1]; }

bool IsSoftmaxShift(Value node) {
  if (!node->Is(Fn::kSub)) return false;
  const Value largest = Source(node->inputs[1]);
  const auto* reduce = largest->As<op::Reduce>();
  return reduce != nullptr && reduce->fn == Fn::kMax && reduce->axes == 1 &&
         largest->inputs[0] == node->inputs[0];
}

std::vector<Value> SoleUsers(const Graph& graph) {
  std::vector<Value> sole;
  for (const std::vector<Value>& users : Users(graph)) {
    sole.push_back(users.size() == 1 ? users[0] : nullptr);
  }
  for (const Value output : graph.outputs) sole[output->id] = nullptr;
  return sole;
}

std::vector<Sensitivity> FindSensitivities(const Graph& graph) {
  std::vector<Sensitivity> found(graph.nodes.size());
  for (const auto& node : std::views::reverse(graph.nodes)) {
    if (node->Is<op::MatMul>()) continue;
    const Sensitivity level = std::max(found[node->id], OwnSensitivity(*node));
    for (const Value input : node->inputs) {
      if (IsFloat(input->dtype)) found[input->id] = std::max(found[input->id], level);
    }
  }
  return found;
}

int64_t TypicalSize(const Expr& size, const Graph& graph) {
  return size
      .ReplaceSymbols([&](int id) { return Expr(std::max<int64_t>(graph.examples[id], 128)); })
      .constant();
}

std::vector<int64_t> SourceStrides(Value view, std::span<const int64_t> symbols) {
  const Expr offset = SourceOffset(view);
  std::vector<int64_t> coords(view->rank());
  const int64_t origin = offset.Evaluate(symbols, coords);
  std::vector<int64_t> strides;
  for (int64_t& coord : coords) {
    coord = 1;
    strides.push_back(offset.Evaluate(symbols, coords) - origin);
    coord = 0;
  }
  return strides;
}

}  // namespace inferd
