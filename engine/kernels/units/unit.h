// The contract between the kernels that multiply matrices and the hardware that does it. A kernel
// says which tiles it needs and what to do with the sums. A unit owns the layout of shared memory,
// the pipeline that fills it, and which thread holds which sum.

#ifndef INFERD_ENGINE_KERNELS_UNITS_UNIT_H_
#define INFERD_ENGINE_KERNELS_UNITS_UNIT_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/kernels/emitter.h"
#include "engine/kernels/generate.h"

namespace inferd {

// A window on an operand, in shared memory. Its lines should be contiguous in the operand's memory;
// any other operand works, slowly. Whatever lies beyond the operand reads as zero, except that sums
// for rows past a left operand's end may be anything.
struct Tile {
  Value node = nullptr;
  std::function<std::vector<Expr>(const Expr& line, const Expr& column)> coords;  // In `node`.
  Expr line_count;  // The operand's size.
  Expr column_count;

  int lines = 0;  // The window's size.
  int columns = 0;
  Expr first_line;

  enum Motion { kFixed, kAlongLines, kAlongColumns };
  Motion motion = kFixed;  // How the window moves from step to step.

  enum Role {
    kLeft,             // A line for each row of the product.
    kRight,            // A line for each column.
    kRightTransposed,  // A line for each term.
  };
  Role role = kLeft;

  // For kRight: how many neighbouring columns of the product the kernel would like in one thread.
  int run = 2;

  // For weights: how many steps' worth a unit may fetch before earlier kernels have ended. None, or
  // at least the tiling's stages.
  int early_stages = 0;

  // Whether, of every eight columns, the window has the even ones first.
  bool deinterleaved = false;
};

// One thread's share of a product: some rows, and in each the same runs of neighbouring columns.
struct Fragment {
  std::vector<Expr> rows;
  std::vector<Expr> runs;  // The first column of each.
  int run = 1;
  Expr first_column;          // Of the threads that share its rows.
  std::vector<Lanes> values;  // Variables, by row and then in the order of the runs.
  int threads_per_row = 1;    // Consecutive threads; with `whole_rows`, all that share a row.

  std::string hidden;  // The unit's own accumulators, if `values` are not those.

  Lanes AllValues() const;
};

// The sizes that a unit's tiles must be multiples of.
struct Granularity {
  int depth = 1;
  int columns = 1;
};

class Unit {
 public:
  struct Options {
    MatrixUnit kind = MatrixUnit::kFma;
    DType operand_type = DType::kF32;
    Tiling tiling;
    bool whole_rows = false;  // Keep each row in one team of threads, so that it can be reduced.
  };

  static std::unique_ptr<Unit> Create(Emitter* emitter, const Options& options);
  virtual ~Unit() = default;

  // Returns the tile's number.
  virtual int AddTile(const Tile& tile) = 0;

  // Sums for the products that have this right tile.
  virtual Fragment Zeros(int right) = 0;

  // Starts to fetch the tiles for steps from `begin` to `end`, of `steps` in all. Call it once,
  // after all tiles are added, and then Loop(), whose body sees each tile's window for its step.
  virtual void Start(const Expr& begin, const Expr& end, const Expr& steps) = 0;
  virtual void Loop(KernelWriter::LoopBody body) = 0;

  // Add a product to `sums`, whose values may not be touched until Settle().
  virtual void Multiply(int left, int right, Fragment& sums) = 0;
  virtual void Multiply(const Fragment& left, int right, Fragment& sums) = 0;
  virtual void Settle(Fragment& sums) = 0;

  // The layout in which the sums are best stored as vectors of `run`. Regroup() fills it from them.
  virtual Fragment PlanStores(const Fragment& sums, int /*run*/) { return sums; }
  virtual void Regroup(const Fragment& /*sums*/) {}
};

// The target's unit if it takes the step's operands, and otherwise kFma.
MatrixUnit UnitFor(const Target& target, const Step& step);

inline constexpr int kHopperSharedBytes = 227 * 1024;  // What one workgroup of wgmma may have.

// In a chain, a thread fetches this many 16-byte chunks of a product's left tile at a time, and
// none where they all lie past the last row. So a few long rows, as a recurrence has, take one
// trip.
inline constexpr int kChunksPerBand = 8;

// Whether wgmma keeps one step's products running into the next, which costs a stage. With few
// stages it is better to copy further ahead, and let another workgroup fill the gap.
inline bool OverlapsSteps(const Tiling& tiling) {
  return tiling.stages >= (tiling.chained ? 6 : 4);
}

// The type in which a unit keeps its tiles.
DType TileType(MatrixUnit kind, DType operand_type);

Granularity GranularityOf(const Unit::Options& options, const DeviceInfo& device);

// The shared memory that one stage of a tile takes, and the most that all stages of all tiles may.
int TileBytes(const Unit::Options& options, int lines, int columns);
int SharedBytesForTiles(const Unit::Options& options, const DeviceInfo& device);

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_UNITS_UNIT_H_
