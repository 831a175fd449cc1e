#include "engine/passes/half_precision.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <ranges>
#include <span>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/graph/views.h"
#include "engine/passes/analysis.h"
#include "engine/passes/rows.h"

namespace inferd {
namespace {

using Marks = std::vector<bool>;  // By node id.

constexpr double kLargestHalf = 65504;
constexpr double kSmallestNormalHalf = 0x1p-14;
constexpr int64_t kMaxScannedWeights = 8192;
constexpr int64_t kSampledWeights = 1024;
constexpr int64_t kMaxWindow = 256;  // A sum of more is no convolution or pooling, and is small.

bool IsAnyOf(const Node& node, std::initializer_list<Fn> fns) {
  return std::ranges::any_of(fns, [&](Fn fn) { return node.Is(fn); });
}

bool IsBroadcast(Value node) {
  for (int axis = 0; axis < node->rank(); ++axis) {
    if (node->shape[axis] != 1 && IsBroadcastAlong(node, axis)) return true;
  }
  return false;
}

// Whether each element of the result comes from a few elements of the operands.
bool IsLocal(const Node& node) {
  if (node.Is<op::MatMul>()) return ProductSizes(&node).k == 1;  // As with rotary angles.
  return node.Is<op::Map>() || node.Is<op::View>() || node.Is<op::Concat>() ||
         node.Is<op::Gather>() || node.Is<op::Scatter>();
}

// Whether `node` has float operands that vary, and all those are marked.
bool FollowsFrom(const Node& node, const Marks& marks) {
  bool any = false;
  for (const Value input : node.inputs) {
    if (!IsFloat(input->dtype) || (ReadsOnlyConstants(input) && !marks[input->id])) continue;
    if (!marks[input->id]) return false;
    any = true;
  }
  return any;
}

// Means and variances, the squares and exponentials that they sum, and other long reductions.
void KeepStatistics(const Graph& graph, Marks& keep) {
  Marks reduced(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    reduced[node->id] = node->Is<op::Reduce>() || (IsLocal(*node) && FollowsFrom(*node, reduced));
    if (node->Is<op::Scan>()) keep[node->id] = true;
    const auto* reduce = node->As<op::Reduce>();
    if (reduce == nullptr) continue;
    const Value rows = node->inputs[0];
    const Value terms = Source(rows);
    if (reduce->fn == Fn::kAdd && (IsSquare(terms) || IsAnyOf(*terms, {Fn::kExp, Fn::kPow}))) {
      keep[terms->id] = keep[rows->id] = keep[node->id] = true;
    }
    if (RowLength(node.get()).AsConstant().value_or(INT64_MAX) > kMaxWindow) {
      keep[node->id] = true;
    }
  }
  // What sets a statistic apart from a pooled activation is that it is broadcast again.
  Marks spread(graph.nodes.size());
  for (const auto& node : std::views::reverse(graph.nodes)) {
    if (!reduced[node->id] || !(spread[node->id] || IsBroadcast(node.get()))) continue;
    keep[node->id] = true;
    if (node->Is<op::Reduce>() && !node->inputs[0]->Is<op::Reduce>()) continue;
    for (const Value input : node->inputs) spread[input->id] = true;
  }
}

// Floats that are made from wide integers, or that become whole numbers or angles.
void KeepIndexArithmetic(const Graph& graph, Marks& keep) {
  Marks counted(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    const bool converts = node->Is(Fn::kCast) && !IsFloat(node->inputs[0]->dtype) &&
                          SizeOf(node->inputs[0]->dtype) >= 4;
    counted[node->id] = converts || (IsLocal(*node) && FollowsFrom(*node, counted) &&
                                     !IsAnyOf(*node, {Fn::kSin, Fn::kCos}));
  }
  const std::vector<Sensitivity> sensitivity = FindSensitivities(graph);
  Marks angle(graph.nodes.size());
  for (const auto& node : std::views::reverse(graph.nodes)) {
    const int id = node->id;
    if (counted[id] || angle[id] || sensitivity[id] == Sensitivity::kRounded) keep[id] = true;
    if (IsAnyOf(*node, {Fn::kSin, Fn::kCos}) || (IsLocal(*node) && (angle[id] || counted[id]))) {
      for (const Value input : node->inputs) angle[input->id] = true;
    }
  }
}

// A logarithm tells apart the small values that fp16 flushes, as in the spectrum of quiet audio. So
// what feeds one stays wide, back through one product.
void KeepLogarithmOperands(const Graph& graph, Marks& keep) {
  std::vector<int> reach(graph.nodes.size());  // One more than the products still to pass.
  for (const auto& node : std::views::reverse(graph.nodes)) {
    const int own = reach[node->id];
    if (own > 0) keep[node->id] = true;
    int passed = IsLocal(*node) ? own : node->Is<op::MatMul>() ? own - 1 : 0;
    if (node->Is(Fn::kLog)) passed = 2;
    for (const Value input : node->inputs) reach[input->id] = std::max(reach[input->id], passed);
  }
}

// The constants that only products and lookups read. They are too large to scan.
Marks FindWeights(const Graph& graph) {
  Marks weights(graph.nodes.size());
  for (const auto& node : std::views::reverse(graph.nodes)) {
    if (node->Is<op::MatMul>() || node->Is<op::Gather>() ||
        (weights[node->id] && ReadsOnlyConstants(node.get()))) {
      for (const Value input : node->inputs) weights[input->id] = true;
    }
  }
  return weights;
}

double LargestMagnitude(const Tensor& tensor, int64_t stride) {
  double largest = 0;
  for (int64_t i = 0, count = tensor.size(); i < count; i += stride) {
    largest = std::fmax(largest, std::abs(tensor.DoubleAt(i)));
  }
  return largest;
}

// Whether `operand` is a bound of a clip that cannot be reached, like min(x, 3.4e38).
bool IsIdleBound(const Node& node, Value operand) {
  const Tensor* bound = AsUniform(operand);
  return bound != nullptr && node.Is(bound->DoubleAt(0) > 0 ? Fn::kMin : Fn::kMax);
}

// Whether `node` is a reduction over windows whose padding it ignores, as in max pooling.
bool IgnoresPadding(const Node& node) {
  const auto* reduce = node.As<op::Reduce>();
  if (reduce == nullptr || !node.inputs[0]->Is<op::View>() || node.inputs[0]->inputs.size() != 2)
    return false;
  const Tensor* fill = AsUniform(node.inputs[0]->inputs[1]);
  return fill != nullptr && reduce->fn == (fill->DoubleAt(0) > 0 ? Fn::kMin : Fn::kMax);
}

// A bound on the magnitude of a constant that passes have derived from others, or infinity.
double DerivedMagnitude(const Node& node, std::span<const double> magnitudes) {
  const auto of = [&](int input) { return magnitudes[node.inputs[input]->id]; };
  if (!node.is_constant) return INFINITY;
  if (node.Is(Fn::kMul)) return of(0) * of(1);
  if (IsAnyOf(node, {Fn::kAdd, Fn::kSub})) return of(0) + of(1);
  if (node.Is<op::View>() || node.Is(Fn::kCopy)) return of(0);
  const auto* reduce = node.As<op::Reduce>();
  if (reduce == nullptr || reduce->fn != Fn::kAdd) return INFINITY;
  return of(0) * static_cast<double>(RowLength(&node).constant());
}

// Constants beyond fp16, and what they feed until a function bounds it again. Infinities count,
// since a kernel that stores one as fp16 cannot tell it from an overflow.
void KeepOutOfRange(const Graph& graph, Marks& keep) {
  const Marks weights = FindWeights(graph);
  Marks huge(graph.nodes.size());
  std::vector<double> magnitudes(graph.nodes.size(), INFINITY);
  for (const auto& node : graph.nodes) {
    if (!IsFloat(node->dtype)) continue;
    double& largest = magnitudes[node->id] = DerivedMagnitude(*node, magnitudes);
    if (const auto* constant = node->As<op::Constant>()) {
      // A sample shows whether weights are tiny. Huge ones are caught as they are packed.
      const int64_t size = constant->tensor.size();
      const bool sampled = weights[node->id] && size > kMaxScannedWeights;
      largest = LargestMagnitude(constant->tensor, sampled ? size / kSampledWeights | 1 : 1);
      huge[node->id] = !sampled && largest > kLargestHalf;
    } else if (IgnoresPadding(*node)) {
      huge[node->id] = huge[Source(node->inputs[0])->id];
    } else if (!IsAnyOf(*node, {Fn::kExp, Fn::kSigmoid, Fn::kTanh, Fn::kErf, Fn::kSign})) {
      huge[node->id] = std::ranges::any_of(node->inputs, [&](Value input) {
        return huge[input->id] && !input->Is<op::MatMul>() && !IsIdleBound(*node, input);
      });
      const bool moves = node->Is<op::View>() || node->Is(Fn::kCopy);
      const auto is_kept = [&](Value input) -> bool { return keep[input->id]; };
      if (moves ? is_kept(node->inputs[0])
                : node->Is<op::Concat>() && node->is_constant &&
                      std::ranges::any_of(node->inputs, is_kept)) {
        keep[node->id] = true;
      }
    }
    if (huge[node->id] || (largest > 0 && largest < kSmallestNormalHalf)) keep[node->id] = true;
  }
}

}  // namespace

std::vector<bool> FindIndexArithmetic(const Graph& graph) {
  Marks found(graph.nodes.size());
  KeepIndexArithmetic(graph, found);
  return found;
}

std::vector<bool> FindHalfPrecisionValues(const Graph& graph) {
  Marks keep(graph.nodes.size());
  KeepOutOfRange(graph, keep);
  KeepStatistics(graph, keep);
  KeepIndexArithmetic(graph, keep);
  KeepLogarithmOperands(graph, keep);
  for (const Value output : graph.outputs) keep[output->id] = true;
  for (const auto& node : graph.nodes) {
    if (node->dtype != DType::kF32 || node->Is<op::Input>() || node->Is<op::Result>())
      keep[node->id] = true;
    if (!node->Is<op::Loop>() && !node->Is<op::Host>()) continue;
    keep[node->id] = true;
    for (const Value input : node->inputs) keep[input->id] = true;
  }
  keep.flip();
  return keep;
}

}  // namespace inferd
