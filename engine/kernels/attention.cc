// Streaming attention: a workgroup keeps some queries, walks the keys and values a tile at a time,
// and rescales its sums whenever a row's largest score grows. The scores never reach memory.

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "engine/kernels/collective.h"
#include "engine/kernels/emitter.h"
#include "engine/kernels/generators.h"
#include "engine/kernels/product.h"
#include "engine/kernels/units/unit.h"

namespace inferd {
namespace {

constexpr std::string_view kMinusInfinity = "AS_FLOAT(0xff800000u)";
constexpr std::string_view kLog2E = "AS_FLOAT(0x3fb8aa3bu)";

Unit::Options OptionsFor(const Step& step, const Tiling& tiling, const Target& target) {
  return {UnitFor(target, step), step.operand_type, tiling, /*whole_rows=*/true};
}

// The widths of the tiles of queries and keys, and of values. Fusion makes sure that they are
// known.
struct HeadSizes {
  HeadSizes(const Step& step, const Unit::Options& options, const DeviceInfo& device) {
    const Granularity granularity = GranularityOf(options, device);
    key = RoundUp(MatrixProduct(step.attention.logits).k.constant(), granularity.depth);
    value = RoundUp(MatrixProduct(step.anchor).n.constant(), granularity.columns);
  }
  int key;
  int value;
};

class AttentionGenerator {
 public:
  AttentionGenerator(const Step& step, const Tiling& tiling, const Target& target)
      : logits_(step.attention.logits),
        output_(step.anchor),
        tiling_(tiling),
        heads_(step, OptionsFor(step, tiling, target), target.device),
        blocks_(CeilDiv(output_.m, tiling.rows)),
        emitter_(step, target.device, tiling, output_.batch * blocks_),
        code_(emitter_.code()),
        unit_(Unit::Create(&emitter_, OptionsFor(step, tiling, target))),
        head_(code_.Name(FloorDiv(emitter_.group(), blocks_), output_.batch)),
        first_row_(code_.Name(Mod(emitter_.group(), blocks_), blocks_) * tiling.rows) {}

  Launch Generate() {
    const int queries = AddTile(logits_.Left(head_), heads_.key);
    const int keys = AddTile(logits_.Right(head_), heads_.key);
    const int values = AddTile(output_.RightTransposed(head_), heads_.value);
    Fragment sums = unit_->Zeros(values);
    Collective row_team(&emitter_, {sums.threads_per_row});
    for (size_t i = 0; i < sums.rows.size(); ++i) {
      peaks_.push_back(code_.Var("float", kMinusInfinity));
      totals_.push_back(code_.Var("float", "0.0f"));
    }

    const Expr steps = CeilDiv(logits_.n, tiling_.columns);
    unit_->Start(0, steps, steps);
    unit_->Loop([&](const Expr& step) {
      Fragment scores = unit_->Zeros(keys);
      // Whole tiles need no test of each column.
      const Expr whole_steps = FloorDiv(logits_.n, tiling_.columns);
      const std::string is_whole = code_.Test({{whole_steps - 1 - step}});
      const auto score = [&](bool whole) {
        unit_->Multiply(queries, keys, scores);
        ComputeScores(scores, step, whole);
      };
      if (whole_steps != 0) code_.If(is_whole, [&] { score(true); });
      if (!is_whole.empty()) {
        code_.If(absl::StrCat("!(", is_whole, ")"), [&] { score(false); });
      }
      Exponentiate(scores, sums, row_team);
      unit_->Multiply(scores, values, sums);
      unit_->Settle(sums);
    });

    row_team.Fold(Fn::kAdd, DType::kF32, totals_);
    Normalize(sums);
    const Fragment stored = unit_->PlanStores(sums, StoredRun(emitter_.step()));
    unit_->Regroup(sums);
    output_.Store(emitter_, output_.Locate(code_, stored, head_, first_row_, 0));
    return emitter_.Finish("attention");
  }

 private:
  int AddTile(Tile tile, int columns) {
    const bool is_queries = tile.role == Tile::kLeft;
    tile.lines = is_queries ? tiling_.rows : tiling_.columns;
    tile.columns = columns;
    tile.first_line = is_queries ? first_row_ : 0;
    tile.motion = is_queries ? Tile::kFixed : Tile::kAlongLines;
    return unit_->AddTile(tile);
  }

  // Applies the model's scale, mask and bias, and hides the columns past the last key.
  void ComputeScores(Fragment& scores, const Expr& step, bool is_whole) {
    const std::vector<Results> results =
        logits_.Locate(code_, scores, head_, first_row_, step * tiling_.columns, is_whole);
    for (const Results& some : results) {
      emitter_.Preload(logits_.ElementsOf(emitter_.step().attention.scores, some), logits_.node);
    }
    unit_->Settle(scores);
    for (const Results& some : results) {
      logits_.Bind(emitter_, some);
      const Lanes values =
          emitter_.Compute(logits_.ElementsOf(emitter_.step().attention.scores, some));
      const std::string is_key = code_.Test({{some.column_in_range}});
      for (size_t lane = 0; lane < values.size(); ++lane) {
        code_.Line("%s = %s ? %s : %s;", some.sums[lane], is_key.empty() ? "true" : is_key,
                   values[lane], kMinusInfinity);
      }
    }
  }

  // Turns scores into weights relative to each row's peak so far. A NaN is missing from the peak,
  // but reaches the total.
  void Exponentiate(Fragment& scores, Fragment& sums, Collective& row_team) {
    Lanes peaks;
    for (size_t i = 0; i < scores.rows.size(); ++i) {
      peaks.push_back(code_.Var("float", peaks_[i]));
      for (const std::string& score : scores.values[i]) {
        code_.Line("%1$s = FMAX(%1$s, %2$s);", peaks[i], score);
      }
    }
    row_team.Fold(Fn::kMax, DType::kF32, peaks);

    for (size_t i = 0; i < scores.rows.size(); ++i) {
      // While every key so far is masked, the weights must be zeros and not NaN.
      const std::string shift = code_.Var(
          "float", absl::StrFormat("%1$s == %2$s ? 0.0f : %1$s", peaks[i], kMinusInfinity));
      const std::string fall =
          code_.Var("PRECISE float", absl::StrFormat("%s - %s", peaks_[i], shift));
      const std::string decay =
          code_.Var("float", absl::StrFormat("APPROX_EXP2(%s * %s)", fall, kLog2E));
      // Scaling a huge shift, as from a mask of -3.4e38, would overflow or lose the difference.
      code_.If(absl::StrFormat("FABS(%s) > 256.0f", shift), [&] {
        for (const std::string& score : scores.values[i]) code_.Line("%s -= %s;", score, shift);
        code_.Line("%s = 0.0f;", shift);
      });
      const std::string offset = code_.Var("float", absl::StrFormat("-%s * %s", shift, kLog2E));
      code_.Line("%s = %s;", peaks_[i], peaks[i]);
      code_.Line("%s *= %s;", totals_[i], decay);
      for (const std::string& sum : sums.values[i]) code_.Line("%s *= %s;", sum, decay);
      for (const std::string& score : scores.values[i]) {
        code_.Line("%1$s = APPROX_EXP2(fma(%1$s, %2$s, %3$s));", score, kLog2E, offset);
        code_.Line("%s += %s;", totals_[i], score);
      }
    }
  }

  void Normalize(Fragment& sums) {
    for (size_t i = 0; i < sums.rows.size(); ++i) {
      const std::string defined = code_.Var("bool", totals_[i] + " > 0.0f");
      const std::string scale = code_.Var("float", "1.0f / " + totals_[i]);
      for (const std::string& sum : sums.values[i]) {
        code_.Line("%1$s = %2$s ? %1$s * %3$s : %4$s;", sum, defined, scale,
                   emitter_.step().attention.zero_nan ? "0.0f" : "AS_FLOAT(0x7fc00000u)");
      }
    }
  }

  const MatrixProduct logits_;
  const MatrixProduct output_;
  const Tiling tiling_;
  const HeadSizes heads_;
  const Expr blocks_;  // Of queries, in each head.
  Emitter emitter_;
  KernelWriter& code_;
  const std::unique_ptr<Unit> unit_;
  const Expr head_;
  const Expr first_row_;
  Lanes peaks_;
  Lanes totals_;  // Of this thread's weights, until the end.
};

// Largest first.
std::vector<Tiling> Menu(MatrixUnit kind, const DeviceInfo& device) {
  const auto tiling = [](int rows, int columns, int threads, int stages) {
    return Tiling{.rows = rows, .columns = columns, .threads = threads, .stages = stages};
  };
  if (kind == MatrixUnit::kCooperativeMatrix) {
    const int m = device.fp16_fragment.m;
    const int team = device.subgroup_size;
    if (device.is_cpu) return {tiling(2 * m, 16, 2 * team, 1), tiling(m, 32, team, 2)};
    return {tiling(8 * m, 32, 8 * team, 2), tiling(4 * m, 64, 4 * team, 2),
            tiling(4 * m, 32, 4 * team, 2), tiling(2 * m, 64, 2 * team, 2), tiling(m, 16, team, 2)};
  }
  if (kind == MatrixUnit::kFma) {
    if (device.is_cpu) return {tiling(16, 16, 32, 1), tiling(8, 8, 16, 2)};
    return {tiling(64, 32, 128, 2), tiling(32, 32, 128, 2), tiling(16, 32, 128, 2),
            tiling(16, 16, 64, 2), tiling(8, 8, 16, 1)};
  }
  if (device.is_cpu) {
    return {kind == MatrixUnit::kWgmma ? tiling(64, 32, 128, 2) : tiling(32, 16, 64, 2)};
  }
  if (kind == MatrixUnit::kWgmma) {
    return {tiling(128, 64, 256, 3), tiling(128, 128, 256, 2), tiling(64, 64, 128, 2),
            tiling(64, 128, 128, 2), tiling(64, 80, 128, 2),   tiling(64, 48, 128, 2)};
  }
  return {tiling(128, 32, 256, 2), tiling(64, 64, 128, 2), tiling(64, 32, 128, 2),
          tiling(32, 64, 64, 2), tiling(16, 16, 32, 2)};
}

int SharedBytes(const Step& step, const Unit::Options& options, const DeviceInfo& device) {
  const Tiling& tiling = options.tiling;
  const HeadSizes heads(step, options, device);
  const int queries = TileBytes(options, tiling.rows, heads.key);
  const int stage = TileBytes(options, tiling.columns, heads.key) +
                    TileBytes(options, tiling.columns, heads.value);
  if (options.kind >= MatrixUnit::kMmaSync) return queries + tiling.stages * stage;
  // The weights pass through memory, and without subgroups so do two folds of at most 4 rows.
  const int folds = device.subgroup_size == 0 ? tiling.rows * tiling.columns : 0;
  return queries + stage + TileBytes(options, tiling.rows, tiling.columns) + folds;
}

}  // namespace

std::vector<Tiling> ProposeAttention(const Step& step, const Target& target, Symbols symbols) {
  const DeviceInfo& device = target.device;
  const MatrixProduct logits(step.attention.logits);
  const MatrixUnit kind = UnitFor(target, step);
  std::vector<Tiling> menu = Menu(kind, device);
  if (const int64_t keys = logits.n.constant();
      kind >= MatrixUnit::kMmaSync && logits.n.AsConstant()) {
    // The same number of steps, with no more columns than the keys need.
    for (Tiling& tiling : menu) {
      const int64_t steps = std::max<int64_t>((keys + tiling.columns - 1) / tiling.columns, 1);
      tiling.columns = RoundUp(std::max<int64_t>((keys + steps - 1) / steps, 1), 16);
    }
  }
  std::vector<Tiling> tilings;
  for (Tiling tiling : menu) {
    tiling.chained = target.chained;
    const Unit::Options options = OptionsFor(step, tiling, target);
    if (tiling.threads <= device.max_threads &&
        SharedBytes(step, options, device) <= SharedBytesForTiles(options, device)) {
      tilings.push_back(tiling);
    }
  }
  if (tilings.empty()) return {menu.back()};

  std::ranges::stable_partition(tilings, [&](const Tiling& tiling) {
    const Expr groups = logits.batch * CeilDiv(logits.m, tiling.rows);
    return device.is_cpu || tiling.rows <= 64 ||
           (groups.Evaluate(symbols) >= 4 * device.compute_units &&
            logits.m.Evaluate(symbols) > 256);
  });
  if (target.chained) {
    // A workgroup has its compute unit to itself, so only the number of steps counts.
    std::ranges::stable_sort(tilings, {}, [&](const Tiling& tiling) {
      return CeilDiv(logits.n, tiling.columns).Evaluate(symbols);
    });
  }
  return tilings;
}

Launch GenerateAttention(const Step& step, const Tiling& tiling, const Target& target) {
  return AttentionGenerator(step, tiling, target).Generate();
}

}  // namespace inferd
