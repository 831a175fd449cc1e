#ifndef INFERD_ENGINE_KERNELS_PRODUCT_H_
#define INFERD_ENGINE_KERNELS_PRODUCT_H_

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/graph/expr.h"
#include "engine/graph/graph.h"
#include "engine/kernels/units/unit.h"
#include "engine/passes/rows.h"

namespace inferd {

// Neighbouring results of a product that one thread holds.
struct Results {
  std::span<const std::string> sums;  // Their variables.
  Expr offset;                        // Of the first, row-major. Clamped to lie in the product.
  Expr row_in_range;                  // Negative if it was clamped.
  Expr column_in_range;
  Expr row;  // Counted through the batch, and clamped.
  // Reduce nodes, with their values for this row.
  std::vector<std::pair<Value, std::string>> row_sums;
};

// The tiles and results of a MatMul node.
struct MatrixProduct : ProductSizes {
  explicit MatrixProduct(Value matmul) : ProductSizes(matmul), node(matmul) {}

  // Tiles on the operands of product number `index`, lacking their windows.
  Tile Left(const Expr& index) const;
  Tile Right(const Expr& index) const;
  Tile RightTransposed(const Expr& index) const;

  // What a thread's share of a tile stands for, by column and then by row. `sums` must outlive the
  // result.
  std::vector<Results> Locate(KernelWriter& code, const Fragment& sums, const Expr& index,
                              const Expr& first_row, const Expr& first_column,
                              bool has_all_columns = false) const;

  // Starts to load what the step's outputs need, for as many results as `registers` allows.
  void PreloadSideInputs(Emitter& emitter, std::span<const Results> results, int registers) const;

  // The elements of `member` that follow from these results: one for each, or for each few gates.
  Elements ElementsOf(Value member, const Results& results) const;

  // Makes the results the value of the product, and of its rows' sums.
  void Bind(Emitter& emitter, const Results& results) const;

  // Computes and stores the outputs for which ElementsOf() is defined, from finished sums. Calls
  // `also` for each of the results while they are bound.
  void Store(
      Emitter& emitter, std::span<const Results> results,
      absl::FunctionRef<void(const Results&)> also = [](const Results&) {}) const;

  // The outputs that Store() writes: all but sums along rows and what follows from those alone.
  std::vector<int> OutputsOfResults(const Emitter& emitter) const;

  Value node;
};

// How many neighbouring results a thread should hold, to store each output in whole vectors.
int StoredRun(const Step& step);

inline int RoundUp(int64_t value, int multiple) {
  return static_cast<int>((value + multiple - 1) / multiple * multiple);
}

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_PRODUCT_H_
