// Operators that cut, join and pad.

#include "engine/onnx/ops/slicing.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"

namespace inferd::importer {
namespace {

// Exporters write "to the end" as the largest int32 or int64, or as some power of ten.
constexpr int64_t kBeyondAnySize = 1'000'000'000;
constexpr int64_t kMaxStep = int64_t{1} << 41;

// A guard keeps later expressions simple, and sizes rarely cross it. What comes from a request's
// data may cross it at any time, and so gets an expression.
Expr Smaller(Call& c, const Expr& a, const Expr& b) {
  if (c.read().DependsOnData(a - b)) return Min(a, b);
  if (IsNonNegative(a - b)) return b;
  return c.sizes().Less(b, a) ? b : a;
}

Expr Larger(Call& c, const Expr& a, const Expr& b) { return -Smaller(c, -a, -b); }

// A position in [low, high] on an axis of `size`, as Slice reads one.
Expr SliceBound(Call& c, Expr position, const Expr& size, const Expr& low, const Expr& high) {
  const int64_t example = c.sizes().Example(position);
  const int64_t far = std::max(kBeyondAnySize, c.sizes().Example(size) + 1);
  if (example >= far || example <= -far) {
    c.sizes().Pin(position);
    if (example < std::numeric_limits<int32_t>::max() && example > 0) c.sizes().Less(size, example);
    return example > 0 ? high : Min(low, high);
  }
  if (c.sizes().Less(position, 0)) position = Larger(c, position + size, low);
  return Smaller(c, position, high);
}

// The axes that a node lists, or else the first `count`.
Axes AxesOrFirst(Call& c, int input, size_t count, int rank) {
  std::vector<int64_t> axes = c.IntList("axes", input);
  if (!c.optional(input) && !c.Has("axes")) {
    while (axes.size() < count) axes.push_back(std::ssize(axes));
  }
  return c.CheckAxes(axes, rank);
}

Outputs Slice(Call& c) {
  Array x = c.input(0);
  const std::vector<Expr> starts = c.SizeList("starts", 1);
  const std::vector<Expr> ends = c.SizeList("ends", 2);
  const std::vector<int64_t> steps =
      c.optional(4) ? c.read().Ints(c.input(4)) : std::vector<int64_t>(starts.size(), 1);
  const Axes axes = AxesOrFirst(c, 3, starts.size(), x.rank());
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    return c.Fail("starts, ends, axes and steps differ in length");
  }
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t step = std::clamp(steps[i], -kMaxStep, kMaxStep);
    if (step == 0) return c.Fail("a step cannot be 0");
    const Expr size = x.dim(axes[i]);
    const Expr high = step > 0 ? size : size - 1;
    const Expr start = SliceBound(c, starts[i], size, 0, high);
    // onnxruntime reads the largest integers as "to the end" in either direction.
    const bool to_start = step < 0 && (ends[i] == INT64_MAX || ends[i] == INT32_MAX);
    const Expr end = to_start ? -1 : SliceBound(c, ends[i], size, step > 0 ? 0 : -1, high);
    const Expr distance = Larger(c, step > 0 ? end - start : start - end, 0);
    x = x.Slice(axes[i], start, CeilDiv(distance, std::abs(step)), step);
  }
  return x;
}

Outputs Split(Call& c) {
  const Array x = c.input(0);
  const std::optional<int> axis = x.Axis(c.Int("axis", 0));
  if (!axis) return x;
  const int count = c.output_count();
  std::vector<Expr> lengths = c.SizeList("split", 1);
  if (lengths.empty()) {
    lengths.assign(count, CeilDiv(x.dim(*axis), count));
    if (c.opset() >= 18) lengths.back() = x.dim(*axis) - lengths.back() * (count - 1);
  }
  if (std::ssize(lengths) != count) return c.Fail("needs a length for each of its outputs");
  return SplitInto(x, *axis, lengths);
}

Outputs Concatenate(Call& c) {
  std::vector<Array> parts = c.inputs();
  const std::optional<int> axis = std::ranges::max(parts, {}, &Array::rank).Axis(c.Int("axis", 1));
  if (!axis) return parts[0];
  // As in PyTorch and onnxruntime, a tensor of shape [0] joins anything.
  const auto is_nothing = [](const Array& part) { return part.shape() == Shape{0}; };
  if (!std::ranges::all_of(parts, is_nothing)) std::erase_if(parts, is_nothing);
  return Concat(parts, *axis);
}

// Where position `at`, which may lie outside an axis of `size`, takes its value from.
Expr PaddedSource(Call& c, std::string_view mode, const Expr& at, const Expr& size,
                  const Expr& pad) {
  const Expr last = size - 1;
  if (mode == "edge") return Min(Max(at, 0), last);
  if (mode == "wrap") return Mod(at, size);
  const Expr folded = c.sizes().Less(last, pad) ? Mod(at, Max(2 * last, 1)) : Max(at, -at);
  return Min(folded, 2 * last - folded);
}

Outputs Pad(Call& c) {
  Array x = c.input(0);
  const std::string_view mode = c.Choice("mode", {"constant", "reflect", "edge", "wrap"});
  const std::vector<Expr> pads = c.SizeList("pads", 1);
  const Axes axes = AxesOrFirst(c, 3, x.rank(), x.rank());
  if (pads.size() != 2 * axes.size())
    return c.Fail("needs two pads for each axis of ", x.ToString());
  const Array given = c.optional(2);
  const Array fill = given && given.size() != 0 ? given.Reshape({}) : x.Scalar(c.Float("value", 0));

  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = axes[i];
    const Expr& before = pads[i];
    const Expr& after = pads[i + axes.size()];
    if (before == 0 && after == 0) continue;
    const Expr size = x.dim(axis) + before + after;
    if (c.sizes().Less(size, 0)) return c.Fail("removes more than all of ", x.ToString());
    if (mode == "constant") {
      x = x.Pad(axis, before, size, fill);
      continue;
    }
    // A negative pad crops, and does so first.
    const Expr cut = Larger(c, -before, 0);
    const Expr kept = x.dim(axis) - cut - Larger(c, -after, 0);
    if (c.sizes().Less(kept, 1)) return c.Fail("has nothing to pad ", x.ToString(), " with");
    const Shape shape = x.ShapeWith(axis, size);
    Index index = Coords(shape);
    index[axis] = cut + PaddedSource(c, mode, index[axis] - before - cut, kept, Max(before, after));
    x = x.View(shape, index);
  }
  return x;
}

Outputs CenterCropPad(Call& c) {
  Array x = c.input(0);
  const std::vector<Expr> sizes = c.read().Sizes(c.input(1));
  const Axes axes = AxesOrFirst(c, 2, x.rank(), x.rank());
  if (sizes.size() != axes.size()) return c.Fail("needs a size for each axis");
  for (size_t i = 0; i < axes.size(); ++i) {
    if (c.sizes().Less(sizes[i], 0)) return c.Fail("cannot give a negative size");
    const Expr growth = sizes[i] - x.dim(axes[i]);
    x = x.Pad(axes[i], FloorDiv(Max(growth, 0), 2) - FloorDiv(Max(-growth, 0), 2), sizes[i]);
  }
  return x;
}

Outputs Trilu(Call& c) {
  const Array x = c.input(0);
  if (x.rank() < 2) return c.Fail("needs a matrix, not ", x.ToString());
  const Index at = Coords(x.dims(-2));
  const Array diagonal = Iota(c.builder(), x.dims(-2), at[1] - at[0]);
  const Array k = c.optional(1) ? c.input(1).Reshape({}) : diagonal.Scalar(0);
  return Where(c.Flag("upper", true) ? diagonal >= k : diagonal <= k, x, 0);
}

constexpr Operator kOperators[] = {
    {"CenterCropPad", CenterCropPad},
    {"Concat", Concatenate},
    {"Pad", Pad},
    {"Slice", Slice},
    {"Split", Split},
    {"Trilu", Trilu},
    {"com.microsoft.Trilu", Trilu},
};

}  // namespace

std::vector<Array> SplitInto(const Array& x, int axis, std::span<const Expr> lengths) {
  Sizes& sizes = x.builder().sizes();
  Expr total = 0;
  for (const Expr& length : lengths) {
    if (sizes.Less(length, 0)) return {x.Fail("cannot split off a negative length")};
    total = total + length;
  }
  if (!sizes.Equal(total, x.dim(axis))) {
    return {x.Fail(absl::StrCat("pieces of ", sizes.Example(total), " in all do not make up axis ",
                                axis, " of ", x.ToString()))};
  }
  std::vector<Array> pieces;
  Expr start = 0;
  for (const Expr& length : lengths) {
    pieces.push_back(x.Slice(axis, start, length));
    start = start + length;
  }
  return pieces;
}

Family SlicingOperators() { return {"Slicing and joining", kOperators}; }

}  // namespace inferd::importer
