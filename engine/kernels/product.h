#ifndef INFERD_ENGINE_KERNELS_PRODUCT_H_
#define INFERD_ENGINE_KERNELS_PRODUCT_H_

#include "engine/graph/expr.h"
#include "engine/graph/graph.h"
#include "engine/kernels/units/unit.h"

namespace inferd {

// A MatMul node as `batch` products of (m x k) by (k x n).
struct MatrixProduct {
  explicit MatrixProduct(Value matmul);

  // Tiles on the operands of product number `index`, lacking their windows.
  Tile Left(const Expr& index) const;
  Tile Right(const Expr& index) const;
  Tile RightTransposed(const Expr& index) const;

  // The row-major offset of a result.
  Expr Offset(const Expr& index, const Expr& row, const Expr& column) const {
    return (index * m + row) * n + column;
  }

  // Computes and stores the step's outputs from a tile of finished sums.
  void StoreResults(Emitter& emitter, const Fragment& sums, const Expr& index,
                    const Expr& first_row, const Expr& first_column) const;

  Value node;
  Expr batch;
  Expr m;
  Expr n;
  Expr k;
};

inline int RoundUp(int64_t value, int multiple) {
  return static_cast<int>((value + multiple - 1) / multiple * multiple);
}

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_PRODUCT_H_
