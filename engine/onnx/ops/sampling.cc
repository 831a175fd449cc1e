// Operators that read an image at coordinates that are data.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"
#include "engine/onnx/ops/einsum.h"
#include "engine/onnx/ops/interpolate.h"
#include "engine/onnx/ops/window.h"

namespace inferd::importer {
namespace {

constexpr int64_t kMaxSamplesPerBin = 1024;  // Along each axis.

// An index with the given coordinates, and then `open` that taps will give.
PartialIndex Opening(const Index& known, int open) {
  PartialIndex index = Known(known);
  index.resize(index.size() + open);
  return index;
}

// Folds `at` into the image by reflecting it at the outer pixels' centres, or at their edges.
Array Reflect(const Array& at, const Expr& size, bool about_centres) {
  const double margin = about_centres ? 0 : 0.5;
  const Expr period = Max(2 * (about_centres ? size - 1 : size), 1);
  const Array folded = Apply(Fn::kRem, Abs(at + margin), period);
  return Min(folded, -folded + period) - margin;
}

Outputs GridSample(Call& c) {
  const Array x = c.input(0);
  const Array grid = c.input(1).Cast(x.Wide().dtype());
  const int rank = x.rank() - 2;
  if (rank < 1 || grid.rank() != x.rank() || !c.sizes().Equal(grid.dim(-1), rank) ||
      !c.sizes().Equal(grid.dim(0), x.dim(0))) {
    return c.Fail("cannot sample ", x.ToString(), " with the grid ", grid.ToString());
  }
  const std::string_view mode =
      c.Choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  const std::string_view padding = c.Choice("padding_mode", {"zeros", "border", "reflection"});
  const bool corners = c.Flag("align_corners");

  std::vector<Taps> axes;
  for (int i = 0; i < rank; ++i) {
    const Expr size = x.dim(2 + i);
    const Array unit = grid.At(-1, rank - 1 - i).Unsqueeze(1) + 1;
    const Array at = corners ? unit * 0.5 * (size - 1) : (unit * size - 1) * 0.5;
    Taps taps = mode == "nearest"         ? Taps{{Apply(Fn::kRound, at)}}
                : mode.ends_with("cubic") ? CubicTaps(at, -0.75)
                                          : LinearTaps(at);
    for (Tap& tap : taps) {
      if (padding == "reflection") tap.position = Reflect(tap.position, size, corners);
    }
    axes.push_back(padding == "zeros" ? ZeroOutside(taps, size) : RepeatEdges(taps, size));
  }
  const Shape shape = Join({x.dims(0, 2), grid.dims(1, -1)});
  return Interpolate(x, shape, Opening(Part(Coords(shape), 0, 2), rank), axes).Cast(x.dtype());
}

Outputs AffineGrid(Call& c) {
  const Shape size = c.read().Sizes(c.input(1));
  const int rank = static_cast<int>(size.size()) - 2;
  if (rank != 2 && rank != 3) return c.Fail("the size must have four or five values");
  const Array theta =
      c.input(0).Wide().Reshape(Join({{c.input(0).dim(0)}, Shape(rank, 1), {rank, rank + 1}}));
  Array grid = theta.At(-1, rank);
  for (int i = 0; i < rank; ++i) {
    const Expr& length = size[rank + 1 - i];
    const Array steps = Arange(c.builder(), length, theta.dtype()) * 2;
    const Array unit =
        (c.Flag("align_corners") ? steps / Max(length - 1, 1) : (steps + 1) / length) - 1;
    grid = grid + theta.At(-1, i) * unit.Trailing(i + 1);
  }
  return grid.Cast(c.input(0).dtype());
}

// Samples into [regions, channels, rows, columns, samples down, samples across], and folds the last
// two. If regions choose how many samples they take, all take the most, and ignore the extra ones.
Outputs RoiAlign(Call& c) {
  const Array x = c.input(0);
  if (x.rank() != 4) return c.Fail("needs four axes, not ", x.ToString());
  const Expr regions = c.input(1).dim(0);
  const std::string_view transform =
      c.Choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"});
  const bool half_pixel = c.opset() >= 16 && transform == "half_pixel";
  const bool average = c.Choice("mode", {"avg", "max"}) == "avg";
  const int64_t ratio = c.Int("sampling_ratio", 0);
  const Array boxes =
      c.input(1).Wide().Reshape({regions, 1, 1, 1, 1, 1, 4}) * c.Float("spatial_scale", 1) -
      (half_pixel ? 0.5 : 0.0);

  Shape shape = {regions, x.dim(1), c.Positive("output_height", 1), c.Positive("output_width", 1)};
  std::vector<Taps> axes = {{{c.input(2).Reshape({regions}).Trailing(5)}}};
  Array count = boxes.Scalar(1);
  Array wanted = Equal(count, 1);
  for (int i = 0; i < 2; ++i) {
    const Array start = boxes.At(-1, 1 - i);
    const Array length = boxes.At(-1, 3 - i) - start;
    const Array bin = (half_pixel ? length : Max(length, 1)) / shape[2 + i];
    const Array samples =
        ratio > 0 ? bin.Scalar(static_cast<double>(ratio)) : Max(Apply(Fn::kCeil, bin), 0);
    const Expr most =
        ratio > 0 ? ratio
                  : c.read().Count(Max(samples.Cast(DType::kI32).Reduce(Fn::kMax, {0}), 0), 2);
    if (c.sizes().Less(kMaxSamplesPerBin, most))
      return c.Fail("a bin needs over ", kMaxSamplesPerBin, " samples a side");
    shape.push_back(most);

    const Array sample = Arange(c.builder(), most, bin.dtype()).Trailing(1 - i);
    const Array at = start + Arange(c.builder(), shape[2 + i], bin.dtype()).Trailing(3 - i) * bin +
                     (sample + 0.5) * bin / Max(samples, 1);
    const Expr size = x.dim(2 + i);
    Taps& taps = axes.emplace_back(RepeatEdges(LinearTaps(Clamp(at, 0, size - 1)), size));
    for (Tap& tap : taps) tap.weight = Where((at >= -1) & (at <= size), tap.weight, 0);
    count = count * samples;
    wanted = wanted & (sample < samples);
  }
  const Fn fold = average ? Fn::kAdd : Fn::kMax;
  const Array values = Interpolate(x, shape, {{}, Coords(shape)[1], {}, {}}, axes, fold);
  const Array folded = Where(wanted, values, average ? values.Scalar(0) : values.Lowest())
                           .Reduce(fold, {4, 5}, true);
  return Where(count > 0, average ? folded / count : folded, 0)
      .Reshape(Part(shape, 0, 4))
      .Cast(x.dtype());
}

Outputs MaxRoiPool(Call& c) {
  const Array rois = c.input(1).Wide();
  const std::vector<int64_t> bins = c.Ints("pooled_shape");
  if (c.input(0).rank() != 4 || rois.rank() != 2 || !c.sizes().Equal(rois.dim(1), 5) ||
      bins.size() != 2 || bins[0] < 1 || bins[1] < 1) {
    return c.Fail("needs images, regions of five values, and two pooled sizes");
  }
  const auto corner = [&](int i) {
    const Array scaled = rois.At(1, i).Trailing(4) * c.Float("spatial_scale", 1);
    return Floor(Abs(scaled) + 0.5) * Apply(Fn::kSign, scaled);
  };
  // Each pass pools the last axis, and moves the bins to the front of the two.
  Array y = c.input(0).Take(0, rois.At(1, 0).Cast(DType::kI64));
  for (int i = 0; i < 2; ++i) {
    const int64_t count = bins[1 - i];
    const Array start = corner(1 + i);
    const Array length = Max(corner(3 + i) - start + 1, 1) / count;
    const Array bin = Arange(c.builder(), count, rois.dtype()).Trailing(2);
    const Array offset = y.Positions(-1, rois.dtype()) - start;
    const Array inside =
        (offset >= Floor(bin * length)) & (offset < Apply(Fn::kCeil, (bin + 1) * length));
    y = Where(inside, y.Unsqueeze(2), y.Lowest()).Reduce(Fn::kMax, {-1});
  }
  return Where(y > y.Lowest(), y, 0);
}

Outputs DeformConv(Call& c) {
  const Array x = c.input(0);
  const Array w = c.input(1);
  const std::optional<Window> window = Window::OverImage(c, x.dims(2), w.dims(2));
  if (!window) return x;
  const int rank = window->rank();
  const Expr groups = c.Positive("group", 1);
  const Expr offset_groups = c.Positive("offset_group", 1);
  const Expr depth = FloorDiv(x.dim(1), offset_groups);

  // Samples are [N, offset group, channel, kernel..., places...].
  const Shape taps = Join({window->kernel(), window->places()});
  const Shape shape = Join({{x.dim(0), offset_groups, depth}, taps});
  const Shape outer = {x.dim(0), offset_groups, 1};
  const Array offsets =
      c.input(2).Wide().Reshape(Join({outer, window->kernel(), {rank}, window->places()}));
  const Index tap = Coords(taps);
  std::vector<Taps> axes;
  for (int i = 0; i < rank; ++i) {
    const Array regular =
        Iota(c.builder(), taps, window->axes[i].Source(tap[rank + i], tap[i]), offsets.dtype());
    axes.push_back(ZeroOutside(LinearTaps(regular + offsets.At(3 + rank, i)), x.dim(2 + i)));
  }
  const Index at = Coords(shape);
  Array samples =
      Interpolate(x, shape, Opening({at[0], at[1] * depth + at[2]}, rank), axes).Cast(x.dtype());
  if (c.optional(4)) samples = samples * c.input(4).Reshape(Join({outer, taps}));

  const Expr inner = Product(w.dims(1));
  const Array y = Einsum("ngkp,gok->ngop",
                         {{samples.Reshape({x.dim(0), groups, inner, Product(window->places())}),
                           w.Reshape({groups, FloorDiv(w.dim(0), groups), inner})}})
                      .Reshape(Join({{x.dim(0), w.dim(0)}, window->places()}));
  return c.optional(3) ? y + c.input(3).Trailing(rank) : y;
}

constexpr Operator kOperators[] = {
    {"AffineGrid", AffineGrid},
    {"DeformConv", DeformConv},
    {"GridSample", GridSample},
    {"MaxRoiPool", MaxRoiPool},
    {"RoiAlign", RoiAlign, "At most 1,024 samples along each side of a bin."},
    {"com.microsoft.GridSample", GridSample},
};

}  // namespace

Family SamplingOperators() { return {"Sampling", kOperators}; }

}  // namespace inferd::importer
