// Matrix products, and so convolutions: the left operand of one is a view of its input.

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "engine/kernels/emitter.h"
#include "engine/kernels/generators.h"
#include "engine/kernels/product.h"
#include "engine/kernels/units/ptx.h"
#include "engine/kernels/units/unit.h"

namespace inferd {
namespace {

// Splitting pays only while tiles are few, and each split tile needs a counter and scratch.
constexpr int kMaxSplitGroups = 1024;

class MatMulGenerator {
 public:
  MatMulGenerator(const Step& step, const Tiling& tiling, const Target& target)
      : product_(step.anchor),
        tiling_(tiling),
        kind_(UnitFor(target, step.operand_type)),
        grid_{product_.batch, CeilDiv(product_.m, tiling.rows),
              CeilDiv(product_.n, tiling.columns)},
        tiles_(Product(grid_)),
        splits_(Max(Min(FloorDiv(kMaxSplitGroups, Max(tiles_, 1)), tiling.splits), 1)),
        emitter_(step, target.device, tiling, tiles_ * splits_),
        code_(emitter_.code()),
        unit_(Unit::Create(&emitter_, {kind_, step.operand_type, tiling})) {}

  Launch Generate() {
    const Expr tile = code_.Name(FloorDiv(emitter_.group(), splits_), tiles_);
    const Expr split = code_.Name(Mod(emitter_.group(), splits_), splits_);
    place_ = Unflatten(tile, grid_);
    for (size_t i = 0; i < place_.size(); ++i) place_[i] = code_.Name(place_[i], grid_[i]);

    const int left = AddTile(product_.Left(place_[0]), tiling_.rows, place_[1]);
    const int right = AddTile(product_.Right(place_[0]), tiling_.columns, place_[2]);
    Fragment sums = unit_->Zeros(right);
    const Expr steps = CeilDiv(product_.k, tiling_.depth);
    const Expr share = CeilDiv(steps, splits_);
    unit_->Start(split * share, splits_ == 1 ? steps : Min((split + 1) * share, steps), steps);
    const std::vector<Results> results = product_.Locate(
        code_, sums, place_[0], place_[1] * tiling_.rows, place_[2] * tiling_.columns);
    product_.PreloadSideInputs(emitter_, results, SpareRegisters());
    unit_->Loop([&](const Expr&) { unit_->Multiply(left, right, sums); });
    unit_->Settle(sums);
    code_.If(splits_ == 1 ? "" : JoinSplits(sums, tile),
             [&] { product_.Store(emitter_, results); });
    return emitter_.Finish("matmul");
  }

 private:
  // What the main loop leaves of a thread's registers, without costing a workgroup its place.
  int SpareRegisters() const {
    constexpr int kForIndexing = 48;
    if (kind_ < MatrixUnit::kWgmma) return 0;
    const int stage = (tiling_.rows + tiling_.columns) * tiling_.depth * 2;
    const int steps = static_cast<int>(std::min<int64_t>(
        CeilDiv(product_.k, tiling_.depth).AsConstant().value_or(INT64_MAX), tiling_.stages));
    const int groups = tiling_.chained ? kChainGroupsPerUnit
                                       : std::clamp((227 << 10) / std::max(stage * steps, 1), 1, 4);
    const int limit = std::min(65536 / (groups * tiling_.threads), 240);
    return limit - kForIndexing - tiling_.rows * tiling_.columns / tiling_.threads;
  }

  int AddTile(Tile tile, int lines, const Expr& position) {
    tile.lines = lines;
    tile.columns = tiling_.depth;
    tile.first_line = position * lines;
    tile.motion = Tile::kAlongColumns;
    if (tile.role == Tile::kRight) tile.early_stages = tiling_.early_stages;
    tile.run = std::max(kVectorBytes / SizeOf(emitter_.step().outputs[0].dtype), 2);
    return unit_->AddTile(tile);
  }

  // Every workgroup of a tile leaves its sums in scratch. The last to do so adds them up, always
  // in the same order. Returns the test for being that one.
  std::string JoinSplits(Fragment& sums, const Expr& tile) {
    Lanes all;
    for (const Lanes& row : sums.values) all.insert(all.end(), row.begin(), row.end());
    const int vectors = static_cast<int>(all.size()) / 4;
    const auto [scratch, counters] = emitter_.UseScratch(Min(tiles_ * splits_, kMaxSplitGroups) *
                                                         vectors * tiling_.threads * kVectorBytes);
    const auto index = [&](const Expr& group, int vector) {
      return (group * vectors + vector) * tiling_.threads + code_.thread();
    };

    const std::unique_ptr<Ptx> ptx = Ptx::Create(&emitter_, emitter_.step().operand_type);
    const std::string is_last = code_.Var("bool", "true");
    const std::string verdict = code_.Shared("int", 1);
    code_.If(code_.Test({{splits_ - 2}}), [&] {
      for (int i = 0; i < vectors; ++i) {
        emitter_.memory().Store({scratch, DType::kF32, index(emitter_.group(), i) * 4 + Lane(4), 4},
                                Lanes(all.begin() + 4 * i, all.begin() + 4 * i + 4));
      }
      code_.Line("MEMORY_BARRIER();");
      code_.If("THREAD_ID == 0", [&] {
        code_.Line("%s[0] = %s ? 1 : 0;", verdict,
                   ptx->ArriveLast(counters, code_.Int(tile), code_.Int(splits_)));
      });
      code_.Line("MEMORY_BARRIER();");
      code_.Line("%s = %s[0] != 0;", is_last, verdict);
      code_.If(is_last, [&] {
        for (const std::string& sum : all) code_.Line("%s = 0.0f;", sum);
        code_.For(splits_, [&](const Expr& split) {
          for (int i = 0; i < vectors; ++i) {
            const Words part =
                ptx->LoadCoherent(scratch, code_.Int(index(tile * splits_ + split, i)));
            for (int j = 0; j < 4; ++j) code_.Line("%s += AS_FLOAT(%s);", all[4 * i + j], part[j]);
          }
        });
      });
    });
    return is_last;
  }

  const MatrixProduct product_;
  const Tiling tiling_;
  const MatrixUnit kind_;
  const Shape grid_;  // Of tiles: products, rows, columns.
  const Expr tiles_;
  const Expr splits_;
  Emitter emitter_;
  KernelWriter& code_;
  const std::unique_ptr<Unit> unit_;
  std::vector<Expr> place_;  // This workgroup's, in the grid.
};

}  // namespace

Launch GenerateMatMul(const Step& step, const Tiling& tiling, const Target& target) {
  return MatMulGenerator(step, tiling, target).Generate();
}

}  // namespace inferd
