#include "engine/kernels/units/portable_unit.h"

#include "absl/strings/str_format.h"

namespace inferd {

PortableUnit::PortableUnit(Emitter* emitter, const Options& options)
    : emitter_(*emitter), options_(options), type_(TileType(options.kind, options.operand_type)) {}

PortableUnit::Memory PortableUnit::NewMemory(int lines, int columns) {
  const int pitch = TileBytes(options_, 1, columns) / kVectorBytes;
  return {code().Shared("u32x4", lines * pitch), pitch, columns};
}

std::string PortableUnit::ChunkAt(const Memory& memory, const Expr& line, const Expr& position) {
  return absl::StrFormat("%s[%s]", memory.array, code().Int(line * memory.pitch + position));
}

int PortableUnit::AddTile(const Tile& tile) {
  Staged staged{
      TileChunks(code(), tile, width(), [&](const Expr& slot) { return LineInSlot(tile, slot); }),
      NewMemory(tile.lines, tile.columns)};
  for (size_t i = 0; i < staged.chunks.chunks().size(); ++i) {
    staged.registers.push_back(code().Var("u32x4", "MAKE_U32X4(0u, 0u, 0u, 0u)"));
  }
  tiles_.push_back(std::move(staged));
  return static_cast<int>(tiles_.size()) - 1;
}

int PortableUnit::ProductColumns(int right) const {
  const Tile& tile = tiles_[right].chunks.tile();
  return tile.role == Tile::kRight ? tile.lines : tile.columns;
}

void PortableUnit::DeclareValues(Fragment& fragment, DType type) {
  fragment.run = width();
  fragment.values.resize(fragment.rows.size());
  for (Lanes& row : fragment.values) {
    for (size_t i = 0; i < fragment.runs.size() * width(); ++i) {
      row.push_back(code().Var(RegisterType(type), IdentityLiteral(Fn::kAdd, type)));
    }
  }
}

void PortableUnit::Fetch(bool moving, const Expr& step) {
  for (const Staged& tile : tiles_) {
    if ((tile.chunks.tile().motion != Tile::kFixed) != moving) continue;
    for (size_t i = 0; i < tile.registers.size(); ++i) {
      const Words words =
          emitter_.ComputeWords(tile.chunks.At(tile.chunks.chunks()[i], step), type_);
      code().Line("%s = %s;", tile.registers[i], MemoryAccess::Join(words));
    }
  }
}

void PortableUnit::Deposit(bool moving) {
  for (const Staged& tile : tiles_) {
    if ((tile.chunks.tile().motion != Tile::kFixed) != moving) continue;
    for (size_t i = 0; i < tile.registers.size(); ++i) {
      const TileChunks::Chunk& chunk = tile.chunks.chunks()[i];
      code().If(code().Test({{chunk.exists}}), [&] {
        code().Line("%s = %s;", ChunkAt(tile.memory, chunk.slot, chunk.position),
                    tile.registers[i]);
      });
    }
  }
}

void PortableUnit::FetchIfAny(const Expr& step) {
  code().If(code().Test({{end_ - 1 - step}}), [&] { Fetch(true, code().Name(step, steps_)); });
}

void PortableUnit::Start(const Expr& begin, const Expr& end, const Expr& steps) {
  begin_ = begin;
  end_ = end;
  steps_ = steps;
  emitter_.AwaitEarlierSteps();
  Fetch(false, 0);
  if (FetchesAhead()) FetchIfAny(begin);
  Deposit(false);
}

void PortableUnit::Loop(KernelWriter::LoopBody body) {
  const auto one_step = [&](const Expr& step) {
    if (!FetchesAhead()) Fetch(true, step);
    Deposit(true);
    code().Line("BARRIER();");
    if (FetchesAhead()) FetchIfAny(step + 1);
    body(step);
    code().Line("BARRIER();");
  };
  code().For(begin_, end_, 1, steps_, one_step, "NO_UNROLL");
}

void PortableUnit::Multiply(int left, int right, Fragment& sums) {
  MultiplyTiles(tiles_[left].memory, tiles_[right].memory,
                tiles_[right].chunks.tile().role == Tile::kRightTransposed, sums);
}

void PortableUnit::Multiply(const Fragment& left, int right, Fragment& sums) {
  const Memory memory = NewMemory(options_.tiling.rows, tiles_[right].chunks.tile().lines);
  for (size_t row = 0; row < left.rows.size(); ++row) {
    for (size_t run = 0; run < left.runs.size(); ++run) {
      const auto first = left.values[row].begin() + static_cast<int>(run) * width();
      const Words words = emitter_.memory().Pack(type_, Lanes(first, first + width()));
      code().Line("%s = %s;", ChunkAt(memory, left.rows[row], FloorDiv(left.runs[run], width())),
                  MemoryAccess::Join(words));
    }
  }
  code().Line("BARRIER();");
  MultiplyTiles(memory, tiles_[right].memory, /*transposed=*/true, sums);
}

}  // namespace inferd
