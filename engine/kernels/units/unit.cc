#include "engine/kernels/units/unit.h"

#include <algorithm>
#include <optional>

#include "engine/graph/views.h"
#include "engine/kernels/units/units.h"

namespace inferd {
namespace {

// Whether the tile's lines lie side by side in memory, as in a transposed operand or the windows on
// an image's planes. Neighbouring threads should then gather from neighbouring lines.
bool LinesAreNeighbours(const Tile& tile) {
  if (!tile.node->Is<op::View>()) return false;
  const Expr offset = SourceOffset(tile.node);
  const int64_t distance = (offset.At(tile.coords(1, 0)) - offset.At(tile.coords(0, 0)))
                               .ReplaceVariables([](int) { return std::optional<Expr>(0); })
                               .ReplaceSymbols([](int) { return Expr(1024); })
                               .constant();
  return distance > 0 && distance <= 4;
}

}  // namespace

std::unique_ptr<Unit> Unit::Create(Emitter* emitter, const Options& options) {
  switch (options.kind) {
    case MatrixUnit::kCooperativeMatrix:
      return NewCooperativeMatrixUnit(emitter, options);
    case MatrixUnit::kMmaSync:
      return NewMmaSyncUnit(emitter, options);
    case MatrixUnit::kWgmma:
      return NewWgmmaUnit(emitter, options);
    case MatrixUnit::kFma:
      break;
  }
  return NewFmaUnit(emitter, options);
}

Lanes Fragment::AllValues() const {
  Lanes all;
  for (const Lanes& row : values) all.insert(all.end(), row.begin(), row.end());
  return all;
}

MatrixUnit UnitFor(const Target& target, const Step& step) {
  const DType type = step.operand_type;
  const bool is_tf32 = type == kBiasedF32 && IsFloat(step.anchor->dtype);
  const bool takes =
      type == DType::kF16 || ((type == DType::kBF16 || is_tf32) && target.MultipliesBf16AndTf32());
  return takes ? target.unit : MatrixUnit::kFma;
}

DType TileType(MatrixUnit kind, DType operand_type) {
  if (kind != MatrixUnit::kFma || SizeOf(operand_type) >= 4) return operand_type;
  if (IsFloat(operand_type)) return DType::kF32;
  return IsSignedInteger(operand_type) ? DType::kI32 : DType::kU32;
}

Granularity GranularityOf(const Unit::Options& options, const DeviceInfo& device) {
  switch (options.kind) {
    case MatrixUnit::kFma: {
      const int run = kVectorBytes / SizeOf(TileType(options.kind, options.operand_type));
      return {run, run * FmaThreadsPerRow(options.tiling)};
    }
    case MatrixUnit::kCooperativeMatrix:
      return {device.fp16_fragment.k, device.fp16_fragment.n};
    default:
      return {16, 16};
  }
}

int TileBytes(const Unit::Options& options, int lines, int columns) {
  const int bytes = columns * SizeOf(TileType(options.kind, options.operand_type));
  if (options.kind < MatrixUnit::kMmaSync) return lines * (bytes | kVectorBytes);
  return (lines * bytes + kSwizzleBytes - 1) / kSwizzleBytes * kSwizzleBytes;
}

int SharedBytesForTiles(const Unit::Options& options, const DeviceInfo& device) {
  // The PTX units leave room for the padding that aligns their tiles.
  constexpr int kStaticSharedBytes = 48 * 1024;
  // In a chain they leave room for the other kernels' arrays too.
  const bool chained = options.tiling.chained;
  const int spare = (chained ? 8 : 2) * kSwizzleBytes;
  switch (options.kind) {
    case MatrixUnit::kWgmma:
      return kHopperSharedBytes / (chained ? kChainGroupsPerUnit : 1) - spare;
    case MatrixUnit::kMmaSync:
      return kStaticSharedBytes - spare;
    case MatrixUnit::kCooperativeMatrix:
      return device.max_shared_bytes - options.tiling.threads / device.subgroup_size *
                                           device.fp16_fragment.m * device.fp16_fragment.n * 4;
    case MatrixUnit::kFma:
      break;
  }
  return device.max_shared_bytes;
}

TeamGrid ArrangeTeams(const Unit::Options& options, int teams, int min_rows) {
  TeamGrid grid{1, 1, options.tiling.rows};
  int columns = options.tiling.columns;
  if (options.whole_rows || (options.kind == MatrixUnit::kWgmma && grid.rows >= teams * min_rows)) {
    return {teams, 1, grid.rows / teams};
  }
  while (grid.down * grid.across < teams) {
    // Square shares load the least for each product.
    if (grid.rows % (2 * min_rows) == 0 && grid.rows >= columns) {
      grid.down *= 2;
      grid.rows /= 2;
    } else {
      grid.across *= 2;
      columns /= 2;
    }
  }
  return grid;
}

TileChunks::TileChunks(KernelWriter& code, const Tile& tile, int width,
                       absl::FunctionRef<Expr(const Expr&)> line_in_slot)
    : tile_(tile), width_(width) {
  const int per_line = tile.columns / width;
  const int count = tile.lines * per_line;
  const bool across_lines = LinesAreNeighbours(tile);
  for (int first = 0; first < count; first += code.threads()) {
    const Expr index = code.thread() + first;
    Chunk chunk{FloorDiv(index, per_line), Mod(index, per_line), count - 1 - index};
    if (across_lines) chunk = {Mod(index, tile.lines), FloorDiv(index, tile.lines), chunk.exists};
    chunk.line = tile.first_line + line_in_slot(chunk.slot);
    chunk.line_in_range = tile.line_count - 1 - chunk.line;
    if (tile.motion != Tile::kAlongLines) chunk.line = code.Name(chunk.line, tile.line_count);
    chunks_.push_back(chunk);
  }
}

Elements TileChunks::At(const Chunk& chunk, const Expr& step) const {
  const Expr lines_moved = tile_.motion == Tile::kAlongLines ? step * tile_.lines : 0;
  const Expr columns_moved = tile_.motion == Tile::kAlongColumns ? step * tile_.columns : 0;
  const Expr column =
      columns_moved + (tile_.deinterleaved
                           ? FloorDiv(chunk.position, 2) * 8 + Mod(chunk.position, 2) + 2 * Lane(4)
                           : chunk.position * width_ + Lane(width_));
  return {tile_.node,
          tile_.coords(chunk.line + lines_moved, column),
          width_,
          {chunk.exists, chunk.line_in_range - lines_moved, tile_.column_count - 1 - column}};
}

}  // namespace inferd
