#ifndef INFERD_ENGINE_KERNELS_UNITS_PORTABLE_UNIT_H_
#define INFERD_ENGINE_KERNELS_UNITS_PORTABLE_UNIT_H_

#include <string>
#include <vector>

#include "engine/kernels/units/units.h"

namespace inferd {

// The pipeline of the units that need nothing but the dialect to fill their tiles: each tile passes
// through registers, where with two stages the next one waits while this one is multiplied.
class PortableUnit : public Unit {
 public:
  PortableUnit(Emitter* emitter, const Options& options);

  int AddTile(const Tile& tile) final;
  void Start(const Expr& begin, const Expr& end, const Expr& steps) final;
  void Loop(KernelWriter::LoopBody body) final;
  void Multiply(int left, int right, Fragment& sums) final;
  void Multiply(const Fragment& left, int right, Fragment& sums) final;

 protected:
  // An array of u32x4. An odd pitch puts the chunks of a column in different banks.
  struct Memory {
    std::string array;
    int pitch = 0;
    int columns = 0;
  };

  virtual Expr LineInSlot(const Tile& /*tile*/, const Expr& slot) const { return slot; }
  virtual void MultiplyTiles(const Memory& left, const Memory& right, bool transposed,
                             Fragment& sums) = 0;

  // The number of columns in the products that have this right tile.
  int ProductColumns(int right) const;

  // Declares zeros for the rows and runs of the fragment, whose runs are one chunk long.
  void DeclareValues(Fragment& fragment, DType type);

  std::string ChunkAt(const Memory& memory, const Expr& line, const Expr& position);

  Emitter& emitter() const { return emitter_; }
  KernelWriter& code() const { return emitter_.code(); }
  const Options& options() const { return options_; }
  DType type() const { return type_; }
  int width() const { return kVectorBytes / SizeOf(type_); }

 private:
  struct Staged {
    TileChunks chunks;
    Memory memory;
    std::vector<std::string> registers;
  };

  Memory NewMemory(int lines, int columns);
  void Fetch(bool moving, const Expr& step);
  bool FetchesAhead() const { return options_.tiling.stages > 1 && steps_ != 1; }
  void FetchIfAny(const Expr& step);
  void Deposit(bool moving);

  Emitter& emitter_;
  const Options options_;
  const DType type_;
  std::vector<Staged> tiles_;
  Expr begin_;
  Expr end_;
  Expr steps_;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_UNITS_PORTABLE_UNIT_H_
