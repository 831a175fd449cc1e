// Resize and Upsample. Coordinates are computed in fp32 and in onnxruntime's order, since at a tie
// the last bit decides which pixel is nearest.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"
#include "engine/onnx/ops/interpolate.h"

namespace inferd::importer {
namespace {

constexpr int64_t kMaxScaleDenominator = 1024;
constexpr double kMaxScale = 1 << 24;

struct ResizedAxis {
  int axis = 0;
  Expr from;
  Expr to;
  std::optional<double> scale;  // If unset, to / from.
  Array start;                  // Of the region to crop, as fractions of the axis.
  Array end;
};

// floor(size * scale) as fp32 has it: 10 * 0.7f is 7, though 0.7f is less than 0.7.
Expr ScaledSize(Call& c, const Expr& size, double scale) {
  for (int64_t q = 1; q <= kMaxScaleDenominator && !size.AsConstant(); ++q) {
    const double p = std::round(scale * static_cast<double>(q));
    if (static_cast<float>(p / static_cast<double>(q)) == static_cast<float>(scale)) {
      return FloorDiv(size * static_cast<int64_t>(p), q);
    }
  }
  const float scaled = static_cast<float>(scale) * static_cast<float>(c.sizes().Pin(size));
  return static_cast<int64_t>(std::min(scaled, 0x1p60F));
}

class Resizer {
 public:
  explicit Resizer(Call& c)
      : c_(c),
        legacy_(c.opset() < 11 || c.node().op == "Upsample"),
        mode_(c.Choice("mode", {"nearest", "linear", "bilinear", "cubic"})),
        transform_(legacy_ ? "asymmetric"
                           : c.Choice("coordinate_transformation_mode",
                                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                       "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                       "tf_crop_and_resize"})),
        rounding_(legacy_ ? "floor"
                          : c.Choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil",
                                                      "floor", "ceil"})) {}

  Array Run() {
    const Array x = c_.input(0);
    const std::vector<ResizedAxis> axes = ReadAxes(x);
    if (c_.failed() || axes.empty()) return x;
    Shape shape = x.shape();
    for (const ResizedAxis& axis : axes) shape[axis.axis] = axis.to;

    Array y = x;
    if (mode_ == "cubic" || (mode_ != "nearest" && c_.Flag("antialias"))) {
      for (const ResizedAxis& axis : axes) y = Filter(y, axis);
    } else {
      y = Sample(x, shape, axes);
    }
    if (IsFloat(y.dtype()) && !IsFloat(x.dtype())) y = Apply(Fn::kRound, y);
    y = y.Cast(x.dtype());
    for (const ResizedAxis& axis : axes) {
      if (!axis.start) continue;
      const Array at = Source(axis).Trailing(x.rank() - 1 - axis.axis);
      y = Where((at >= 0) & (at <= axis.from - 1), y, c_.Float("extrapolation_value", 0));
    }
    return y;
  }

 private:
  // The axes that change, in order.
  std::vector<ResizedAxis> ReadAxes(const Array& x) {
    const Axes listed =
        c_.Has("axes") ? c_.CheckAxes(c_.Ints("axes"), x.rank()) : AxisRange(0, x.rank());
    const auto count = std::ssize(listed);
    std::vector<ResizedAxis> axes;
    for (const int axis : listed) axes.push_back({.axis = axis, .from = x.dim(axis)});
    if (c_.optional(3) && c_.input(3).size() != 0) {
      ReadSizes(axes);
    } else {
      ReadScales(axes);
    }
    if (transform_ == "tf_crop_and_resize") {
      const Array roi = c_.input(1).Cast(DType::kF32).Reshape({2 * count});
      for (int i = 0; i < count; ++i) {
        axes[i].start = roi.At(0, i);
        axes[i].end = roi.At(0, count + i);
      }
    }
    // The batch and the channels seldom change, and a guard on that saves gathering along them.
    std::erase_if(axes, [&](const ResizedAxis& axis) {
      if (axis.start || axis.scale.value_or(1) != 1) return false;
      return axis.axis < 2 && x.rank() > 2 ? c_.sizes().Equal(axis.from, axis.to)
                                           : axis.from == axis.to;
    });
    std::ranges::sort(axes, {}, &ResizedAxis::axis);
    return axes;
  }

  void ReadScales(std::vector<ResizedAxis>& axes) {
    const std::vector<double> scales =
        c_.Has("scales") ? c_.Floats("scales") : c_.read().Numbers(c_.input(legacy_ ? 1 : 2));
    if (scales.size() != axes.size() ||
        !std::ranges::all_of(scales, [](double scale) { return scale > 0 && scale < kMaxScale; })) {
      c_.Fail("needs a positive scale for each of ", axes.size(), " axes");
      return;
    }
    for (size_t i = 0; i < axes.size(); ++i) {
      axes[i].scale = scales[i];
      axes[i].to = ScaledSize(c_, axes[i].from, scales[i]);
      if (transform_ == "align_corners" && c_.opset() >= 19 &&
          !c_.sizes().Equal(ScaledSize(c_, axes[i].from * kMaxScaleDenominator, scales[i]),
                            axes[i].to * kMaxScaleDenominator)) {
        c_.Fail(
            "with align_corners, ONNX and onnxruntime disagree on a scale that gives a "
            "fractional size; export the model with sizes instead");
      }
    }
  }

  void ReadSizes(std::vector<ResizedAxis>& axes) {
    const std::vector<Expr> sizes = c_.read().Sizes(c_.input(3));
    if (sizes.size() != axes.size() ||
        std::ranges::any_of(sizes, [&](const Expr& size) { return c_.sizes().Less(size, 0); })) {
      c_.Fail("needs a size for each of ", axes.size(), " axes");
      return;
    }
    for (size_t i = 0; i < axes.size(); ++i) axes[i].to = sizes[i];
    const std::string_view policy =
        c_.Choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (policy == "stretch" || axes.empty()) return;
    const auto pinned = [&](const Expr& size) { return static_cast<float>(c_.sizes().Pin(size)); };
    std::vector<float> scales;
    for (const ResizedAxis& axis : axes)
      scales.push_back(pinned(axis.to) / std::max(pinned(axis.from), 1.0F));
    const float scale =
        policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales);
    for (ResizedAxis& axis : axes) {
      axis.scale = scale;
      axis.to = std::llround(scale * pinned(axis.from));
    }
  }

  Array Real(const Expr& size) const { return Iota(c_.builder(), {}, size, DType::kF32); }

  Array Scale(const ResizedAxis& axis) const {
    return axis.scale ? Real(0).Scalar(*axis.scale) : Real(axis.to) / axis.from;
  }

  // For each output position, its coordinate in the input.
  Array Source(const ResizedAxis& axis) const {
    const Array x = Arange(c_.builder(), axis.to, DType::kF32);
    const Array scale = Scale(axis);
    const Array several = Real(axis.to) > 1;
    const Expr last = axis.from - 1;
    const Expr steps = Max(axis.to - 1, 1);
    if (transform_ == "asymmetric") return x / scale;
    if (transform_ == "align_corners") return x * last / steps;
    if (transform_ == "tf_half_pixel_for_nn") return (x + 0.5) / scale;
    if (axis.start) {
      return Where(several, axis.start * last + x * (axis.end - axis.start) * last / steps,
                   (axis.start + axis.end) * 0.5 * last);
    }
    const Array centred = (x + 0.5) / scale - 0.5;
    if (transform_ == "pytorch_half_pixel") return Where(several, centred, 0);
    if (transform_ == "half_pixel") return centred;
    return centred + Real(axis.from) * 0.5 * (1 - Real(axis.to) / (scale * axis.from));
  }

  Array Nearest(const ResizedAxis& axis, const Array& at) const {
    if (rounding_ == "round_prefer_floor") return Apply(Fn::kCeil, at - 0.5);
    if (rounding_ == "round_prefer_ceil") return Floor(at + 0.5);
    const bool up = rounding_ == "ceil" || (legacy_ && axis.scale.value_or(1) < 1);
    return Apply(up ? Fn::kCeil : Fn::kFloor, at);
  }

  // How often each pixel is repeated, if that is all that happens along the axis.
  std::optional<int64_t> Repeats(const ResizedAxis& axis) const {
    const bool centred = transform_ == "half_pixel" || transform_ == "pytorch_half_pixel";
    const bool floored = transform_ == "asymmetric" || transform_ == "tf_half_pixel_for_nn";
    if (mode_ != "nearest" || axis.from == 0 ||
        !(rounding_ == "floor" ? floored : centred && rounding_ != "ceil")) {
      return std::nullopt;
    }
    const int64_t factor =
        c_.sizes().Example(axis.to) / std::max<int64_t>(c_.sizes().Example(axis.from), 1);
    const auto real = static_cast<double>(factor);
    if (factor < 1 || axis.to != axis.from * factor || axis.scale.value_or(real) != real)
      return std::nullopt;
    return factor;
  }

  // Nearest and linear, along all the axes at once.
  Array Sample(const Array& x, const Shape& shape, const std::vector<ResizedAxis>& axes) const {
    const Index coords = Coords(shape);
    PartialIndex index = Known(coords);
    std::vector<Taps> taps;
    for (const ResizedAxis& axis : axes) {
      if (const std::optional<int64_t> repeats = Repeats(axis)) {
        index[axis.axis] = FloorDiv(coords[axis.axis], *repeats);
        continue;
      }
      index[axis.axis].reset();
      const Array at = Source(axis).Trailing(x.rank() - 1 - axis.axis);
      taps.push_back(RepeatEdges(
          mode_ == "nearest" ? Taps{{Nearest(axis, at)}} : LinearTaps(at.Cast(x.Wide().dtype())),
          axis.from));
    }
    return Interpolate(x, shape, index, taps);
  }

  // Along one axis, with a filter that antialiasing stretches over more pixels.
  Array Filter(const Array& x, const ResizedAxis& axis) const {
    const int64_t radius = mode_ == "cubic" ? 2 : 1;
    const bool stretch = c_.Flag("antialias");
    Expr reach = radius;
    if (stretch) {
      reach = Max(reach, axis.scale
                             ? Expr(std::llround(std::ceil(static_cast<double>(radius) /
                                                           std::max(*axis.scale, 1 / kMaxScale))))
                             : CeilDiv(radius * axis.from, Max(axis.to, 1)));
    }
    const Array at = Source(axis).Trailing(1);
    const Array positions =
        Floor(at) + (Arange(c_.builder(), 2 * reach, DType::kF32) - (reach - 1));
    const Array distance =
        MultiplyIfGiven(Abs(positions - at), stretch ? Min(Scale(axis), 1) : Array());
    Array weights = mode_ == "cubic" ? CubicWeight(distance, c_.Float("cubic_coeff_a", -0.75))
                                     : Max(1 - distance, 0);
    if (c_.Flag("exclude_outside"))
      weights = Where((positions >= 0) & (positions < axis.from), weights, 0);
    if (stretch || c_.Flag("exclude_outside")) weights = weights / weights.Sum({1}, true);

    const Array pixels = x.Take(axis.axis, ClampedIndex(positions, axis.from)).Wide();
    return (pixels * weights.Cast(pixels.dtype()).Trailing(x.rank() - 1 - axis.axis))
        .Sum({axis.axis + 1});
  }

  Call& c_;
  bool legacy_;
  std::string_view mode_;
  std::string_view transform_;
  std::string_view rounding_;
};

Outputs Resize(Call& c) { return Resizer(c).Run(); }

constexpr Operator kOperators[] = {
    {"Resize", Resize,
     "From opset 19 on, align_corners is refused with scales that give a fractional size: ONNX's "
     "tests and onnxruntime expect different answers. Earlier opsets get onnxruntime's."},
    {"Upsample", Resize},
};

}  // namespace

Family ResizeOperators() { return {"Resizing", kOperators}; }

}  // namespace inferd::importer
