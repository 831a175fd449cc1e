#ifndef INFERD_ENGINE_KERNELS_UNITS_REGROUPING_H_
#define INFERD_ENGINE_KERNELS_UNITS_REGROUPING_H_

#include <vector>

#include "engine/kernels/units/ptx.h"
#include "engine/kernels/units/unit.h"

namespace inferd {

// The matrix instructions spread a warp's sums over eight rows, so that one store touches eight
// cache lines and fills none, and memory takes nearly as long for a part of a line as for all. So
// threads trade sums, until each has a whole vector and maybe eight neighbours have a whole line.
class Regrouping {
 public:
  // Plans for `sums`, in the instructions' layout, to be stored in vectors of `run` elements.
  Regrouping(KernelWriter* code, const Fragment& sums, int run, bool whole_lines);

  const Fragment& result() const { return result_; }

  // Gives result() its values.
  void Trade(Ptx& ptx, const Fragment& sums) const;

 private:
  // Of each two neighbouring runs, the thread with `bit` clear takes the first from itself and from
  // the thread with it set, which takes the second from both.
  std::vector<Lanes> TradeAcross(Ptx& ptx, const std::vector<Lanes>& rows, int run, int bit) const;

  KernelWriter& code_;
  std::vector<int> bits_;  // Of the thread's number, in the order of the trades.
  Fragment result_;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_UNITS_REGROUPING_H_
