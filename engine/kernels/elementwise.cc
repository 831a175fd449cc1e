// Each thread computes a few vectors of the output.

#include <algorithm>

#include "engine/kernels/emitter.h"
#include "engine/kernels/generators.h"

namespace inferd {

std::vector<Tiling> ProposeElementwise(const Step& step, const Target& target, Symbols symbols) {
  const Value node = step.anchor;
  const int width = PowerOfTwoDividing(node->size(), PreferredWidth(step));
  const int threads = std::min(256, target.device.max_threads);
  const int64_t vectors = node->size().Evaluate(symbols) / width;
  const bool fills_device = vectors > int64_t{8192} * target.device.compute_units;

  if (target.chained) {
    // A chain runs few threads at once, so each has more in flight.
    const int64_t rows = vectors / ResidentThreads(target) + 1;
    return {{.rows = static_cast<int>(std::min<int64_t>(rows, 4)),
             .columns = width,
             .threads = threads}};
  }

  // Narrow vectors need several in flight to reach the memory's bandwidth.
  const int rows = fills_device && !target.device.is_cpu ? std::max(4 / width, 1) : 1;
  std::vector<Tiling> tilings = {{.rows = rows, .columns = width, .threads = threads}};
  if (fills_device) tilings.push_back({.rows = 2 * rows, .columns = width, .threads = threads});
  return tilings;
}

Launch GenerateElementwise(const Step& step, const Tiling& tiling, const Target& target) {
  const int width = tiling.columns;
  const Expr vectors = FloorDiv(step.anchor->size(), width);
  const int per_group = tiling.threads * tiling.rows;
  Emitter emitter(step, target.device, tiling, CeilDiv(vectors, per_group));
  KernelWriter& code = emitter.code();
  for (int i = 0; i < tiling.rows; ++i) {
    const Expr vector = emitter.group() * per_group + i * tiling.threads + code.thread();
    emitter.StoreOutputs(emitter.AllOutputs(), code.Clamp(vector, vectors) * width, width,
                         code.Test({{vectors - 1 - vector}}));
  }
  return emitter.Finish("elementwise");
}

}  // namespace inferd
