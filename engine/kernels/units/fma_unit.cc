// Register-tiled multiply-adds: any device, any element type.

#include <algorithm>
#include <memory>
#include <ranges>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "engine/kernels/units/portable_unit.h"

namespace inferd {
namespace {

class FmaUnit : public PortableUnit {
 public:
  FmaUnit(Emitter* emitter, const Options& options)
      : PortableUnit(emitter, options),
        across_(FmaThreadsPerRow(options.tiling)),
        x_(code().Name(Mod(code().thread(), across_), across_)),
        y_(code().Name(FloorDiv(code().thread(), across_), code().threads() / across_)) {}

  Fragment Zeros(int right) override {
    Fragment sums{.threads_per_row = across_};
    const int down = code().threads() / across_;
    for (int row = 0; row < options().tiling.rows; row += down) sums.rows.push_back(y_ + row);
    for (int column = 0; column < ProductColumns(right); column += across_ * width()) {
      sums.runs.push_back(x_ * width() + column);
    }
    DeclareValues(sums, type());
    return sums;
  }

  void Settle(Fragment& /*sums*/) override {}

 private:
  // Neighbouring threads read neighbouring slots, and yet each gets a run of columns.
  Expr LineInSlot(const Tile& tile, const Expr& slot) const override {
    if (tile.role != Tile::kRight) return slot;
    const int block = across_ * width();
    return block * FloorDiv(slot, block) + width() * Mod(slot, across_) +
           Mod(FloorDiv(slot, across_), width());
  }

  Lanes Read(const Memory& memory, const Expr& line, const Expr& position) {
    const std::string chunk = code().Var("u32x4", ChunkAt(memory, line, position));
    return emitter().memory().Unpack(type(), MemoryAccess::Split(chunk));
  }

  void Accumulate(const std::string& sum, const std::string& a, const std::string& b) {
    code().Line("%s = %s;", sum,
                IsFloat(type()) ? absl::StrFormat("fma(%s, %s, %s)", a, b, sum)
                                : absl::StrFormat("%s + %s * %s", sum, a, b));
  }

  // Rounding errors grow with the length of a running sum, so each tile gets its own if registers
  // allow.
  void MultiplyTiles(const Memory& left, const Memory& right, bool transposed,
                     Fragment& sums) override {
    constexpr size_t kMostSums = 32;
    const Lanes totals = sums.AllValues();
    if (type() != DType::kF32 || totals.size() > kMostSums) {
      return AddProduct(left, right, transposed, sums);
    }
    Fragment part{.rows = sums.rows, .runs = sums.runs};
    DeclareValues(part, type());
    AddProduct(left, right, transposed, part);
    for (const auto& [total, more] : std::views::zip(totals, part.AllValues())) {
      code().Line("%s += %s;", total, more);
    }
  }

  void AddProduct(const Memory& left, const Memory& right, bool transposed, Fragment& sums) {
    const auto multiply_chunks = [&](const Expr& k) {
      std::vector<Lanes> lefts;
      for (const Expr& row : sums.rows) lefts.push_back(Read(left, row, k));
      for (int run = 0; run < std::ssize(sums.runs); ++run) {
        for (int i = 0; i < width(); ++i) {
          // A chunk is one term of several columns if transposed, else several terms of one.
          const Lanes rights = transposed ? Read(right, k * width() + i, x_ + run * across_)
                                          : Read(right, x_ + (run * width() + i) * across_, k);
          for (int j = 0; j < width(); ++j) {
            for (size_t row = 0; row < lefts.size(); ++row) {
              Accumulate(sums.values[row][run * width() + (transposed ? j : i)],
                         lefts[row][transposed ? i : j], rights[j]);
            }
          }
        }
      }
    };
    code().For(left.columns / width(), multiply_chunks,
               emitter().device().is_cpu ? "NO_UNROLL" : "UNROLL");
  }

  const int across_;
  const Expr x_;
  const Expr y_;
};

}  // namespace

int FmaThreadsPerRow(const Tiling& tiling) {
  const int per_thread = tiling.rows * tiling.columns / tiling.threads;
  return std::min(tiling.columns / (per_thread >= 64 ? 8 : 4), tiling.threads);
}

std::unique_ptr<Unit> NewFmaUnit(Emitter* emitter, const Unit::Options& options) {
  return std::make_unique<FmaUnit>(emitter, options);
}

}  // namespace inferd
