#include "engine/passes/columns.h"

#include "engine/graph/builder.h"
#include "engine/graph/graph.h"
#include "engine/graph/views.h"
#include "engine/passes/analysis.h"
#include "engine/passes/rewriter.h"

namespace inferd {

Value PerColumnConstant(Value operand, Value product, Rewriter& rewriter) {
  if (!ReadsOnlyConstants(operand)) return nullptr;
  GraphBuilder& b = rewriter.builder();
  const Value spread = b.Reshape(rewriter.NewConstant(operand), product->shape);
  const op::MatMul& axes = *product->As<op::MatMul>();
  Shape row = product->shape;
  for (int axis = 0; axis < axes.batch + axes.m; ++axis) {
    if (row[axis] == 1 || IsBroadcastAlong(spread, axis)) {
      row[axis] = 1;
    } else if (axis >= axes.batch) {
      return nullptr;
    }
  }
  const Value columns = b.View(spread, row, Coords(row));
  return columns->is_constant ? columns : nullptr;
}

BiasedProduct WithBias(Value product, Value sole_user, Rewriter& rewriter) {
  if (sole_user == nullptr || !sole_user->Is(Fn::kAdd)) return {product};
  const Value other = sole_user->inputs[sole_user->inputs[0] == product ? 1 : 0];
  const Value bias = PerColumnConstant(other, product, rewriter);
  return {bias != nullptr ? sole_user : product, bias};
}

}  // namespace inferd
