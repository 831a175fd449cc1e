// Fourier transforms, windows and mel filters. A transform is a product with its matrix, which at
// the lengths of speech models suits a GPU better than butterflies do.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>
#include <vector>

#include "engine/graph/tensor.h"
#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"

namespace inferd::importer {
namespace {

constexpr int64_t kMaxUnfactoredLength = 2048;  // A longer transform is factored if it can be.
constexpr int64_t kMaxMatrixLength = 8192;
constexpr int64_t kMaxMelWeights = 1 << 22;

// [rows, columns, 2, parts]: the matrices that turn a number of one or two parts by
// row * column / length of a circle. Angles are reduced as integers, so that zeros are exact.
Array Rotations(const Array& like, const Expr& rows, const Expr& columns, const Expr& length,
                int direction) {
  GraphBuilder& builder = like.builder();
  const Array turns = Apply(
      Fn::kRem, Arange(builder, rows).Trailing(3) * Arange(builder, columns).Trailing(2), length);
  const Array quarters = Arange(builder, like.dim(-1)) - Arange(builder, 2).Trailing(1);
  const Array phase =
      Apply(Fn::kRem, turns * (4 * direction) + (quarters + 8) * length, 4 * length);
  const Array from_zero = -Min(phase, -phase + 4 * length) + length;
  return Apply(Fn::kSin, from_zero.Cast(like.dtype()) / length * (std::numbers::pi / 2));
}

// From [..., length, parts] to [..., bins, 2], unscaled. `direction` is -1 for the forward
// transform.
Array Transform(Call& c, const Array& x, const Expr& bins, int direction) {
  const Expr length = x.dim(-2);
  int64_t factor = 1;
  if (c.sizes().Less(kMaxUnfactoredLength, length)) {
    const int64_t n = std::min<int64_t>(c.sizes().Pin(length), INT32_MAX);
    for (factor = static_cast<int64_t>(std::sqrt(n)); n % factor != 0;) --factor;
    if (factor == 1 && n > kMaxMatrixLength)
      return c.Fail("the length has a prime factor over ", kMaxMatrixLength);
  }
  if (factor == 1) {
    const Array matrix = Rotations(x, bins, length, length, direction).MoveAxis(2, 1);
    return Contract(x, matrix, {.m = x.rank() - 2, .n = 2, .k = 2});
  }
  // One step of Cooley and Tukey's.
  const Expr rest = c.sizes().Pin(length) / factor;
  const Shape outer = x.dims(0, -2);
  const Array columns = Transform(
      c, x.Reshape(Join({outer, {factor, rest, x.dim(-1)}})).MoveAxis(-3, -2), factor, direction);
  const Array turned =
      (columns.Unsqueeze(-2) * Rotations(columns, rest, factor, length, direction)).Sum({-1});
  return Transform(c, turned.MoveAxis(-3, -2), rest, direction)
      .MoveAxis(-3, -2)
      .Reshape(Join({outer, {length, 2}}))
      .Slice(-2, 0, bins);
}

bool IsSignal(Call& c, const Array& x) {
  if (x.rank() >= 2 && (c.sizes().Equal(x.dim(-1), 1) || c.sizes().Equal(x.dim(-1), 2)))
    return true;
  c.Fail("the last axis of ", x.ToString(), " must hold one or two parts");
  return false;
}

// The spectrum of a real signal of `length`, from its first half.
Array Mirror(const Array& half, const Expr& length) {
  const Array bins = Arange(half.builder(), length);
  const Array mirrored = -bins + length;
  const Array full = half.Pad(-2, 0, FloorDiv(length, 2) + 1).Take(-2, Min(bins, mirrored));
  return Where((mirrored < bins).Trailing(1) & Equal(full.Positions(-1), 1), -full, full);
}

Outputs Dft(Call& c) {
  const Array input = c.input(0);
  const int64_t given = c.opset() < 20  ? c.Int("axis", 1)
                        : c.optional(2) ? c.read().Int(c.input(2), 0)
                                        : -2;
  const std::optional<int> axis = input.Axis(given);
  if (!axis || !IsSignal(c, input)) return input;
  if (*axis == input.rank() - 1) return c.Fail("cannot transform along the last axis");
  const bool inverse = c.Flag("inverse");
  const bool onesided = c.Flag("onesided");
  const Array x = input.Wide().MoveAxis(*axis, -2);
  const Expr length = c.optional(1)         ? c.read().Size(c.input(1))
                      : inverse && onesided ? 2 * x.dim(-2) - 2
                                            : x.dim(-2);
  if (c.sizes().Less(length, 1)) return c.Fail("the length must be positive");

  Array y;
  if (!inverse) {
    y = Transform(c, x.Pad(-2, 0, length), onesided ? FloorDiv(length, 2) + 1 : length, -1);
  } else if (onesided) {
    y = Transform(c, Mirror(x, length), length, 1).Slice(-1, 0, 1) / length;
  } else {
    y = Transform(c, x.Pad(-2, 0, length), length, 1) / length;
  }
  return y.MoveAxis(-2, *axis).Cast(input.dtype());
}

Outputs Stft(Call& c) {
  const Array x =
      c.input(0).rank() == 2 ? c.input(0).Trailing(1) : c.input(0);  // As PyTorch writes it.
  if (!IsSignal(c, x)) return x;
  const Array window = c.optional(2);
  const Expr step = c.read().Size(c.input(1));
  const Expr length = window ? window.size() : c.optional(3) ? c.read().Size(c.input(3)) : x.dim(1);
  if (c.sizes().Less(step, 1) || c.sizes().Less(length, 1) || c.sizes().Less(x.dim(1), length)) {
    return c.Fail("its frames do not fit ", x.ToString());
  }
  const Shape shape = {x.dim(0), FloorDiv(x.dim(1) - length, step) + 1, length, x.dim(-1)};
  const Index at = Coords(shape);
  Array frames = x.View(shape, {at[0], at[1] * step + at[2], at[3]}).Wide();
  if (window) frames = frames * window.Wide().Trailing(1);
  return Transform(c, frames, c.Flag("onesided", true) ? FloorDiv(length, 2) + 1 : length, -1)
      .Cast(x.dtype());
}

Array CosineWindow(Call& c, double a0, double a1, double a2) {
  const Expr size = c.read().Size(c.input(0));
  if (c.sizes().Less(size, 0)) return c.Fail("the size cannot be negative");
  const Array angle = Arange(c.builder(), size, DType::kF32) * (2 * std::numbers::pi) /
                      (c.Flag("periodic", true) ? size : size - 1);
  return (a0 - Apply(Fn::kCos, angle) * a1 + Apply(Fn::kCos, angle * 2) * a2)
      .Cast(c.Type("output_datatype", DType::kF32));
}

Outputs HannWindow(Call& c) { return CosineWindow(c, 0.5, 0.5, 0); }
Outputs HammingWindow(Call& c) { return CosineWindow(c, 25.0 / 46, 21.0 / 46, 0); }
Outputs BlackmanWindow(Call& c) { return CosineWindow(c, 0.42, 0.5, 0.08); }

Outputs MelWeightMatrix(Call& c) {
  const int64_t filters = c.read().Int(c.input(0));
  const int64_t length = c.read().Int(c.input(1));
  const double rate = c.read().Number(c.input(2));
  const auto mel = [&](int input) { return std::log1p(c.read().Number(c.input(input)) / 700); };
  const double low = mel(3);
  const double high = mel(4);
  const int64_t bins = length / 2 + 1;
  if (filters < 1 || length < 1 || filters > kMaxMelWeights / bins || !(rate > 0)) {
    return c.Fail("needs positive sizes, and at most ", kMaxMelWeights, " weights");
  }
  const auto edge = [&](int64_t i) {
    const double hertz = 700 * std::expm1(low + (high - low) * static_cast<double>(i) /
                                                    static_cast<double>(filters + 2));
    return std::floor(static_cast<double>(length + 1) * hertz / rate);
  };
  std::vector<double> weights(bins * filters);
  for (int64_t filter = 0; filter < filters; ++filter) {
    const double left = edge(filter);
    const double centre = edge(filter + 1);
    const double right = edge(filter + 2);
    for (int64_t bin = 0; bin < bins; ++bin) {
      const auto at = static_cast<double>(bin);
      const double slope =
          at < centre ? (at - left) / (centre - left) : (right - at) / (right - centre);
      weights[bin * filters + filter] = at == centre ? 1 : std::max(slope, 0.0);
    }
  }
  const DType dtype = c.Type("output_datatype", DType::kF32);
  return Array(c.builder(),
               c.builder().Constant(Tensor::FromDoubles(dtype, {bins, filters}, weights)));
}

constexpr Operator kOperators[] = {
    {"BlackmanWindow", BlackmanWindow},
    {"DFT", Dft,
     "No prime factor of the length may exceed 8,192. Each length over 2,048 is compiled anew."},
    {"HammingWindow", HammingWindow},
    {"HannWindow", HannWindow},
    {"MelWeightMatrix", MelWeightMatrix},
    {"STFT", Stft},
};

}  // namespace

Family SignalOperators() { return {"Signals", kOperators}; }

}  // namespace inferd::importer
