// Each thread computes a few vectors of the output.

#include <algorithm>
#include <optional>
#include <vector>

#include "engine/kernels/emitter.h"
#include "engine/kernels/generators.h"
#include "engine/kernels/step_queries.h"

namespace inferd {
namespace {

// The axis along which a transposing step reads neighbours, if it is long enough to matter.
std::optional<int> TransposedAxis(const Step& step, Symbols symbols) {
  const std::vector<int64_t> strides = ReadStrides(step, step.anchor, symbols);
  const auto axis = std::ranges::find(strides, 1);
  if (axis == strides.end() || strides.back() < 16) return std::nullopt;
  const Shape& shape = step.anchor->shape;
  const int index = static_cast<int>(axis - strides.begin());
  const bool is_long =
      std::min(shape[index].Evaluate(symbols), shape.back().Evaluate(symbols)) >= 16;
  return is_long ? std::optional(index) : std::nullopt;
}

// A workgroup takes a patch that is long both where it reads and where it writes, and each run of
// 32 threads a part of it that wastes no 32-byte sector of either.
Launch GenerateTranspose(const Step& step, const Tiling& tiling, const Target& target) {
  const int width = tiling.columns;
  const int axis = tiling.depth - 1;
  Shape vectors = step.anchor->shape;
  vectors.back() = FloorDiv(vectors.back(), width);
  const int across = 32 / width;  // Vectors in a patch's line.
  const int down = tiling.threads / across;
  Shape patches = vectors;
  patches.back() = CeilDiv(vectors.back(), across);
  patches[axis] = CeilDiv(vectors[axis], down * tiling.rows);

  Emitter emitter(step, target.device, tiling, Product(patches));
  KernelWriter& code = emitter.code();
  std::vector<Expr> coords = Unflatten(emitter.group(), patches);
  for (size_t i = 0; i < coords.size(); ++i) coords[i] = code.Name(coords[i], patches[i]);
  const int run = std::max(8 / width, 2);
  const std::vector<Expr> place = Unflatten(code.thread(), {{across / run, down, run}});
  const Expr column = coords.back() * across + place[0] * run + place[2];
  const Expr first_line = coords[axis] * down * tiling.rows + place[1];
  coords.back() = code.Clamp(column, vectors.back()) * width;
  for (int i = 0; i < tiling.rows; ++i) {
    const Expr line = first_line + i * down;
    coords[axis] = code.Clamp(line, vectors[axis]);
    emitter.StoreOutputs(emitter.AllOutputs(), Flatten(coords, step.anchor->shape), width,
                         code.Test({{vectors.back() - 1 - column, vectors[axis] - 1 - line}}));
  }
  return emitter.Finish("transpose");
}

}  // namespace

std::vector<Tiling> ProposeElementwise(const Step& step, const Target& target, Symbols symbols) {
  const Value node = step.anchor;
  const int width = PowerOfTwoDividing(node->size(), PreferredWidth(step));
  const int threads = std::min(256, target.device.max_threads);
  const int64_t vectors = node->size().Evaluate(symbols) / width;
  const bool fills_device = vectors > int64_t{8192} * target.device.compute_units;

  if (const std::optional<int> axis = TransposedAxis(step, symbols)) {
    const int line_width = PowerOfTwoDividing(node->shape.back(), width);
    const int rows = std::max(1024 / (threads * line_width), 1);
    return {{.rows = rows, .columns = line_width, .depth = *axis + 1, .threads = threads}};
  }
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
  if (tiling.depth > 0) return GenerateTranspose(step, tiling, target);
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
