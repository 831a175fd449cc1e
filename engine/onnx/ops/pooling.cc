// Pooling, as reductions of windows that have their channels last.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>

#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"
#include "engine/onnx/ops/window.h"

namespace inferd::importer {
namespace {

Shape KernelShape(Call& c) {
  const std::vector<int64_t> kernel = c.Ints("kernel_shape");
  return {kernel.begin(), kernel.end()};
}

std::optional<Window> PoolingWindow(Call& c) {
  return Window::OverImage(c, c.input(0).dims(2), KernelShape(c));
}

// The flat position in `x` of each window's first maximum.
Array MaximumPositions(Call& c, const Window& window, const Array& taps, const Array& maxima) {
  const Array x = c.input(0);
  const Array positions = Iota(c.builder(), x.shape(), Flatten(Coords(x.shape()), x.shape()));
  const Array nowhere = Iota(c.builder(), {}, x.size() - 1);
  Array hit = Equal(taps, maxima.Trailing(window.rank()));
  if (IsFloat(taps.dtype())) hit = hit | Apply(Fn::kIsNan, taps);
  const Array first = Where(hit, window.UnfoldChannels(positions, nowhere), nowhere)
                          .Reduce(Fn::kMin, window.kernel_axes())
                          .MoveAxis(-1, 1);
  if (!c.Flag("storage_order")) return first;
  Index at = Coords(x.shape());
  Shape shape = x.shape();
  std::reverse(at.begin() + 2, at.end());
  std::reverse(shape.begin() + 2, shape.end());
  return Iota(c.builder(), x.shape(), Flatten(at, shape)).Flat().Take(0, first);
}

Outputs MaxPool(Call& c) {
  const Array x = c.input(0);
  const std::optional<Window> window = PoolingWindow(c);
  if (!window) return x;
  Array taps = window->UnfoldChannels(x, x.Lowest());
  if (c.Wants(1)) taps = taps.WideIfFloat();  // As in ArgExtreme().
  const Array maxima = taps.Reduce(Fn::kMax, window->kernel_axes());
  const Array y = maxima.Cast(x.dtype()).MoveAxis(-1, 1);
  if (!c.Wants(1)) return y;
  return {y, MaximumPositions(c, *window, taps, maxima)};
}

Outputs AveragePool(Call& c) {
  const Array x = c.input(0);
  const std::optional<Window> window = PoolingWindow(c);
  if (!window) return x;
  const bool count_pads = c.Flag("count_include_pad");
  const Shape shape = Join({window->places(), {1}});
  const Index at = Coords(shape);
  Expr count = 1;
  for (int i = 0; i < window->rank(); ++i) {
    const WindowAxis& axis = window->axes[i];
    if (!c.Flag("ceil_mode") && (count_pads || axis.pad_before + axis.pad_after == 0)) {
      count = count * axis.kernel;
      continue;
    }
    const auto taps_before = [&](const Expr& edge) {
      return Min(Max(CeilDiv(edge - axis.Source(at[i], 0), axis.dilation), 0), axis.kernel);
    };
    count = count * (count_pads ? taps_before(axis.image + axis.pad_after)
                                : Max(taps_before(axis.image) - taps_before(0), 1));
  }
  const Array sums = window->UnfoldChannels(x).Wide().Sum(window->kernel_axes());
  const Array counts =
      Iota(c.builder(), count.HasVariables() ? shape : Shape(), count, sums.dtype());
  return (sums / counts).Cast(x.dtype()).MoveAxis(-1, 1);
}

Array Norm(Call& c, const Array& input, const Axes& axes) {
  const Array x = input.Wide();
  const auto p = static_cast<double>(c.Positive("p", 2));
  const Array norm = p == 2 ? Sqrt((x * x).Sum(axes))
                            : Apply(Fn::kPow, Apply(Fn::kPow, Abs(x), p).Sum(axes), 1 / p);
  return norm.Cast(input.dtype());
}

Outputs LpPool(Call& c) {
  const std::optional<Window> window = PoolingWindow(c);
  if (!window) return c.input(0);
  return Norm(c, window->UnfoldChannels(c.input(0)), window->kernel_axes()).MoveAxis(-1, 1);
}

Outputs GlobalAveragePool(Call& c) {
  return c.input(0).Mean(AxisRange(2, c.input(0).rank()), true);
}

Outputs GlobalMaxPool(Call& c) {
  return c.input(0).Reduce(Fn::kMax, AxisRange(2, c.input(0).rank()), true);
}

Outputs GlobalLpPool(Call& c) {
  const Array x = c.input(0);
  return Norm(c, x, AxisRange(2, x.rank())).Trailing(x.rank() - 2);
}

Outputs MaxUnpool(Call& c) {
  const Array x = c.input(0);
  const std::optional<Window> window = Window::FromPlaces(c, x.dims(2), KernelShape(c));
  if (!window) return x;
  const Shape shape = Join({x.dims(0, 2), window->image()});
  Array y = x.Scalar(0)
                .Broadcast({Product(shape)})
                .Scatter(x, {std::nullopt}, {{c.input(1)}})
                .Reshape(shape);
  const Shape wanted = c.optional(2) ? c.read().Sizes(c.input(2)) : shape;
  if (wanted.size() != shape.size()) return c.Fail("output_shape does not fit ", x.ToString());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (c.sizes().Less(wanted[axis], shape[axis])) return c.Fail("output_shape is too small");
    y = y.Pad(axis, 0, wanted[axis]);
  }
  return y;
}

constexpr Operator kOperators[] = {
    {"AveragePool", AveragePool},
    {"GlobalAveragePool", GlobalAveragePool},
    {"GlobalLpPool", GlobalLpPool},
    {"GlobalMaxPool", GlobalMaxPool},
    {"LpPool", LpPool},
    {"MaxPool", MaxPool},
    {"MaxUnpool", MaxUnpool,
     "As in ONNX's reference, indices are positions in the shape that the kernel and strides "
     "imply; a larger output_shape pads that with zeros."},
};

}  // namespace

Family PoolingOperators() { return {"Pooling", kOperators}; }

}  // namespace inferd::importer
