// With y = (x - mean) * r * g + b, where r is one factor for each row, y W = (x V) * r + b W. V is
// g W with each column's mean removed, which does the centring. So the product can start from x.
// The statistics come from sums of x and of its squares, which the product that makes x begins.

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/graph/builder.h"
#include "engine/graph/graph.h"
#include "engine/graph/views.h"
#include "engine/passes/analysis.h"
#include "engine/passes/columns.h"
#include "engine/passes/half_precision.h"
#include "engine/passes/operands.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewriter.h"
#include "engine/passes/rows.h"

namespace inferd {
namespace {

Value SkipReshapes(Value node) { return IsReshape(node) ? node->inputs[0] : node; }

bool IsSumOfRows(Value node, Value terms) {
  const auto* reduce = node->As<op::Reduce>();
  return reduce != nullptr && reduce->fn == Fn::kAdd && reduce->axes == 1 &&
         node->inputs[0] == terms;
}

// Whether `node` is a constant that varies only along its last axis.
bool IsOneRow(Value node) {
  for (int axis = 0; axis + 1 < node->rank(); ++axis) {
    if (node->shape[axis] != 1 && !IsBroadcastAlong(node, axis)) return false;
  }
  return ReadsOnlyConstants(node);
}

// The sum of the rows of `x`, if `spread` is their mean.
Value SumUnderMean(Value spread, Value x) {
  const Expr& length = x->shape.back();
  if (!SpreadsOverRows(spread, length)) return nullptr;
  const Value mean = spread->inputs[0];
  if (!mean->Is(Fn::kMul) && !mean->Is(Fn::kDiv)) return nullptr;
  const Value sum = SkipReshapes(mean->inputs[0]);
  const Tensor* factor = AsUniform(mean->inputs[1]);
  if (factor == nullptr || !IsSumOfRows(sum, x)) return nullptr;
  const double count = mean->Is(Fn::kDiv) ? factor->DoubleAt(0) : 1 / factor->DoubleAt(0);
  return std::abs(count / static_cast<double>(length.constant()) - 1) < 1e-6 ? sum : nullptr;
}

class NormFolder {
 public:
  explicit NormFolder(const Graph& graph)
      : graph_(graph),
        rewriter_(graph),
        users_(Users(graph)),
        sole_users_(SoleUsers(graph)),
        may_be_half_(FindHalfPrecisionValues(graph)),
        in_epilogue_(FindEpilogues(graph)) {}

  absl::StatusOr<Graph> Run() {
    for (const auto& node : graph_.nodes) {
      if (const std::optional<Norm> norm = Match(node.get())) {
        norms_.try_emplace(norm->sum != nullptr ? norm->sum : norm->squares, *norm);
      }
    }
    return rewriter_.Run([this](Value node) -> Value {
      if (const auto norm = norms_.find(node); norm != norms_.end()) Begin(norm->second);
      if (const auto norm = results_.find(node); norm != results_.end()) return End(*norm->second);
      const auto statistic = statistics_.find(node);
      return statistic != statistics_.end() ? statistic->second : nullptr;
    });
  }

 private:
  struct Norm {
    Value product = nullptr;
    std::vector<Value> affine;  // Sums and products with one row of constants, the last first.
    Value scaled = nullptr;     // The deviations times, or over, a factor for each row.
    Value x = nullptr;
    Value sum = nullptr;      // Of x. Null in a root-mean-square norm.
    Value squares = nullptr;  // The sum of the squared deviations.

    // In the new graph.
    Value raw = nullptr;
    Value bias = nullptr;
  };

  static int ConstantSide(Value node) { return IsOneRow(node->inputs[1]) ? 1 : 0; }

  Value FindSquares(Value deviations) const {
    for (const Value square : users_[deviations->id]) {
      const Value sum = sole_users_[square->id];
      if (IsSquare(square) && sum != nullptr && IsSumOfRows(sum, square)) return sum;
    }
    return nullptr;
  }

  std::optional<Norm> Match(Value product) const {
    const auto* axes = product->As<op::MatMul>();
    if (axes == nullptr || axes->batch != 0 || product->is_constant ||
        !product->inputs[1]->is_constant || !may_be_half_[Source(product->inputs[1])->id]) {
      return std::nullopt;
    }
    const Expr length = ProductSizes(product).k;
    Value y = SkipReshapes(product->inputs[0]);
    if (y->shape.empty() || y->shape.back() != length || !ExactDiv(length, kSumBlock) ||
        length == kSumBlock || !may_be_half_[y->id] || !OnlyAddsElsewhere(y, product)) {
      return std::nullopt;
    }
    Norm norm{.product = product};
    while ((y->Is(Fn::kAdd) || y->Is(Fn::kMul)) && IsOneRow(y->inputs[ConstantSide(y)])) {
      norm.affine.push_back(y);
      y = y->inputs[1 - ConstantSide(y)];
    }
    if ((!y->Is(Fn::kMul) && !y->Is(Fn::kDiv)) || !SpreadsOverRows(y->inputs[1], length)) {
      return std::nullopt;
    }
    norm.scaled = y;
    norm.x = y->inputs[0];
    norm.squares = FindSquares(norm.x);
    if (norm.x->Is(Fn::kSub)) norm.sum = SumUnderMean(norm.x->inputs[1], norm.x->inputs[0]);
    if (norm.sum != nullptr) norm.x = norm.x->inputs[0];
    // Where x is rounded to fp16 anyway, that costs more accuracy than one pass over it does.
    const bool folds = norm.squares != nullptr && !norm.x->is_constant &&
                       may_be_half_[Source(norm.x)->id] && in_epilogue_[norm.x->id] &&
                       FeedsOnly(norm.squares, norm.scaled);
    return folds ? std::optional(norm) : std::nullopt;
  }

  // Whether all that follows from `node` passes through `last`.
  bool FeedsOnly(Value node, Value last) const {
    while (node != nullptr && node->id < last->id) node = sole_users_[node->id];
    return node == last;
  }

  // A residual connection can compute y again in passing. For other users it would be stored.
  bool OnlyAddsElsewhere(Value y, Value product) const {
    return std::ranges::all_of(users_[y->id], [&](Value user) {
      return user == product || user->Is(Fn::kAdd) ||
             (IsReshape(user) && OnlyAddsElsewhere(user, product));
    });
  }

  Value NewRow(Value constants) {
    Shape row(constants->rank(), 1);
    row.back() = constants->shape.back();
    return b_.Reshape(b_.View(rewriter_.NewConstant(constants), row, Coords(row)), {row.back()});
  }

  Value SumOfRows(Value terms) { return b_.Reduce(Fn::kAdd, terms, {{-1}}, false); }
  Value Scaled(Value x, double factor) {
    return b_.Map(Fn::kMul, {x, b_.Scalar(x->dtype, factor)});
  }

  // Fusion puts the sums' second stages into the product's kernel if they come right after it.
  void Begin(Norm& norm) {
    const ProductSizes sizes(norm.product);
    const double inverse_length = 1 / static_cast<double>(sizes.k.constant());
    Value weights = b_.Reshape(rewriter_.New(norm.product->inputs[1]), {sizes.n, sizes.k});
    const auto add_bias = [&](Value more) {
      norm.bias = norm.bias != nullptr ? b_.Map(Fn::kAdd, {norm.bias, more}) : more;
    };
    for (const Value node : norm.affine) {
      const Value weighted = b_.Map(Fn::kMul, {NewRow(node->inputs[ConstantSide(node)]), weights});
      if (node->Is(Fn::kAdd)) {
        add_bias(SumOfRows(weighted));
      } else {
        weights = weighted;
      }
    }
    if (norm.sum != nullptr) {
      const Value means = Scaled(SumOfRows(weights), inverse_length);
      weights = b_.Map(Fn::kSub, {weights, b_.Reshape(means, {sizes.n, 1})});
    }

    const Value x = rewriter_.New(norm.x);
    Shape shape = x->shape;
    shape.back() = FloorDiv(sizes.k, kSumBlock);
    shape.emplace_back(kSumBlock);
    const Value blocks = b_.Reshape(x, shape);
    const Value block_sums = SumOfRows(blocks);
    const Value block_squares = SumOfRows(b_.Map(Fn::kMul, {blocks, blocks}));
    shape.pop_back();
    shape.back() = sizes.n;
    norm.raw = b_.Add(op::MatMul{.m = x->rank() - 1}, {x, weights}, norm.product->dtype, shape);
    Value squares = SumOfRows(block_squares);
    if (norm.sum != nullptr) {
      const Value sum = statistics_[norm.sum] = SumOfRows(block_sums);
      const Value excess = b_.Map(Fn::kMul, {sum, Scaled(sum, inverse_length)});
      squares = b_.Map(Fn::kSub, {squares, excess});
      // A row that varies by less than fp16 can hold is flat. Its true factor would magnify what
      // rounding leaves of the mean, so it is scaled as if it varied by its own size.
      const Value is_flat = b_.Map(Fn::kLess, {squares, Scaled(excess, 0x1p-20)});
      squares = b_.Map(Fn::kSelect, {is_flat, excess, squares});
    }
    statistics_[norm.squares] = squares;

    const auto [result, bias] = WithBias(norm.product, sole_users_[norm.product->id], rewriter_);
    if (bias != nullptr) add_bias(b_.Reshape(bias, {sizes.n}));
    results_[result] = &norm;
  }

  Value End(const Norm& norm) {
    Shape rows = norm.raw->shape;
    rows.back() = 1;
    Value factor = rewriter_.New(norm.scaled->inputs[1]->inputs[0]);
    if (norm.scaled->Is(Fn::kDiv)) factor = b_.Map(Fn::kDiv, {b_.Scalar(factor->dtype, 1), factor});
    Value result = b_.Map(Fn::kMul, {norm.raw, b_.Reshape(factor, rows)});
    if (norm.bias != nullptr) result = b_.Map(Fn::kAdd, {result, norm.bias});
    return b_.Reshape(result, norm.product->shape);
  }

  const Graph& graph_;
  Rewriter rewriter_;
  GraphBuilder& b_ = rewriter_.builder();
  const std::vector<std::vector<Value>> users_;
  const std::vector<Value> sole_users_;
  const std::vector<bool> may_be_half_;
  const std::vector<bool> in_epilogue_;

  // By old node.
  absl::flat_hash_map<Value, Norm> norms_;  // Each at its first reduction.
  absl::flat_hash_map<Value, const Norm*> results_;
  absl::flat_hash_map<Value, Value> statistics_;
};

}  // namespace

absl::StatusOr<Graph> FoldNorms(const Graph& graph) { return NormFolder(graph).Run(); }

}  // namespace inferd
