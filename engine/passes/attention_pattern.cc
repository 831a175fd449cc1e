#include "engine/passes/attention_pattern.h"

#include <algorithm>
#include <span>

#include "absl/container/flat_hash_set.h"
#include "engine/graph/views.h"
#include "engine/passes/analysis.h"
#include "engine/passes/rows.h"

namespace inferd {
namespace {

constexpr int kMaxScoreDepth = 10;  // Element-wise steps between the first product and the softmax.

bool IsNarrowFloat(DType type) { return IsFloat(type) && type != DType::kF64; }

class Matcher {
 public:
  std::optional<AttentionPattern> Match(Value matmul) {
    Value weights = SkipReshapesAndCasts(matmul->inputs[0]);
    // PyTorch's exporters guard against fully masked rows.
    if (weights->Is(Fn::kSelect) && weights->inputs[0]->Is(Fn::kIsNan) &&
        weights->inputs[0]->inputs[0] == weights->inputs[2] && IsUniformZero(weights->inputs[1])) {
      pattern_.attention.zero_nan = true;
      Take(weights->inputs[0]);
      weights = SkipReshapesAndCasts(Take(weights)->inputs[2]);
    }

    if (!weights->Is(Fn::kDiv) || !IsNarrowFloat(weights->dtype)) return std::nullopt;
    const Value exp = Take(weights)->inputs[0];
    if (!exp->Is(Fn::kExp) || !TakeRowFold(weights->inputs[1], Fn::kAdd, exp)) return std::nullopt;
    const Value shifted = Take(exp)->inputs[0];
    if (!shifted->Is(Fn::kSub)) return std::nullopt;
    const Value scores = Take(shifted)->inputs[0];
    if (!TakeRowFold(shifted->inputs[1], Fn::kMax, scores)) return std::nullopt;

    pattern_.attention.scores = scores;
    pattern_.attention.logits = FindProduct(scores, kMaxScoreDepth);
    const Value logits = pattern_.attention.logits;
    if (logits == nullptr || !TakeScores(scores, kMaxScoreDepth)) return std::nullopt;
    const Expr& keys = scores->shape.back();
    if (ProductSizes(logits).n != keys || ProductSizes(matmul).k != keys ||
        ProductSizes(logits).batch != ProductSizes(matmul).batch) {
      return std::nullopt;
    }
    return pattern_;
  }

 private:
  Value Take(Value node) {
    if (!std::ranges::contains(pattern_.inner, node)) pattern_.inner.push_back(node);
    return node;
  }

  Value SkipReshapesAndCasts(Value node) {
    while (IsReshape(node) || (node->Is(Fn::kCast) && IsNarrowFloat(node->dtype) &&
                               IsNarrowFloat(node->inputs[0]->dtype))) {
      node = Take(node)->inputs[0];
    }
    return node;
  }

  // Whether `view` gives each element of `source` the fold of its row.
  bool TakeRowFold(Value view, Fn fn, Value source) {
    if (!view->Is<op::View>() || view->inputs.size() > 1 || source->shape.empty()) return false;
    const Value fold = view->inputs[0];
    const auto* reduce = fold->As<op::Reduce>();
    if (reduce == nullptr || reduce->fn != fn || reduce->axes != 1 || fold->inputs[0] != source) {
      return false;
    }
    Take(view);
    Take(fold);
    const std::vector<Expr> coords = Coords(view->shape);
    return SourceOffset(view) == Flatten(std::span(coords).first(fold->rank()), fold->shape);
  }

  static bool KeepsPositions(Value node) { return node->Is<op::Map>() || IsReshape(node); }

  // The last product whose results reach `node` in place.
  static Value FindProduct(Value node, int depth) {
    if (node->Is<op::MatMul>()) return node;
    if (depth == 0 || !KeepsPositions(node)) return nullptr;
    Value last = nullptr;
    for (const Value input : node->inputs) {
      const Value product = FindProduct(input, depth - 1);
      if (product != nullptr && (last == nullptr || product->id > last->id)) last = product;
    }
    return last;
  }

  // Takes the nodes between the logits and `node`. Returns whether it depends on them.
  bool TakeScores(Value node, int depth) {
    if (node == pattern_.attention.logits || std::ranges::contains(pattern_.inner, node)) {
      Take(node);
      return true;
    }
    if (depth == 0 || node->id < pattern_.attention.logits->id || !KeepsPositions(node))
      return false;
    std::vector<Value> outside;
    for (const Value input : node->inputs) {
      if (!TakeScores(input, depth - 1)) outside.push_back(input);
    }
    if (outside.size() == node->inputs.size()) return false;
    pattern_.side_inputs.insert(pattern_.side_inputs.end(), outside.begin(), outside.end());
    Take(node);
    return true;
  }

  AttentionPattern pattern_;
};

}  // namespace

std::optional<AttentionPattern> MatchAttention(const Graph& graph,
                                               const std::vector<std::vector<Value>>& users,
                                               Value matmul, int max_head_size) {
  if (!IsNarrowFloat(matmul->dtype) || matmul->is_constant) return std::nullopt;
  std::optional<AttentionPattern> pattern = Matcher().Match(matmul);
  if (!pattern) return std::nullopt;

  const Value logits = pattern->attention.logits;
  for (const Expr& size : {ProductSizes(logits).k, ProductSizes(matmul).n}) {
    if (size.AsConstant().value_or(INT64_MAX) > max_head_size) return std::nullopt;
  }
  if (logits->is_constant || logits->inputs[0]->dtype != matmul->inputs[0]->dtype)
    return std::nullopt;

  const absl::flat_hash_set<Value> inner(pattern->inner.begin(), pattern->inner.end());
  const auto is_inside = [&](Value user) { return user == matmul || inner.contains(user); };
  for (const Value node : inner) {
    if (node == matmul->inputs[1] || std::ranges::contains(graph.outputs, node) ||
        !std::ranges::all_of(users[node->id], is_inside)) {
      return std::nullopt;
    }
  }
  return pattern;
}

}  // namespace inferd
