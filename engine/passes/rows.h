// Products and reductions, seen as rows and columns.

#ifndef INFERD_ENGINE_PASSES_ROWS_H_
#define INFERD_ENGINE_PASSES_ROWS_H_

#include <optional>
#include <span>

#include "engine/graph/expr.h"
#include "engine/graph/graph.h"

namespace inferd {

// A MatMul node as `batch` products of (m x k) by (k x n).
struct ProductSizes {
  explicit ProductSizes(Value matmul);

  Expr batch;
  Expr m;
  Expr n;
  Expr k;
};

// Whether `node`, which is computed from a product in its kernel, has one element for each row.
bool HasElementPerRow(Value node, Value matmul);

// How many elements a Reduce node folds into each result.
Expr RowLength(Value reduce);

// Whether `node` is a view that repeats each element of its input `length` times, in order.
bool SpreadsOverRows(Value node, const Expr& length);

// If `node` takes one column in every few of an fp32 product, whose last axis is those few, which.
std::optional<int> GateIndex(Value node);
inline constexpr int kMaxGates = 4;  // Every unit gives a thread this many neighbouring results.

// Whether `node` adds up blocks of kSumBlock fp32 elements, as the first stage of a sum of longer
// rows that is all that uses it. A product can do this stage on its results, and a later product
// with the same rows can do the second, so that neither needs a kernel.
bool IsBlockSum(Value node, std::span<const Value> users);
inline constexpr int kSumBlock = 16;  // Every unit's tiles are multiples of it.

}  // namespace inferd

#endif  // INFERD_ENGINE_PASSES_ROWS_H_
