// The units, and what they have in common. Kernels include unit.h instead.

#ifndef INFERD_ENGINE_KERNELS_UNITS_UNITS_H_
#define INFERD_ENGINE_KERNELS_UNITS_UNITS_H_

#include <memory>
#include <vector>

#include "engine/kernels/units/unit.h"

namespace inferd {

std::unique_ptr<Unit> NewFmaUnit(Emitter* emitter, const Unit::Options& options);
std::unique_ptr<Unit> NewCooperativeMatrixUnit(Emitter* emitter, const Unit::Options& options);
std::unique_ptr<Unit> NewMmaSyncUnit(Emitter* emitter, const Unit::Options& options);
std::unique_ptr<Unit> NewWgmmaUnit(Emitter* emitter, const Unit::Options& options);

int FmaThreadsPerRow(const Tiling& tiling);

inline constexpr int kSwizzleBytes = 1024;  // The period of the PTX units' layout.

// How the teams that issue matrix instructions (subgroups or warpgroups) share a tile.
struct TeamGrid {
  int down = 1;
  int across = 1;
  int rows = 0;  // Of each team.
};
TeamGrid ArrangeTeams(const Unit::Options& options, int teams, int min_rows);

// The 16-byte pieces of a tile that this thread brings into shared memory.
class TileChunks {
 public:
  struct Chunk {
    Expr slot;      // Its line in shared memory.
    Expr position;  // Its place in that line, in chunks.
    Expr exists;    // Negative if the tile has fewer chunks than threads.
    Expr line;      // Its line in the operand, at step 0.
    Expr line_in_range;
  };

  // A chunk has `width` elements. A unit may store a tile's lines in any order.
  TileChunks(KernelWriter& code, const Tile& tile, int width,
             absl::FunctionRef<Expr(const Expr&)> line_in_slot);

  const Tile& tile() const { return tile_; }
  const std::vector<Chunk>& chunks() const { return chunks_; }
  Elements At(const Chunk& chunk, const Expr& step) const;

 private:
  Tile tile_;
  int width_;
  std::vector<Chunk> chunks_;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_UNITS_UNITS_H_
