#include "engine/kernels/units/ptx_unit.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_format.h"

namespace inferd {
namespace {

constexpr int kWidth = 8;  // Elements in a chunk.

// The instructions give a thread two neighbouring columns in every eight. Storing the right tile's
// lines in this order turns those into `run` neighbours, which one instruction can store.
Expr ColumnInSlot(const Expr& slot, int run) {
  const int block = 4 * run;
  return block * FloorDiv(slot, block) + run * Mod(FloorDiv(slot, 2), 4) +
         2 * Mod(FloorDiv(slot, 8), run / 2) + Mod(slot, 2);
}

}  // namespace

PtxUnit::PtxUnit(Emitter* emitter, const Options& options, int team_threads)
    : emitter_(*emitter),
      options_(options),
      ptx_(Ptx::Create(emitter, options.operand_type)),
      team_threads_(team_threads),
      grid_(ArrangeTeams(options, options.tiling.threads / team_threads, team_threads / 2)),
      team_(code().Name(FloorDiv(code().thread(), team_threads), grid_.down * grid_.across)) {}

int PtxUnit::AddTile(const Tile& tile) {
  const int run =
      tile.role == Tile::kRight ? PowerOfTwoDividing(tile.lines / grid_.across / 4, tile.run) : 2;
  int& used = tile.motion == Tile::kFixed ? fixed_bytes_ : stage_bytes_;
  tiles_.push_back(
      {TileChunks(code(), tile, kWidth, [&](const Expr& slot) { return ColumnInSlot(slot, run); }),
       PowerOfTwoDividing(tile.columns * 2, 128), used, run});
  used += TileBytes(options_, tile.lines, tile.columns);
  return static_cast<int>(tiles_.size()) - 1;
}

Expr PtxUnit::FirstColumn(const Fragment& sums) const {
  return Mod(team_, grid_.across) * static_cast<int>(sums.values[0].size()) * 4;
}

Fragment PtxUnit::Zeros(int right) {
  const Tile& operand = tile(right);
  const int columns =
      (operand.role == Tile::kRight ? operand.lines : operand.columns) / grid_.across;
  Fragment sums{.run = tiles_[right].run, .threads_per_row = 4};
  const Expr& thread = code().thread();
  const Expr row = code().Name(
      FirstRow() + 16 * FloorDiv(Mod(thread, team_threads_), 32) + Mod(FloorDiv(thread, 4), 8),
      options_.tiling.rows - (blocks() - 1) * block_rows() - 8);
  for (int i = 0; i < 2 * blocks(); ++i) {
    sums.rows.push_back(row + i / 2 * block_rows() + i % 2 * 8);
    for (std::string& value : sums.values.emplace_back(columns / 4)) {
      value = code().Var("float", "0.0f");
    }
  }
  const Expr quarter = code().Name(Mod(thread, 4), 4);
  for (int column = 0; column < columns; column += 4 * sums.run) {
    sums.runs.push_back(FirstColumn(sums) + column + quarter * sums.run);
  }
  return sums;
}

Lanes PtxUnit::Registers(const Fragment& sums, int block) {
  Lanes registers;
  for (size_t i = 0; i < sums.values[0].size(); i += 2) {
    for (const int row : {2 * block, 2 * block + 1}) {
      registers.insert(registers.end(), {sums.values[row][i], sums.values[row][i + 1]});
    }
  }
  return registers;
}

Words PtxUnit::AsOperand(const Fragment& fragment, int block, int k) {
  const auto first = Registers(fragment, block);
  Words words = emitter_.memory().Pack(options_.operand_type,
                                       Lanes(first.begin() + 8 * k, first.begin() + 8 * k + 8));
  for (std::string& word : words) word = code().Var("uint", word);
  return words;
}

Expr PtxUnit::Start(const Staged& tile, const Expr& stage) const {
  const bool fixed = tile.chunks.tile().motion == Tile::kFixed;
  return shared_ + tile.offset + (fixed ? 0 : fixed_bytes_ + stage * stage_bytes_);
}

SharedMatrix PtxUnit::MatrixAt(int tile, const Expr& line, const Expr& column) {
  const Staged& staged = tiles_[tile];
  const int panel_bytes = staged.chunks.tile().lines * staged.line_bytes;
  const Expr address = Start(staged, stage_) + line * staged.line_bytes +
                       FloorDiv(column * 2, staged.line_bytes) * panel_bytes +
                       Mod(column * 2, staged.line_bytes);
  return {code().Int(address), staged.line_bytes, panel_bytes,
          staged.chunks.tile().role == Tile::kRightTransposed};
}

std::string PtxUnit::Address(const Staged& tile, const Expr& stage, const Expr& line,
                             const Expr& lane_line, const Expr& position) {
  const int per_line = tile.line_bytes / kVectorBytes;
  const Expr twist = Mod(FloorDiv(lane_line, 8 / per_line), per_line);
  const Expr address = Start(tile, stage) + (line + lane_line) * tile.line_bytes +
                       FloorDiv(position, per_line) * tile.chunks.tile().lines * tile.line_bytes +
                       code().Xor(Mod(position, per_line), twist, per_line) * kVectorBytes;
  return code().Int(address);
}

std::string PtxUnit::ChunkAt(int tile, const Expr& line, const Expr& lane_line,
                             const Expr& position) {
  return Address(tiles_[tile], stage_, line, lane_line, position);
}

void PtxUnit::Copy(bool moving, const Expr& step, const Expr& stage) {
  for (const Staged& tile : tiles_) {
    if ((tile.chunks.tile().motion != Tile::kFixed) != moving) continue;
    // Operands that need arithmetic pass through registers: all loads first, to overlap them.
    std::vector<std::pair<const TileChunks::Chunk*, Words>> computed;
    const auto where_exists = [&](const TileChunks::Chunk& chunk, const auto& write) {
      code().If(code().Test({{chunk.exists}}),
                [&] { write(Address(tile, stage, 0, chunk.slot, chunk.position)); });
    };
    for (const TileChunks::Chunk& chunk : tile.chunks.chunks()) {
      const Elements elements = tile.chunks.At(chunk, step);
      const std::optional<Located> source = emitter_.Locate(elements, options_.operand_type);
      if (source && source->address.VectorBytes() == kVectorBytes) {
        where_exists(chunk, [&](const std::string& to) { ptx_->CopyAsync(to, *source); });
      } else {
        computed.emplace_back(&chunk, emitter_.ComputeWords(elements, options_.operand_type));
      }
    }
    for (const auto& [chunk, words] : computed) {
      where_exists(*chunk, [&](const std::string& to) { ptx_->StoreShared(to, words); });
    }
  }
}

void PtxUnit::Prefetch() {
  if (prefetch_) std::exchange(prefetch_, nullptr)();
}

void PtxUnit::Pipeline(const Expr& begin, const Expr& end, const Expr& steps,
                       KernelWriter::LoopBody body) {
  const int64_t count = (end - begin).AsConstant().value_or(INT64_MAX);
  const bool all_fit = count <= options_.tiling.stages;
  const int stages = all_fit ? std::max(static_cast<int>(count), 1) : options_.tiling.stages;
  const int ahead = all_fit ? stages : stages - (Overlaps() ? 2 : 1);
  const int bytes = fixed_bytes_ + stages * stage_bytes_;
  shared_ = code().Index(ptx_->DeclareShared(bytes, options_.kind == MatrixUnit::kWgmma), 1 << 18);

  // One group of copies for each step, empty past the last, keeps the count to wait for constant.
  const auto start_copies = [&](const Expr& turn) {
    code().If(code().Test({{end - 1 - begin - turn}}), [&] {
      Copy(true, code().Name(begin + turn, steps), code().Name(Mod(turn, stages), stages));
    });
    ptx_->CommitCopies();
  };
  Copy(false, 0, 0);
  code().For(ahead, start_copies, "NO_UNROLL");
  code().For(
      0, end - begin, 1, all_fit ? Expr(stages) : steps,
      [&](const Expr& turn) {
        ptx_->WaitForCopies(ahead - 1);
        BeforeBarrier();
        code().Line("BARRIER();");
        stage_ = code().Name(Mod(turn, stages), stages);
        prefetch_ = [&] { all_fit ? ptx_->CommitCopies() : start_copies(turn + ahead); };
        body(code().Name(begin + turn, steps));
        Prefetch();
        EndStep();
      },
      "NO_UNROLL");
}

}  // namespace inferd
