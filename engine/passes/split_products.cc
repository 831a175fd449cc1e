// With x = hi + lo in bf16, a * b is hi_a * hi_b + hi_a * lo_b + lo_a * hi_b to about 16 bits, and
// keeps the whole range of fp32. The three terms become one more axis of the product's sum.

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/builder.h"
#include "engine/graph/graph.h"
#include "engine/graph/views.h"
#include "engine/passes/analysis.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewriter.h"
#include "engine/passes/rows.h"

namespace inferd {
namespace {

constexpr int64_t kMinDepth = 32;
constexpr int64_t kMinSide = 16;  // Thinner products wait on memory, and splitting adds bytes.
constexpr double kMinMultiplyAdds = 1 << 20;
constexpr int kTerms = 3;

// Rounding up past these would make a part, or the sum of both, infinite.
constexpr double kLargestHi = 0x1.fep127;
constexpr double kLargestLo = 0x1.fep119;

// By node id, the two products of each attention, which become one kernel.
std::vector<bool> FindAttentionProducts(const Graph& graph) {
  const auto passes_on = [](const Node& node) { return node.Is<op::Map>() || node.Is<op::View>(); };
  std::vector<bool> after_softmax(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    after_softmax[node->id] =
        (node->Is(Fn::kExp) && IsSoftmaxShift(Source(node->inputs[0]))) ||
        (passes_on(*node) &&
         std::ranges::any_of(node->inputs, [&](Value x) -> bool { return after_softmax[x->id]; }));
  }
  std::vector<bool> found(graph.nodes.size());
  std::vector<bool> feeds_second(graph.nodes.size());
  for (const auto& node : std::views::reverse(graph.nodes)) {
    const bool is_candidate =
        node->Is<op::MatMul>() && std::ranges::none_of(node->inputs, ReadsOnlyConstants);
    found[node->id] = is_candidate && feeds_second[node->id];
    for (const Value input : node->inputs) {
      if (is_candidate && after_softmax[input->id])
        found[node->id] = feeds_second[input->id] = true;
      if (passes_on(*node) && feeds_second[node->id]) feeds_second[input->id] = true;
    }
  }
  return found;
}

bool IsWorthSplitting(Value node, const Graph& graph) {
  const ProductSizes sizes(node);
  const int64_t m = TypicalSize(sizes.m, graph);
  const int64_t n = TypicalSize(sizes.n, graph);
  const int64_t k = TypicalSize(sizes.k, graph);
  return k >= kMinDepth && std::min(m, n) >= kMinSide &&
         static_cast<double>(TypicalSize(node->size(), graph)) * static_cast<double>(k) >=
             kMinMultiplyAdds;
}

// hi and lo, each with a new axis of size 1 at `axis`.
std::pair<Value, Value> Halves(GraphBuilder& b, Value x, int axis) {
  // hi must stay finite, or it would make NaN of a zero in the other factor's lo. So an infinity
  // goes into lo, where it meets only the other's hi.
  const Value infinite = b.Map(Fn::kIsInf, {x});
  const auto narrow = [&](Value if_infinite, Value otherwise, double limit) {
    const Value below = b.Map(Fn::kMin, {otherwise, b.Scalar(x->dtype, limit)});
    const Value within = b.Map(Fn::kMax, {below, b.Scalar(x->dtype, -limit)});
    return b.Cast(b.Map(Fn::kSelect, {infinite, if_infinite, within}), DType::kBF16);
  };
  const Value hi = narrow(b.Map(Fn::kSign, {x}), x, kLargestHi);
  const Value lo = narrow(x, b.Map(Fn::kSub, {x, b.Cast(hi, x->dtype)}), kLargestLo);
  Shape shape = x->shape;
  shape.insert(shape.begin() + axis, 1);
  return {b.Reshape(hi, shape), b.Reshape(lo, shape)};
}

// Whether to split the tensor under `operand`, which for a convolution is several times smaller.
bool SplitsUnderView(Value operand, const Graph& graph) {
  if (!operand->Is<op::View>() || Source(operand)->rank() == 0) return false;
  if (operand->inputs.size() == 2 && !IsUniformZero(operand->inputs[1])) return false;
  return TypicalSize(Source(operand)->size(), graph) / 4 <= TypicalSize(operand->size(), graph);
}

// `operand` with a new first summed axis: (hi, hi, lo) on the left, and (hi, lo, hi) on the right.
Value SplitOperand(GraphBuilder& b, Value operand, int summed_axes, bool is_left,
                   const Graph& graph) {
  const int axis = operand->rank() - summed_axes;
  if (operand->is_constant) {
    const auto [hi, lo] = Halves(b, operand, axis);
    return b.Concat({hi, is_left ? hi : lo, is_left ? lo : hi}, axis);
  }
  Shape shape = operand->shape;
  shape.insert(shape.begin() + axis, kTerms);
  std::vector<Expr> coords = Coords(shape);
  const Expr half = is_left ? FloorDiv(coords[axis], 2) : Mod(coords[axis], 2);
  coords.erase(coords.begin() + axis);

  Value source = operand;
  op::View view{.index = coords};
  if (SplitsUnderView(operand, graph)) {
    source = Source(operand);
    view = *operand->As<op::View>();
    for (Expr& e : view.index) e = e.At(coords);
    for (Expr& e : view.conditions) e = e.At(coords);
  }
  const int before_last = source->rank() - 1;
  const auto [hi, lo] = Halves(b, source, before_last);
  view.index.insert(view.index.begin() + before_last, half);
  return b.View(b.Concat({hi, lo}, before_last), std::move(shape), std::move(view.index),
                std::move(view.conditions));
}

}  // namespace

absl::StatusOr<Graph> SplitFp32Products(const Graph& graph) {
  const std::vector<bool> in_attention = FindAttentionProducts(graph);
  const std::vector<Sensitivity> sensitivity = FindSensitivities(graph);
  Rewriter rewriter(graph);
  GraphBuilder& b = rewriter.builder();
  return rewriter.Run([&](Value node) -> Value {
    if (!node->Is<op::MatMul>() || node->inputs[0]->dtype != DType::kF32 || node->is_constant ||
        in_attention[node->id] || sensitivity[node->id] == Sensitivity::kRounded ||
        !IsWorthSplitting(node, graph)) {
      return nullptr;
    }
    op::MatMul axes = *node->As<op::MatMul>();
    const Value left = SplitOperand(b, rewriter.New(node->inputs[0]), axes.k, true, graph);
    const Value right = SplitOperand(b, rewriter.New(node->inputs[1]), axes.k, false, graph);
    ++axes.k;
    return b.Add(axes, {left, right}, node->dtype, node->shape);
  });
}

}  // namespace inferd
