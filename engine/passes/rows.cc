#include "engine/passes/rows.h"

#include <span>
#include <vector>

#include "engine/graph/views.h"

namespace inferd {

ProductSizes::ProductSizes(Value matmul) {
  const op::MatMul& axes = *matmul->As<op::MatMul>();
  const std::span<const Expr> shape = matmul->shape;
  batch = Product(shape.first(axes.batch));
  m = Product(shape.subspan(axes.batch, axes.m));
  n = Product(shape.last(axes.n));
  k = Product(std::span(matmul->inputs[0]->shape).last(axes.k));
}

bool HasElementPerRow(Value node, Value matmul) {
  return node->size() != matmul->size() && node->size() * ProductSizes(matmul).n == matmul->size();
}

Expr RowLength(Value reduce) {
  return Product(std::span(reduce->inputs[0]->shape).subspan(reduce->rank()));
}

bool SpreadsOverRows(Value node, const Expr& length) {
  return node->Is<op::View>() && node->inputs.size() == 1 &&
         node->size() == node->inputs[0]->size() * length &&
         SourceOffset(node) == FloorDiv(Flatten(Coords(node->shape), node->shape), length);
}

std::optional<int> GateIndex(Value node) {
  if (!node->Is<op::View>() || node->inputs.size() > 1 || node->dtype != DType::kF32) {
    return std::nullopt;
  }
  const Value product = node->inputs[0];
  if (!product->Is<op::MatMul>() || product->As<op::MatMul>()->n < 2) return std::nullopt;
  const int64_t gates = product->shape.back().AsConstant().value_or(0);
  if ((gates != 2 && gates != kMaxGates) || node->size() * gates != product->size() ||
      ProductSizes(product).n == gates) {
    return std::nullopt;
  }
  const int64_t gate = (SourceOffset(node) - gates * Flatten(Coords(node->shape), node->shape))
                           .AsConstant()
                           .value_or(-1);
  return gate >= 0 && gate < gates ? std::optional(static_cast<int>(gate)) : std::nullopt;
}

bool IsBlockSum(Value node, std::span<const Value> users) {
  const auto is_sum = [](Value x) {
    return x->Is<op::Reduce>() && x->As<op::Reduce>()->fn == Fn::kAdd && x->dtype == DType::kF32;
  };
  return is_sum(node) && RowLength(node) == kSumBlock && users.size() == 1 && is_sum(users[0]) &&
         RowLength(users[0]).constant() > 1 && RowLength(users[0]).AsConstant();
}

}  // namespace inferd
