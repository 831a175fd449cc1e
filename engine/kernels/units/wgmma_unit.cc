// Hopper's asynchronous matrix instruction: four warps multiply 64 rows straight from shared
// memory.

#include <memory>
#include <vector>

#include "engine/kernels/units/ptx_unit.h"

namespace inferd {
namespace {

class WgmmaUnit : public PtxUnit {
 public:
  WgmmaUnit(Emitter* emitter, const Options& options) : PtxUnit(emitter, options, 128) {}

  void Multiply(int left, int right, Fragment& sums) override {
    ptx().BeginWgmmas(sums.AllValues(), {});
    for (int k = 0; k < tile(left).columns; k += slice_terms()) {
      for (int block = 0; block < blocks(); ++block) {
        ptx().Wgmma(Registers(sums, block), MatrixAt(left, FirstRow() + 64 * block, k),
                    MatrixAt(right, sums.first_column, k));
      }
    }
    ptx().CommitWgmmas();
    in_flight_ = true;
    Prefetch();
  }

  void Multiply(const Fragment& left, int right, Fragment& sums) override {
    const int slices = Slices(right);
    std::vector<Words> lefts;
    Words all;
    for (int i = 0; i < slices * blocks(); ++i) {
      lefts.push_back(AsOperand(left, i % blocks(), i / blocks()));
      all.insert(all.end(), lefts.back().begin(), lefts.back().end());
    }
    ptx().BeginWgmmas(sums.AllValues(), all);
    for (int i = 0; i < slices * blocks(); ++i) {
      const int k = i / blocks() * slice_terms();
      ptx().Wgmma(Registers(sums, i % blocks()), lefts[i],
                  tile(right).role == Tile::kRight ? MatrixAt(right, 0, k) : MatrixAt(right, k, 0));
    }
    ptx().CommitWgmmas();
    in_flight_ = true;
  }

  void Settle(Fragment& sums) override {
    ptx().WaitForWgmmas(0, sums.AllValues());
    in_flight_ = false;
  }

 private:
  bool Overlaps() const override {
    return !options().whole_rows && OverlapsSteps(options().tiling);
  }

  void BeforeBarrier() override { ptx().PublishSharedWrites(); }

  void EndStep() override {
    if (in_flight_) ptx().WaitForWgmmas(Overlaps() ? 1 : 0, {});
  }

  bool in_flight_ = false;
};

}  // namespace

std::unique_ptr<Unit> NewWgmmaUnit(Emitter* emitter, const Unit::Options& options) {
  return std::make_unique<WgmmaUnit>(emitter, options);
}

}  // namespace inferd
