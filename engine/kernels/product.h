#ifndef INFERD_ENGINE_KERNELS_PRODUCT_H_
#define INFERD_ENGINE_KERNELS_PRODUCT_H_

#include <span>
#include <string>
#include <vector>

#include "engine/graph/expr.h"
#include "engine/graph/graph.h"
#include "engine/kernels/units/unit.h"

namespace inferd {

// Neighbouring results of a product that one thread holds.
struct Results {
  std::span<const std::string> sums;  // Their variables.
  Expr offset;                        // Of the first, row-major. Clamped to lie in the product.
  Expr row_in_range;                  // Negative if it was clamped.
  Expr column_in_range;

  Elements Of(Value node) const {
    return Elements::At(node, offset, static_cast<int>(sums.size()));
  }
  void BindTo(Emitter& emitter, Value node) const {
    emitter.Bind(node, Lanes(sums.begin(), sums.end()));
  }
};

// A MatMul node as `batch` products of (m x k) by (k x n).
struct MatrixProduct {
  explicit MatrixProduct(Value matmul);

  // Tiles on the operands of product number `index`, lacking their windows.
  Tile Left(const Expr& index) const;
  Tile Right(const Expr& index) const;
  Tile RightTransposed(const Expr& index) const;

  // What a thread's share of a tile stands for. `sums` must outlive the result.
  std::vector<Results> Locate(KernelWriter& code, const Fragment& sums, const Expr& index,
                              const Expr& first_row, const Expr& first_column) const;

  // Starts to load what the step's outputs need, for as many results as `registers` allows.
  void PreloadSideInputs(Emitter& emitter, std::span<const Results> results, int registers) const;

  // Computes and stores the step's outputs from finished sums.
  void Store(Emitter& emitter, std::span<const Results> results) const;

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
