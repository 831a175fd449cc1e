// Matrix products, and so convolutions: the left operand of one is a view of its input.

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "engine/kernels/emitter.h"
#include "engine/kernels/generators.h"
#include "engine/kernels/product.h"
#include "engine/kernels/row_sums.h"
#include "engine/kernels/step_queries.h"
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
        kind_(UnitFor(target, step)),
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
    std::vector<Expr> place = Unflatten(tile, grid_);
    for (size_t i = 0; i < place.size(); ++i) place[i] = code_.Name(place[i], grid_[i]);
    const Expr first_row = place[1] * tiling_.rows;
    const Expr first_column = place[2] * tiling_.columns;

    const int left = AddTile(product_.Left(place[0]), tiling_.rows, first_row);
    const int right = AddTile(product_.Right(place[0]), tiling_.columns, first_column);
    Fragment sums = unit_->Zeros(right);
    const Expr steps = CeilDiv(product_.k, tiling_.depth);
    const Expr share = CeilDiv(steps, splits_);
    unit_->Start(split * share, splits_ == 1 ? steps : Min((split + 1) * share, steps), steps);
    const Fragment stored = unit_->PlanStores(sums, StoredRun(emitter_.step()));
    std::vector<Results> results =
        product_.Locate(code_, stored, place[0], first_row, first_column);
    RowSums row_sums(&emitter_, &product_, &stored, first_column);
    const auto fetch_for_epilogue = [&] {
      row_sums.AddUpEarlierBlocks(results);
      product_.PreloadSideInputs(emitter_, results, SpareRegisters());
    };
    // Block sums are many, and a full pipeline has no bandwidth to spare for them until it drains.
    const bool late = !tiling_.chained && !IsNonNegative(tiling_.stages - steps) &&
                      !ReductionsIn(emitter_.step()).empty();
    if (!late) fetch_for_epilogue();
    unit_->Loop([&](const Expr&) { unit_->Multiply(left, right, sums); });
    if (late) fetch_for_epilogue();
    unit_->Settle(sums);
    const std::string has_all_terms = splits_ == 1 ? "" : JoinSplits(sums, tile);
    unit_->Regroup(sums);  // In a branch, PoCL miscompiles its stand-ins' barriers.
    code_.If(has_all_terms, [&] { row_sums.StoreAll(results); });
    return emitter_.Finish("matmul");
  }

 private:
  // What the main loop leaves of a thread's registers, without costing a workgroup its place.
  int SpareRegisters() const {
    constexpr int kForIndexing = 48;
    if (kind_ < MatrixUnit::kWgmma) return 0;
    const int stage =
        (tiling_.rows + tiling_.columns) * tiling_.depth * SizeOf(emitter_.step().operand_type);
    const int steps = static_cast<int>(std::min<int64_t>(
        CeilDiv(product_.k, tiling_.depth).AsConstant().value_or(INT64_MAX), tiling_.stages));
    const int groups = tiling_.chained
                           ? kChainGroupsPerUnit
                           : std::clamp(kHopperSharedBytes / std::max(stage * steps, 1), 1, 4);
    const int limit = std::min(65536 / (groups * tiling_.threads), 240);
    return limit - kForIndexing - tiling_.rows * tiling_.columns / tiling_.threads;
  }

  int AddTile(Tile tile, int lines, const Expr& first_line) {
    tile.lines = lines;
    tile.columns = tiling_.depth;
    tile.first_line = first_line;
    tile.motion = Tile::kAlongColumns;
    if (tile.role == Tile::kRight) tile.early_stages = tiling_.early_stages;
    tile.run = StoredRun(emitter_.step());
    return unit_->AddTile(tile);
  }

  // Asks for as many splits' sums at once as registers allow, since each trip to memory is slow.
  void AddParts(const Lanes& sums, absl::FunctionRef<Words(const Expr& split, int vector)> load) {
    constexpr int kRegisters = 128;
    const int count = static_cast<int>(sums.size());
    const int together = std::clamp((kRegisters - count / 2) / count, 1, tiling_.splits);
    const auto add_some = [&](const Expr& first) {
      std::vector<Words> parts(together);
      for (int i = 0; i < together; ++i) {
        for (int vector = 0; vector < count / 4; ++vector) {
          const Words words = load(code_.Clamp(first + i, splits_), vector);
          parts[i].insert(parts[i].end(), words.begin(), words.end());
        }
      }
      for (int i = 0; i < together; ++i) {
        code_.If(code_.Test({{splits_ - 1 - first - i}}), [&] {
          for (int j = 0; j < count; ++j) code_.Line("%s += AS_FLOAT(%s);", sums[j], parts[i][j]);
        });
      }
    };
    code_.For(0, splits_, together, splits_, add_some, "NO_UNROLL");
  }

  // Every workgroup of a tile leaves its sums in scratch. The last to do so adds them up, always
  // in the same order. Returns the test for being that one.
  std::string JoinSplits(Fragment& sums, const Expr& tile) {
    const Lanes all = sums.AllValues();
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
        AddParts(all, [&](const Expr& split, int vector) {
          return ptx->LoadCoherent(scratch, code_.Int(index(tile * splits_ + split, vector)));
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
};

}  // namespace

Launch GenerateMatMul(const Step& step, const Tiling& tiling, const Target& target) {
  return MatMulGenerator(step, tiling, target).Generate();
}

}  // namespace inferd
