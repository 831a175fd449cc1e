// The warp-wide matrix instruction of NVIDIA GPUs since Ampere, fed by ldmatrix.

#include <memory>
#include <span>
#include <vector>

#include "engine/kernels/units/ptx_unit.h"

namespace inferd {
namespace {

class MmaSyncUnit : public PtxUnit {
 public:
  MmaSyncUnit(Emitter* emitter, const Options& options)
      : PtxUnit(emitter, options, 32),
        line_(code().Name(Mod(code().thread(), 8), 8)),
        odd_(code().Name(Mod(FloorDiv(code().thread(), 8), 2), 2)),
        upper_(code().Name(Mod(FloorDiv(code().thread(), 16), 2), 2)) {}

  void Multiply(int left, int right, Fragment& sums) override {
    Prefetch();
    for (int k = 0; k < Slices(right); ++k) {
      std::vector<Words> lefts;
      for (int block = 0; block < blocks(); ++block) {
        lefts.push_back(ptx().LoadMatrices(
            ChunkAt(left, FirstRow() + 16 * block + 8 * odd_, line_, 2 * k + upper_), false));
      }
      MultiplySlice(lefts, right, k, sums);
    }
  }

  void Multiply(const Fragment& left, int right, Fragment& sums) override {
    for (int k = 0; k < Slices(right); ++k) {
      std::vector<Words> lefts;
      for (int block = 0; block < blocks(); ++block) lefts.push_back(AsOperand(left, block, k));
      MultiplySlice(lefts, right, k, sums);
    }
  }

  void Settle(Fragment& /*sums*/) override {}

 private:
  // Each load brings the slice for 16 columns.
  void MultiplySlice(const std::vector<Words>& lefts, int right, int k, Fragment& sums) {
    const bool transposed = tile(right).role == Tile::kRightTransposed;
    for (int pair = 0; pair < std::ssize(sums.values[0]) / 4; ++pair) {
      const Expr column = sums.first_column + 16 * pair + 8 * upper_;
      const Words rights = ptx().LoadMatrices(
          transposed ? ChunkAt(right, 16 * k + 8 * odd_, line_, FloorDiv(column, 8))
                     : ChunkAt(right, column, line_, 2 * k + odd_),
          transposed);
      for (int block = 0; block < blocks(); ++block) {
        const Lanes registers = Registers(sums, block);
        for (int half = 0; half < 2; ++half) {
          const auto first = registers.begin() + 8 * pair + 4 * half;
          ptx().Mma(Lanes(first, first + 4), lefts[block], std::span(rights).subspan(2 * half, 2));
        }
      }
    }
  }

  // A thread gives ldmatrix the address of line `line_` of matrix odd_ + 2 * upper_.
  const Expr line_;
  const Expr odd_;
  const Expr upper_;
};

}  // namespace

std::unique_ptr<Unit> NewMmaSyncUnit(Emitter* emitter, const Unit::Options& options) {
  return std::make_unique<MmaSyncUnit>(emitter, options);
}

}  // namespace inferd
