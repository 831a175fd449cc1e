#include "engine/kernels/units/ptx_unit.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "absl/strings/str_format.h"

namespace inferd {
namespace {

// The instructions give a thread two neighbouring columns in every eight. Storing the right tile's
// lines in this order turns those into `run` neighbours, which one instruction can store.
Expr ColumnInSlot(const Expr& slot, int run) {
  const int block = 4 * run;
  return block * FloorDiv(slot, block) + run * Mod(FloorDiv(slot, 2), 4) +
         2 * Mod(FloorDiv(slot, 8), run / 2) + Mod(slot, 2);
}

// The tf32 instructions cannot transpose, so the copies do. A thread's sums for two neighbouring
// columns then serve as its terms t and t + 4 of a left operand.
Tile Untransposed(Tile tile) {
  tile.coords = [coords = tile.coords](const Expr& line, const Expr& column) {
    return coords(column, line);
  };
  std::swap(tile.line_count, tile.column_count);
  std::swap(tile.lines, tile.columns);
  tile.motion = Tile::kAlongColumns;
  tile.role = Tile::kRight;
  tile.run = 4;
  tile.deinterleaved = true;
  return tile;
}

// Whether its lines are a convolution's windows, which overlap and take work to address.
bool IsWindowed(const Tile& tile) {
  const auto* view = tile.node->As<op::View>();
  return view != nullptr && !view->conditions.empty();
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
  const int size = SizeOf(options_.operand_type);
  if (size == 4 && tile.role == Tile::kRightTransposed) return AddTile(Untransposed(tile));
  const int run =
      tile.role == Tile::kRight ? PowerOfTwoDividing(tile.lines / grid_.across / 4, tile.run) : 2;
  tiles_.push_back({TileChunks(code(), tile, kVectorBytes / size,
                               [&](const Expr& slot) { return ColumnInSlot(slot, run); }),
                    PowerOfTwoDividing(tile.columns * size, 128), run});
  return static_cast<int>(tiles_.size()) - 1;
}

int PtxUnit::Slices(int right) const {
  const Tile& operand = tile(right);
  return (operand.role == Tile::kRight ? operand.columns : operand.lines) / slice_terms();
}

Fragment PtxUnit::Zeros(int right) {
  const Tile& operand = tile(right);
  const int columns =
      (operand.role == Tile::kRight ? operand.lines : operand.columns) / grid_.across;
  Fragment sums{.run = tiles_[right].run,
                .first_column = Mod(team_, grid_.across) * columns,
                .threads_per_row = 4};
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
    sums.runs.push_back(sums.first_column + column + quarter * sums.run);
  }
  return sums;
}

Fragment PtxUnit::PlanStores(const Fragment& sums, int run) {
  // Trading takes time, which only other workgroups on the compute unit can hide.
  const Tiling& tiling = options_.tiling;
  if (tiling.chained) return sums;
  const bool is_small = !options_.whole_rows && tiling.rows * tiling.columns <= 128 * 64;
  return regrouping_.emplace(&code(), sums, run, /*whole_lines=*/is_small).result();
}

void PtxUnit::Regroup(const Fragment& sums) {
  if (regrouping_) regrouping_->Trade(*ptx_, sums);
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
  Words words;
  if (options_.operand_type == kBiasedF32) {
    for (const int i : {0, 2, 1, 3}) {
      words.push_back(absl::StrFormat("AS_UINT(%s) + %du", first[4 * k + i], kTf32Bias));
    }
  } else {
    words = emitter_.memory().Pack(options_.operand_type,
                                   Lanes(first.begin() + 8 * k, first.begin() + 8 * k + 8));
  }
  for (std::string& word : words) word = code().Var("uint", word);
  return words;
}

PtxUnit::Timing PtxUnit::TimingOf(const Staged& tile) {
  if (tile.chunks.tile().motion == Tile::kFixed) return Timing::kFixed;
  return tile.chunks.tile().early_stages > 0 ? Timing::kEarly : Timing::kInStep;
}

Expr PtxUnit::SlotAddress(const Staged& tile, const Expr& turn) {
  const Tile& window = tile.chunks.tile();
  return shared_ + tile.offset +
         code().Name(Mod(turn, tile.slots), tile.slots) *
             TileBytes(options_, window.lines, window.columns);
}

SharedMatrix PtxUnit::MatrixAt(int tile, const Expr& line, const Expr& column) {
  const Staged& staged = tiles_[tile];
  const int panel_bytes = staged.chunks.tile().lines * staged.line_bytes;
  const Expr byte = column * SizeOf(options_.operand_type);
  const Expr address = SlotAddress(staged, turn_) + line * staged.line_bytes +
                       FloorDiv(byte, staged.line_bytes) * panel_bytes +
                       Mod(byte, staged.line_bytes);
  return {code().Int(address), staged.line_bytes, panel_bytes,
          staged.chunks.tile().role == Tile::kRightTransposed};
}

std::string PtxUnit::Address(const Staged& tile, const Expr& turn, const Expr& line,
                             const Expr& lane_line, const Expr& position) {
  const int per_line = tile.line_bytes / kVectorBytes;
  const Expr twist = Mod(FloorDiv(lane_line, 8 / per_line), per_line);
  const Expr address = SlotAddress(tile, turn) + (line + lane_line) * tile.line_bytes +
                       FloorDiv(position, per_line) * tile.chunks.tile().lines * tile.line_bytes +
                       code().Xor(Mod(position, per_line), twist, per_line) * kVectorBytes;
  return code().Int(address);
}

std::string PtxUnit::ChunkAt(int tile, const Expr& line, const Expr& lane_line,
                             const Expr& position) {
  return Address(tiles_[tile], turn_, line, lane_line, position);
}

void PtxUnit::Copy(const Staged& tile, const Expr& step, const Expr& turn) {
  const std::span<const TileChunks::Chunk> chunks = tile.chunks.chunks();
  if (!options_.tiling.chained || options_.whole_rows || tile.chunks.tile().role != Tile::kLeft ||
      chunks.size() <= kChunksPerBand) {
    return CopyChunks(tile, chunks, step, turn);
  }
  // No sum in a row past the operand's end is used, so a band of such rows may hold anything.
  for (const auto band : std::views::chunk(chunks, kChunksPerBand)) {
    Expr in_range = band.front().line_in_range;
    for (const TileChunks::Chunk& chunk : band) in_range = Max(in_range, chunk.line_in_range);
    code().If(code().Test({{in_range}}), [&] { CopyChunks(tile, band, step, turn); });
  }
}

void PtxUnit::CopyChunks(const Staged& tile, std::span<const TileChunks::Chunk> chunks,
                         const Expr& step, const Expr& turn) {
  // Operands that need arithmetic pass through registers: all loads first, to overlap them.
  std::vector<std::pair<const TileChunks::Chunk*, Words>> computed;
  const auto where_exists = [&](const TileChunks::Chunk& chunk, const auto& write) {
    code().If(code().Test({{chunk.exists}}),
              [&] { write(Address(tile, turn, 0, chunk.slot, chunk.position)); });
  };
  const bool reread = IsWindowed(tile.chunks.tile());
  for (const TileChunks::Chunk& chunk : chunks) {
    const Elements elements = tile.chunks.At(chunk, step);
    const std::vector<Located> places = emitter_.Locate(elements, options_.operand_type);
    const auto is_whole = [](const Located& at) {
      return at.address.VectorBytes() == kVectorBytes;
    };
    if (!places.empty() && std::ranges::all_of(places, is_whole)) {
      where_exists(chunk, [&](const std::string& to) {
        for (const Located& place : places) {
          code().If(place.branch, [&] { ptx_->CopyAsync(to, place, reread); });
        }
      });
    } else {
      computed.emplace_back(&chunk, emitter_.ComputeWords(elements, options_.operand_type));
    }
  }
  for (const auto& [chunk, words] : computed) {
    where_exists(*chunk, [&](const std::string& to) { ptx_->StoreShared(to, words); });
  }
}

void PtxUnit::CopyIfAny(Timing timing, const Expr& turn, const Expr& wanted) {
  if (!std::ranges::contains(tiles_, timing, TimingOf)) return;
  if (IsNonNegative(turn - turns_) || IsNonNegative(-wanted - 1)) return;
  code().If(code().Test({{turns_ - 1 - turn, wanted}}), [&] {
    const Expr step = code().Name(begin_ + turn, steps_);
    for (const Staged& tile : tiles_) {
      if (TimingOf(tile) == timing) Copy(tile, step, turn);
    }
  });
}

void PtxUnit::LayOut() {
  const int64_t most_turns = std::max<int64_t>(turns_.AsConstant().value_or(INT64_MAX), 1);
  const int stages = options_.tiling.stages;
  ahead_ = most_turns <= stages ? static_cast<int>(most_turns) : stages - (Overlaps() ? 2 : 1);
  int bytes = 0;
  for (Staged& tile : tiles_) {
    const Tile& window = tile.chunks.tile();
    const int slots = TimingOf(tile) == Timing::kFixed ? 1 : std::max(stages, window.early_stages);
    tile.slots = static_cast<int>(std::min<int64_t>(slots, most_turns));
    tile.offset = bytes;
    bytes += tile.slots * TileBytes(options_, window.lines, window.columns);
    if (TimingOf(tile) == Timing::kEarly) early_slots_ = tile.slots;
  }
  shared_ = code().Index(ptx_->DeclareShared(bytes, options_.kind == MatrixUnit::kWgmma), 1 << 18);
}

void PtxUnit::Start(const Expr& begin, const Expr& end, const Expr& steps) {
  begin_ = begin;
  turns_ = end - begin;
  steps_ = steps;
  LayOut();
  if (early_slots_ > 0) {
    code().For(
        early_slots_, [&](const Expr& turn) { CopyIfAny(Timing::kEarly, turn); }, "NO_UNROLL");
  }
  emitter_.AwaitEarlierSteps();
  for (const Staged& tile : tiles_) {
    if (TimingOf(tile) == Timing::kFixed) Copy(tile, 0, 0);
  }
  // One group of copies for each turn, empty past the last, keeps the count to wait for constant.
  const auto start_turn = [&](const Expr& turn) {
    CopyIfAny(Timing::kInStep, turn);
    ptx_->CommitCopies();
  };
  code().For(ahead_, start_turn, "NO_UNROLL");
}

void PtxUnit::Prefetch() {
  if (!std::exchange(must_prefetch_, false)) return;
  const Expr freed = turn_ - (Overlaps() ? 2 : 1);  // The last turn whose tiles are spent.
  if (!IsNonNegative(early_slots_ - turns_)) CopyIfAny(Timing::kEarly, freed + early_slots_, freed);
  CopyIfAny(Timing::kInStep, turn_ + ahead_);
  ptx_->CommitCopies();
}

void PtxUnit::Loop(KernelWriter::LoopBody body) {
  const auto one_turn = [&](const Expr& turn) {
    ptx_->WaitForCopies(ahead_ - 1);
    BeforeBarrier();
    code().Line("BARRIER();");
    turn_ = turn;
    must_prefetch_ = true;
    if (Overlaps() || options_.whole_rows || !IsWindowed(tile(0))) Prefetch();
    body(code().Name(begin_ + turn, steps_));
    Prefetch();
    EndStep();
  };
  code().For(0, turns_, 1, steps_, one_turn, "NO_UNROLL");
}

}  // namespace inferd
