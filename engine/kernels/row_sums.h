// The two stages of a sum along rows, inside products. See IsBlockSum().

#ifndef INFERD_ENGINE_KERNELS_ROW_SUMS_H_
#define INFERD_ENGINE_KERNELS_ROW_SUMS_H_

#include <span>
#include <string>

#include "engine/kernels/collective.h"
#include "engine/kernels/emitter.h"
#include "engine/kernels/product.h"
#include "engine/kernels/units/unit.h"

namespace inferd {

// The threads that hold a row of results share the work for that row.
class RowSums {
 public:
  // For the results that `sums` stands for, in a tile that starts at `first_column`. The arguments
  // must outlive this.
  RowSums(Emitter* emitter, const MatrixProduct* product, const Fragment* sums,
          const Expr& first_column);

  // Adds up the block sums of earlier steps, and gives the totals to the results.
  void AddUpEarlierBlocks(std::span<Results> results);

  // Stores the step's outputs, its own block sums among them.
  void StoreAll(std::span<const Results> results);

 private:
  Lanes Zeros();
  void Accumulate(const std::string& total, const Lanes& terms, const Expr& in_range);
  void StoreRowOutputs(std::span<const Results> rows);
  void StoreBlocks(int output, const Lanes& totals, std::span<const Results> rows);

  Emitter& emitter_;
  KernelWriter& code_;
  const MatrixProduct& product_;
  const Fragment& sums_;
  const Expr member_;        // This thread's place among those of a row.
  const Expr first_column_;  // Of those threads.
  Collective team_;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_ROW_SUMS_H_
