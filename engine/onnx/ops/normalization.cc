// The norms. Statistics are at least fp32, and variances are of values less their mean: the mean
// square less the squared mean loses all its digits when the mean is large. FoldNorms() takes
// that short cut only in fp16, and guards it.

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"

namespace inferd::importer {
namespace {

struct Normalized {
  Array y;  // In the input's type.
  Array mean;
  Array variance;
  Array inverse_deviation;
};

// If not `center`, this is the root-mean-square norm, and the mean is taken to be zero.
Normalized Normalize(const Array& input, const Axes& axes, double epsilon, bool center = true) {
  const Array x = input.Wide();
  const Array mean = x.Mean(axes, true);
  const Array deviation = center ? x - mean : x;
  const Array variance = (deviation * deviation).Mean(axes, true);
  const Array inverse = Apply(Fn::kRsqrt, variance + epsilon);
  return {(deviation * inverse).Cast(input.dtype()),
          center ? mean : x.Scalar(0).Broadcast(mean.shape()), variance, inverse};
}

Array ScaleAndShift(const Array& y, const Array& scale, const Array& shift) {
  return AddIfGiven(y * scale.Broadcast(y.shape()), shift ? shift.Broadcast(y.shape()) : shift);
}

Axes AxesFrom(Call& c, const Array& x) {
  return AxisRange(x.Axis(c.Int("axis", -1)).value_or(0), x.rank());
}

Outputs LayerNormalization(Call& c) {
  const Array x = c.input(0);
  const Normalized norm = Normalize(x, AxesFrom(c, x), c.Float("epsilon", 1e-5));
  const DType stash = c.Type("stash_type", DType::kF32);
  return {ScaleAndShift(norm.y, c.input(1), c.optional(2)), norm.mean.Cast(stash),
          norm.inverse_deviation.Cast(stash)};
}

Outputs RmsNormalization(Call& c) {
  const Array x = c.input(0);
  const Array scale = c.input(1);
  const Normalized norm = Normalize(x, AxesFrom(c, x), c.Float("epsilon", 1e-5), false);
  return {ScaleAndShift(norm.y.Cast(scale.dtype()), scale, {}), norm.inverse_deviation};
}

template <bool kCenter>
Outputs SkipLayerNormalization(Call& c) {
  const Array sum = AddIfGiven(c.input(0), c.optional(kCenter ? 4 : 3)) + c.input(1);
  const Normalized norm = Normalize(sum, {-1}, c.Float("epsilon", 1e-12), kCenter);
  return {ScaleAndShift(norm.y, c.input(2), kCenter ? c.optional(3) : Array()), norm.mean,
          norm.inverse_deviation, sum};
}

Outputs EmbedLayerNormalization(Call& c) {
  const Array ids = c.input(0);
  const Array positions = c.optional(8) ? c.input(8) : ids.Positions(1);
  Array sum = c.input(2).Take(0, ids) + c.input(3).Take(0, positions);
  if (c.optional(1)) sum = sum + c.input(4).Take(0, c.input(1));
  const Array lengths = c.optional(7) ? Equal(c.input(7), 1).Cast(DType::kI32).Sum({1})
                                      : Iota(c.builder(), {ids.dim(0)}, 0, DType::kI32);
  const Normalized norm = Normalize(sum, {-1}, c.Float("epsilon", 1e-12));
  return {ScaleAndShift(norm.y, c.input(5), c.input(6)), lengths, sum};
}

// A vector over the channels, shaped to broadcast against `x`.
Array ByChannel(const Array& values, const Array& x) {
  return values.Trailing(x.rank() - 1 - values.rank());
}

Outputs BatchNormalization(Call& c) {
  const Array x = c.input(0);
  // Between the flags is_test and training_mode, further outputs were what asked for training.
  if (c.Flag("training_mode") || (c.opset() >= 7 && c.opset() < 14 && c.Wants(1))) {
    Axes axes = AxisRange(2, x.rank());
    axes.push_back(0);
    const Normalized norm = Normalize(x, axes, c.Float("epsilon", 1e-5));
    const auto running = [&, momentum = c.Float("momentum", 0.9)](const Array& old,
                                                                  const Array& now) {
      return old * momentum + now.Flat().Cast(old.dtype()) * (1 - momentum);
    };
    return {ScaleAndShift(norm.y, ByChannel(c.input(1), x).Cast(x.dtype()),
                          ByChannel(c.input(2), x).Cast(x.dtype())),
            running(c.input(3), norm.mean), running(c.input(4), norm.variance),
            norm.mean.Flat().Cast(x.dtype()), norm.inverse_deviation.Flat().Cast(x.dtype())};
  }
  if (c.Wants(1)) return c.Unsupported("further outputs without training");
  const auto wide = [&](int i) { return c.input(i).Cast(x.Wide().dtype()); };
  const Array scale = wide(1) / Sqrt(wide(4) + c.Float("epsilon", 1e-5));
  const Array shift = wide(2) - wide(3) * scale;
  return ScaleAndShift(x, ByChannel(scale.Cast(x.dtype()), x), ByChannel(shift.Cast(x.dtype()), x));
}

Outputs InstanceNormalization(Call& c) {
  const Array x = c.input(0);
  const Array y = Normalize(x, AxisRange(2, x.rank()), c.Float("epsilon", 1e-5)).y;
  return ScaleAndShift(y, ByChannel(c.input(1), x), ByChannel(c.input(2), x));
}

// Gives [batch, group, channel in the group, ...].
Array NormalizeGroups(Call& c, const Array& x, const Expr& groups) {
  const Array grouped =
      x.Reshape(Join({{x.dim(0), groups, FloorDiv(x.dim(1), groups)}, x.dims(2)}));
  return Normalize(grouped, AxisRange(2, grouped.rank()), c.Float("epsilon", 1e-5)).y;
}

Outputs GroupNormalization(Call& c) {
  const Array x = c.input(0);
  const Array y = NormalizeGroups(c, x, c.Positive("num_groups"));
  // Before opset 21 the scale and the bias go by group.
  const Array target = c.opset() < 21 ? y : y.Reshape(x.shape());
  return ScaleAndShift(target, ByChannel(c.input(1), target), ByChannel(c.input(2), target))
      .Reshape(x.shape());
}

// Also GroupNorm, which has no skip.
Outputs SkipGroupNorm(Call& c) {
  const int channels = c.Flag("channels_last", true) ? -1 : 1;
  Array x = c.input(0).MoveAxis(channels, 1);
  if (const Array skip = c.optional(3)) {
    x = x + skip.MoveAxis(channels, 1).Trailing(x.rank() - skip.rank()).Broadcast(x.shape());
  }
  if (c.optional(4)) x = x + ByChannel(c.input(4), x);
  const auto wide = [&](int i) { return ByChannel(c.input(i), x).Cast(x.Wide().dtype()); };
  Array y = NormalizeGroups(c, x.Wide(), c.Positive("groups")).Reshape(x.shape());
  y = ScaleAndShift(y, wide(1), wide(2));
  if (c.Flag("activation")) y = y * Sigmoid(y);
  return {y.Cast(x.dtype()).MoveAxis(1, channels), x.MoveAxis(1, channels)};
}

Outputs MeanVarianceNormalization(Call& c) {
  const Array x = c.input(0).Wide();
  const Axes axes =
      c.CheckAxes(c.Has("axes") ? c.Ints("axes") : std::vector<int64_t>{0, 2, 3}, x.rank());
  const Normalized norm = Normalize(x, axes, 0);
  return ((x - norm.mean) / (Sqrt(norm.variance) + 1e-9)).Cast(c.input(0).dtype());
}

Outputs LpNormalization(Call& c) {
  const Array x = c.input(0).Wide();
  const Axes axes = c.CheckAxes({{c.Int("axis", -1)}}, x.rank());
  const int64_t p = c.Int("p", 2);
  if (p != 1 && p != 2) return c.Fail("p must be 1 or 2");
  const Array norm = p == 1 ? Abs(x).Sum(axes, true) : Sqrt((x * x).Sum(axes, true));
  return Where(Equal(norm, 0), x, x / norm).Cast(c.input(0).dtype());
}

Outputs Lrn(Call& c) {
  if (c.input(0).rank() < 2) return c.Fail("needs channels, not ", c.input(0).ToString());
  const Array x = c.input(0).Wide().MoveAxis(1, -1);
  const int64_t size = c.Positive("size");
  const Shape shape = Join({x.shape(), {size}});
  Index index = Coords(shape);
  const Expr channel = index[x.rank() - 1] = index[x.rank() - 1] + index.back() - (size - 1) / 2;
  index.pop_back();
  const Array near = x.View(shape, index, {channel, x.dim(-1) - 1 - channel});
  const Array base =
      (near * near).Sum({-1}) * (c.Float("alpha", 1e-4) / static_cast<double>(size)) +
      c.Float("bias", 1);
  return (x * Apply(Fn::kPow, base, -c.Float("beta", 0.75)))
      .Cast(c.input(0).dtype())
      .MoveAxis(-1, 1);
}

constexpr Operator kOperators[] = {
    {"BatchNormalization", BatchNormalization},
    {"GroupNormalization", GroupNormalization},
    {"InstanceNormalization", InstanceNormalization},
    {"LRN", Lrn},
    {"LayerNormalization", LayerNormalization},
    {"LpNormalization", LpNormalization},
    {"MeanVarianceNormalization", MeanVarianceNormalization},
    {"RMSNormalization", RmsNormalization},
    {"SimplifiedLayerNormalization", RmsNormalization, "onnxruntime's name for RMSNormalization."},
    {"com.microsoft.EmbedLayerNormalization", EmbedLayerNormalization},
    {"com.microsoft.GroupNorm", SkipGroupNorm},
    {"com.microsoft.SkipGroupNorm", SkipGroupNorm},
    {"com.microsoft.SkipLayerNormalization", SkipLayerNormalization<true>},
    {"com.microsoft.SkipSimplifiedLayerNormalization", SkipLayerNormalization<false>},
};

}  // namespace

Family NormalizationOperators() { return {"Normalization", kOperators}; }

}  // namespace inferd::importer
