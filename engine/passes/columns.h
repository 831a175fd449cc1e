#ifndef INFERD_ENGINE_PASSES_COLUMNS_H_
#define INFERD_ENGINE_PASSES_COLUMNS_H_

#include "engine/graph/graph.h"
#include "engine/passes/rewriter.h"

namespace inferd {

// If `operand` is constant and the same for all rows of the MatMul `product`, returns it in the new
// graph, shaped as the product but with one row; null otherwise. Both are old nodes, of equal size.
// Only constants need to have been visited.
Value PerColumnConstant(Value operand, Value product, Rewriter& rewriter);

}  // namespace inferd

#endif  // INFERD_ENGINE_PASSES_COLUMNS_H_
