#ifndef INFERD_ENGINE_PASSES_COLUMNS_H_
#define INFERD_ENGINE_PASSES_COLUMNS_H_

#include "engine/graph/graph.h"
#include "engine/passes/rewriter.h"

namespace inferd {

// If `operand` is constant and the same for all rows of the MatMul `product`, returns it in the new
// graph, shaped as the product but with one row; null otherwise. Both are old nodes, of equal size.
// Only constants need to have been visited.
Value PerColumnConstant(Value operand, Value product, Rewriter& rewriter);

struct BiasedProduct {
  Value result = nullptr;  // An old node: the product, or its sum with the bias.
  Value bias = nullptr;    // As from PerColumnConstant(). Null if the result is the product.
};

// Takes in the bias that the product's sole user adds to it, if it does. That user may be null.
BiasedProduct WithBias(Value product, Value sole_user, Rewriter& rewriter);

}  // namespace inferd

#endif  // INFERD_ENGINE_PASSES_COLUMNS_H_
