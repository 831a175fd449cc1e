#ifndef INFERD_ENGINE_KERNELS_UNITS_PTX_UNIT_H_
#define INFERD_ENGINE_KERNELS_UNITS_PTX_UNIT_H_

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/kernels/units/ptx.h"
#include "engine/kernels/units/regrouping.h"
#include "engine/kernels/units/units.h"

namespace inferd {

// What mma.sync and wgmma share: swizzled tiles, a ring of stages that asynchronous copies fill,
// and the layout of sums, in which a warp holds blocks of 16 rows by 8 columns.
class PtxUnit : public Unit {
 public:
  // A team of `team_threads` issues one instruction.
  PtxUnit(Emitter* emitter, const Options& options, int team_threads);

  int AddTile(const Tile& tile) final;
  Fragment Zeros(int right) final;
  void Start(const Expr& begin, const Expr& end, const Expr& steps) final;
  void Loop(KernelWriter::LoopBody body) final;
  Fragment PlanStores(const Fragment& sums, int run) final;
  void Regroup(const Fragment& sums) final;

 protected:
  // Whether a step's products may still be reading its tiles during the next step.
  virtual bool Overlaps() const { return false; }
  virtual void BeforeBarrier() {}
  virtual void EndStep() {}

  // Starts the copies for a later step, once in each step. Where that is slow, it waits for this
  // call, so that products can be in flight.
  void Prefetch();

  const Tile& tile(int index) const { return tiles_[index].chunks.tile(); }

  // A slice is the terms that one instruction takes: two chunks.
  int slice_terms() const { return 2 * kVectorBytes / SizeOf(options_.operand_type); }
  int Slices(int right) const;

  // The part of a tile, in the current step, from this line (a multiple of 8) and column.
  SharedMatrix MatrixAt(int tile, const Expr& line, const Expr& column);

  // The address of a chunk of a tile in the current step. `line` + `lane_line` is its line, where
  // the first is a multiple of 8.
  std::string ChunkAt(int tile, const Expr& line, const Expr& lane_line, const Expr& position);

  // The sums for block `block` of a fragment's rows, in the order of the instructions' registers.
  static Lanes Registers(const Fragment& sums, int block);

  // Slice `k` of a block of a fragment, as the left operand of a product.
  Words AsOperand(const Fragment& fragment, int block, int k);

  Expr FirstRow() const { return FloorDiv(team_, grid_.across) * grid_.rows; }
  int block_rows() const { return team_threads_ / 2; }
  int blocks() const { return grid_.rows / block_rows(); }

  KernelWriter& code() const { return emitter_.code(); }
  const Options& options() const { return options_; }
  Ptx& ptx() const { return *ptx_; }

 private:
  struct Staged {
    TileChunks chunks;
    int line_bytes = 0;  // In one panel.
    int run = 2;
    int offset = 0;  // Of its ring, in shared memory.
    int slots = 1;   // In its ring. Turn t of the loop uses slot t % slots.
  };

  enum class Timing { kFixed, kEarly, kInStep };
  static Timing TimingOf(const Staged& tile);

  void LayOut();
  Expr SlotAddress(const Staged& tile, const Expr& turn);
  std::string Address(const Staged& tile, const Expr& turn, const Expr& line, const Expr& lane_line,
                      const Expr& position);
  void Copy(const Staged& tile, const Expr& step, const Expr& turn);
  void CopyChunks(const Staged& tile, std::span<const TileChunks::Chunk> chunks, const Expr& step,
                  const Expr& turn);
  void CopyIfAny(Timing timing, const Expr& turn, const Expr& wanted = 0);

  Emitter& emitter_;
  const Options options_;
  const std::unique_ptr<Ptx> ptx_;
  const int team_threads_;
  const TeamGrid grid_;
  const Expr team_;
  std::vector<Staged> tiles_;
  std::optional<Regrouping> regrouping_;
  Expr shared_;
  Expr begin_;
  Expr turns_;
  Expr steps_;
  int ahead_ = 0;  // How many turns before its use a tile is copied.
  int early_slots_ = 0;
  Expr turn_;
  bool must_prefetch_ = false;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_UNITS_PTX_UNIT_H_
