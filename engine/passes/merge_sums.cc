#include <algorithm>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/builder.h"
#include "engine/graph/graph.h"
#include "engine/passes/analysis.h"
#include "engine/passes/columns.h"
#include "engine/passes/half_precision.h"
#include "engine/passes/operands.h"
#include "engine/passes/passes.h"
#include "engine/passes/rewriter.h"
#include "engine/passes/rows.h"

namespace inferd {
namespace {

class SumPass {
 public:
  explicit SumPass(const Graph& graph)
      : rewriter_(graph),
        sole_users_(SoleUsers(graph)),
        may_be_half_(FindHalfPrecisionValues(graph)) {}

  absl::StatusOr<Graph> Run() {
    return rewriter_.Run([this](Value node) -> Value {
      if (!node->Is(Fn::kAdd) || node->is_constant || node->inputs[0] == node->inputs[1]) {
        return nullptr;
      }
      const std::optional<Term> first = AsTerm(node->inputs[0]);
      const std::optional<Term> second = AsTerm(node->inputs[1]);
      return first && second && RoundAlike(first->product, second->product) ? Merge(*first, *second)
                                                                            : nullptr;
    });
  }

 private:
  struct Term {
    Value product;
    Value bias = nullptr;  // In the new graph.
  };

  // Whether `node` is a product with weights whose terms are one run of vectors.
  bool IsProjection(Value node) const {
    const auto* axes = node->As<op::MatMul>();
    if (axes == nullptr || axes->batch != 0 || axes->n != 1 || node->is_constant ||
        !node->inputs[1]->is_constant || sole_users_[node->id] == nullptr) {
      return false;
    }
    const Value left = node->inputs[0];
    const Expr terms = ProductSizes(node).k;
    return left->dtype == node->dtype && left->shape.back() == terms &&
           ExactDiv(terms, kOperandVector) && IsContiguous(left);
  }

  std::optional<Term> AsTerm(Value node) {
    if (IsProjection(node)) return Term{node};
    if (!node->Is(Fn::kAdd) || sole_users_[node->id] == nullptr || !IsProjection(node->inputs[0])) {
      return std::nullopt;
    }
    const Value bias = WithBias(node->inputs[0], node, rewriter_).bias;
    return bias != nullptr ? std::optional(Term{node->inputs[0], bias}) : std::nullopt;
  }

  // An operand that must stay fp32 would be rounded along with its neighbour.
  bool RoundAlike(Value x, Value y) const {
    return std::ranges::equal(x->inputs, y->inputs, [&](Value a, Value b) {
      return may_be_half_[Source(a)->id] == may_be_half_[Source(b)->id];
    });
  }

  Value Merge(const Term& first, const Term& second) {
    const Shape& shape = first.product->shape;
    std::vector<Value> lefts;
    std::vector<Value> weights;
    for (const Value product : {first.product, second.product}) {
      Shape rows = shape;
      rows.back() = ProductSizes(product).k;
      lefts.push_back(b_.Reshape(rewriter_.New(product->inputs[0]), rows));
      weights.push_back(b_.Reshape(rewriter_.New(product->inputs[1]), {shape.back(), rows.back()}));
    }
    const Value sum =
        b_.Add(op::MatMul{.m = first.product->rank() - 1},
               {b_.Concat(lefts, -1), b_.Concat(weights, -1)}, first.product->dtype, shape);
    Value bias = first.bias != nullptr ? first.bias : second.bias;
    if (first.bias != nullptr && second.bias != nullptr) {
      bias = b_.Map(Fn::kAdd, {first.bias, second.bias});
    }
    return bias != nullptr ? b_.Map(Fn::kAdd, {sum, bias}) : sum;
  }

  Rewriter rewriter_;
  GraphBuilder& b_ = rewriter_.builder();
  const std::vector<Value> sole_users_;
  const std::vector<bool> may_be_half_;
};

}  // namespace

absl::StatusOr<Graph> MergeSummedProducts(const Graph& graph) { return SumPass(graph).Run(); }

}  // namespace inferd
