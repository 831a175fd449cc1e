// The tilings that each unit offers for a product, and the cost model that ranks them.

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "engine/kernels/generators.h"
#include "engine/kernels/product.h"
#include "engine/kernels/units/unit.h"
#include "engine/passes/analysis.h"
#include "engine/passes/operands.h"

namespace inferd {
namespace {

constexpr size_t kMaxProposals = 24;

struct TileShape {
  int rows;
  int columns;
  int teams;  // Warpgroups, warps or subgroups; for kFma, threads.
};

std::vector<TileShape> TileShapes(MatrixUnit kind, const DeviceInfo& device) {
  switch (kind) {
    case MatrixUnit::kWgmma:
      if (device.is_cpu) return {{64, 32, 1}, {128, 16, 2}};
      return {{128, 256, 2}, {128, 192, 2}, {128, 128, 2}, {128, 96, 2},  {128, 64, 2},
              {128, 32, 2},  {256, 128, 2}, {256, 64, 2},  {192, 128, 3}, {192, 192, 3},
              {128, 96, 1},  {128, 64, 1},  {128, 32, 1},  {64, 128, 1},  {64, 48, 1},
              {64, 96, 1},   {64, 64, 1},   {64, 32, 1},   {64, 16, 1}};
    case MatrixUnit::kMmaSync:
      if (device.is_cpu) return {{32, 32, 2}, {16, 32, 2}};
      return {{128, 128, 4}, {128, 128, 8}, {128, 96, 4}, {128, 64, 4}, {64, 128, 4},
              {64, 64, 4},   {128, 32, 4},  {64, 32, 4},  {32, 32, 4}};
    case MatrixUnit::kCooperativeMatrix:
      if (device.is_cpu) return {{32, 32, 2}, {16, 32, 4}};
      return {{128, 128, 8}, {128, 128, 4}, {128, 64, 4}, {64, 128, 4}, {64, 64, 4},
              {128, 32, 4},  {64, 32, 8},   {32, 32, 4},  {32, 16, 2}};
    case MatrixUnit::kFma:
      break;
  }
  if (device.is_cpu) return {{32, 32, 64}, {16, 32, 128}};
  return {{128, 128, 256}, {128, 64, 128}, {64, 64, 128}, {64, 64, 256},
          {128, 32, 256},  {32, 32, 128},  {16, 16, 64}};
}

struct Rates {
  int team_threads;
  double multiply_adds;  // Per compute unit and cycle, roughly as an H100 has them.
  double load_bytes;
  double ample_side;  // Of a team's share of a tile, to reach `multiply_adds`.
};

Rates RatesOf(MatrixUnit kind, const DeviceInfo& device) {
  switch (kind) {
    case MatrixUnit::kWgmma:
      return {128, 1600, 46, 99};
    case MatrixUnit::kMmaSync:
      return {32, 1000, 46, 56};
    case MatrixUnit::kCooperativeMatrix:
      return {device.subgroup_size, 700, 32, 56};
    case MatrixUnit::kFma:
      break;
  }
  return {1, 100, 32, 8};
}

class MatMulPlanner {
 public:
  MatMulPlanner(const Step& step, const Target& target, Symbols symbols)
      : step_(step),
        device_(target.device),
        chained_(target.chained),
        kind_(UnitFor(target, step)),
        rates_(RatesOf(kind_, device_)),
        product_(step.anchor),
        batch_(product_.batch.Evaluate(symbols)),
        m_(product_.m.Evaluate(symbols)),
        n_(product_.n.Evaluate(symbols)),
        k_(product_.k.Evaluate(symbols)),
        may_split_(std::ssize(step.inputs) + std::ssize(step.outputs) + 3 <= device_.max_buffers),
        converts_(std::ranges::any_of(step.inputs, [&](const Stored& input) {
          return input.node == Source(step.anchor->inputs[0]) && input.dtype != step.operand_type;
        })) {}

  std::vector<Tiling> Propose() {
    for (const TileShape& shape : TileShapes(kind_, device_)) {
      Tiling tiling{shape.rows, shape.columns, 0, shape.teams * rates_.team_threads};
      tiling.chained = chained_;
      if (tiling.threads > device_.max_threads ||
          (chained_ && tiling.threads < device_.max_threads)) {
        continue;
      }
      for (const int depth : Depths()) {
        tiling.depth = depth;
        IsPtx() ? AddPipelines(tiling) : AddPortable(tiling);
      }
    }
    // On a CPU the order is for tests: the first is the quickest to compile.
    if (!device_.is_cpu) std::ranges::stable_sort(costed_, {}, &Costed::first);

    // The best of each tile shape come first, since the model is least sure between shapes.
    std::vector<Tiling> tilings;
    for (const int64_t rank : {0, 1, 2}) {
      for (auto it = costed_.begin(); it != costed_.end(); ++it) {
        const auto same_shape = [&](const Costed& other) {
          return other.second.rows == it->second.rows && other.second.columns == it->second.columns;
        };
        const bool close = device_.is_cpu || it->first < 1.5 * costed_.front().first;
        if (close && std::count_if(costed_.begin(), it, same_shape) == rank) {
          tilings.push_back(it->second);
        }
      }
    }
    tilings.resize(std::min(tilings.size(), kMaxProposals));
    return tilings;
  }

 private:
  using Costed = std::pair<double, Tiling>;

  bool IsPtx() const { return kind_ >= MatrixUnit::kMmaSync; }
  int ElementBytes() const { return SizeOf(step_.operand_type); }
  Unit::Options Options(const Tiling& tiling) const { return {kind_, step_.operand_type, tiling}; }
  static double Ceil(int64_t a, int64_t b) {
    return std::ceil(static_cast<double>(a) / static_cast<double>(b));
  }
  double Tiles(const Tiling& t) const {
    return static_cast<double>(batch_) * Ceil(m_, t.rows) * Ceil(n_, t.columns);
  }
  int SharedBytes(const Tiling& t) const { return SharedBytesForTiles(Options(t), device_); }
  int StageBytes(const Tiling& t) const {
    return TileBytes(Options(t), t.rows, t.depth) + TileBytes(Options(t), t.columns, t.depth);
  }

  std::vector<int> Depths() const {
    // Each step of such a product waits for its left operand, so fewer and deeper ones pay.
    const bool deep = IsPtx() && converts_ && chained_;
    if (device_.is_cpu) {
      if (deep && kind_ == MatrixUnit::kWgmma) return {32, 256};
      return {IsPtx() ? 32 : 16};
    }
    if (kind_ == MatrixUnit::kFma) return {8, 16, 32, 64};
    std::vector<int> depths = {16, 32, 64, 128};
    if (deep) depths.insert(depths.end(), {256, 512});
    if (IsPtx() && ElementBytes() == 4) depths.pop_back();
    return depths;
  }

  // How many workgroups a compute unit runs at once.
  double Resident(const Tiling& t, int shared_bytes) const {
    constexpr int kReserved = 1024;  // Of shared memory, for each workgroup.
    const double registers = 1.0 * t.rows * t.columns / t.threads + 70;
    return std::clamp(
        std::floor(std::min(1.0 * (kHopperSharedBytes + kReserved) / (shared_bytes + kReserved),
                            65536 / (registers * t.threads))),
        1.0, chained_ ? kChainGroupsPerUnit : 16.0);
  }

  void Add(const Tiling& tiling, int shared_bytes) {
    if (shared_bytes > SharedBytes(tiling)) return;
    costed_.emplace_back(Cycles(tiling, shared_bytes), tiling);
  }

  void AddPortable(Tiling tiling) {
    // The next stage waits in registers. Without a matrix unit, depth is worth more than that.
    const int per_thread = StageBytes(tiling) / tiling.threads;
    if (per_thread > (kind_ == MatrixUnit::kFma && !device_.is_cpu ? 300 : 160)) return;
    for (const int stages : {1, 2}) {
      tiling.stages = stages;
      if (stages == (per_thread > 160 ? 1 : 2) || device_.is_cpu) Add(tiling, StageBytes(tiling));
    }
  }

  // In a chain, the room that is left takes weights while earlier steps still run.
  void AddWithEarlyWeights(Tiling tiling, int steps) {
    const int bytes = tiling.stages * StageBytes(tiling);
    if (!chained_ || !step_.anchor->inputs[1]->is_constant) return Add(tiling, bytes);
    const int weights = TileBytes(Options(tiling), tiling.columns, tiling.depth);
    const int room = std::max(SharedBytes(tiling) - bytes, 0);
    const int more = std::clamp(steps - tiling.stages, 0, device_.is_cpu ? 1 : room / weights);
    tiling.early_stages = tiling.stages + more;
    Add(tiling, bytes + more * weights);
  }

  void AddPipelines(Tiling tiling) {
    for (const int splits : {1, 2, 3, 4, 6, 8}) {
      const double steps = std::ceil(Ceil(k_, tiling.depth) / splits);
      const bool has_room = device_.is_cpu || Tiles(tiling) * splits <= 2 * device_.compute_units;
      if (splits > 1 && (!may_split_ || !has_room || steps < 2)) continue;
      tiling.splits = splits;
      if (product_.k.AsConstant() && steps == 1 && 2 * StageBytes(tiling) > SharedBytes(tiling)) {
        tiling.stages = 1;
        AddWithEarlyWeights(tiling, 1);
      }
      for (const int stages : {2, 3, 4, 5, 6, 8}) {
        tiling.stages = stages;
        if (device_.is_cpu && stages != (splits == 1 ? 2 : 4)) continue;
        AddWithEarlyWeights(tiling, static_cast<int>(steps));
        // Where the steps are known to be few, more stages would be the same kernel.
        if (product_.k.AsConstant() && stages >= steps) break;
      }
    }
  }

  // The constants are cycles, fitted to wgmma on an H100. Only the order of the results matters.
  double Cycles(const Tiling& t, int shared_bytes) const {
    constexpr double kStart = 800;
    constexpr double kLatency = 1850;  // From asking for a tile to having it, under load.
    constexpr double kDrain = 330;     // Waiting for the last product of a step.
    constexpr double kCopy = 9;        // For a thread to ask for one chunk.
    constexpr double kBarrier = 170;
    constexpr double kContention = 0.68;  // The share of its work that a neighbour cannot hide.

    const double area = t.rows * t.columns;
    const double groups = std::ceil(Tiles(t) * t.splits / device_.compute_units);  // On one unit.
    const double resident = Resident(t, shared_bytes);

    // Small tiles are bound by shared memory, from which each team reads its rows and columns.
    const double side = std::sqrt(area * rates_.team_threads / t.threads);
    const int halves = IsPtx() ? t.depth * ElementBytes() / 2 : t.depth;
    const double multiplying =
        area * halves / (rates_.multiply_adds * std::min(1.0, side / rates_.ample_side));
    const double steps = std::ceil(Ceil(k_, t.depth) / t.splits);
    const double early =
        0.8 * std::min(t.early_stages / steps, 1.0) * t.columns / (t.rows + t.columns);
    const double bytes = StageBytes(t) * (1 - early);
    const double waste = kind_ == MatrixUnit::kWgmma && halves < 64 ? 1.7 : 1;  // Of cache lines.
    const double busy = std::max(multiplying, bytes * waste / rates_.load_bytes);

    const bool overlaps = kind_ == MatrixUnit::kWgmma && OverlapsSteps(t);
    constexpr double kConversion = 100;  // For a thread to load one chunk and round it.
    const int64_t rows = chained_ ? std::min<int64_t>(t.rows, m_) : t.rows;
    const double chunks = Ceil(rows * t.depth / kOperandVector, t.threads);
    const double trips = chained_ ? std::ceil(chunks / kChunksPerBand) : 1;
    const double converting = converts_ ? kConversion * chunks + (trips - 1) * kLatency / 2 : 0;
    const double issuing =
        converting + kBarrier + (overlaps ? 0 : kDrain) + kCopy * bytes / kVectorBytes / t.threads;
    const double waiting = !IsPtx() || converts_ ? kLatency / 2
                           : t.stages >= steps   ? 0
                                                 : kLatency / (t.stages - (overlaps ? 2 : 1));
    const double epilogue =
        area * static_cast<double>(std::min<size_t>(step_.inputs.size(), 5) + 1) / 23;
    const double join = t.splits > 1 ? (chained_ ? 4400 : 2600) + t.splits * (40 + area / 6) : 0;
    const double alone = kStart + steps * std::max(busy + issuing, waiting) + epilogue + join;
    const double waves = std::ceil(groups / resident);
    return waves * alone + (groups - waves) * (steps * busy + epilogue) * kContention;
  }

  const Step& step_;
  const DeviceInfo& device_;
  const bool chained_;
  const MatrixUnit kind_;
  const Rates rates_;
  const MatrixProduct product_;
  const int64_t batch_;
  const int64_t m_;
  const int64_t n_;
  const int64_t k_;
  const bool may_split_;
  const bool converts_;  // Whether the left operand passes through registers, one step at a time.
  std::vector<Costed> costed_;
};

}  // namespace

std::vector<Tiling> ProposeMatMul(const Step& step, const Target& target, Symbols symbols) {
  return MatMulPlanner(step, target, symbols).Propose();
}

}  // namespace inferd
