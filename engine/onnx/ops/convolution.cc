// Convolutions, as products of views. The products have their channels last.

#include <cstdint>
#include <optional>

#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"
#include "engine/onnx/ops/window.h"

namespace inferd::importer {
namespace {

// Both operands start with an axis of groups, which is left out if there is only one.
Array GroupedProduct(const Array& a, const Array& b, op::MatMul axes) {
  if (a.dim(0) == 1) return Contract(a.At(0, 0), b.At(0, 0), axes).Unsqueeze(0);
  axes.batch = 1;
  return Contract(a, b, axes);
}

// From [G, ..., O/G] to [..., O], with the bias.
Array JoinGroups(Call& c, const Array& grouped) {
  const Expr channels = grouped.dim(0) * grouped.dim(-1);
  const Array y = grouped.MoveAxis(0, -2).Reshape(Join({grouped.dims(1, -1), {channels}}));
  return c.optional(2) ? y + c.input(2).Reshape({channels}) : y;
}

// [G, N, places..., O/G].
Array Convolve(const Array& x, const Array& w, const Window& window, int64_t groups) {
  const int rank = window.rank();
  const Expr depth = w.dim(1);
  const Expr filters = FloorDiv(w.dim(0), groups);
  if (depth == 1 && groups > 1) {
    const Array taps =
        window.UnfoldChannels(x, {}, filters).WideIfFloat() * w.At(1, 0).WideIfFloat();
    const Array y = taps.Sum(window.kernel_axes()).Cast(x.dtype());
    return y.Reshape(Join({y.dims(0, -1), {groups, filters}})).MoveAxis(-2, 0);
  }
  const Shape shape = Join({{groups, x.dim(0)}, window.places(), window.kernel(), {depth}});
  const Index at = Coords(shape);
  const Array patches = window.Unfold(x, shape, at[1], at[0] * depth + at.back(),
                                      Part(at, 2, rank + 2), Part(at, rank + 2, 2 * rank + 2));
  const Array weights =
      w.MoveAxis(1, -1).Reshape(Join({{groups, filters}, window.kernel(), {depth}}));
  return GroupedProduct(patches, weights, {.m = rank + 1, .k = rank + 1});
}

Outputs Conv(Call& c) {
  const Array x = c.input(0);
  const Array w = c.input(1);
  const int64_t groups = c.Positive("group", 1);
  if (x.rank() < 3 || w.rank() != x.rank() || !c.sizes().Equal(x.dim(1), w.dim(1) * groups) ||
      !c.sizes().Equal(Mod(w.dim(0), groups), 0) || c.sizes().Less(w.dim(0), 1)) {
    return c.Fail("cannot convolve ", x.ToString(), " with ", w.ToString(), " in ", groups,
                  " groups");
  }
  const std::optional<Window> window = Window::OverImage(c, x.dims(2), w.dims(2));
  return window ? JoinGroups(c, Convolve(x, w, *window, groups)).MoveAxis(-1, 1) : x;
}

Outputs NhwcConv(Call& c) {
  return c.LowerOn("Conv", {c.input(0).MoveAxis(-1, 1), c.input(1).MoveAxis(-1, 1), c.item(2)})
      .MoveAxis(1, -1);
}

Outputs CausalConvWithState(Call& c) {
  const Array x = c.input(0);
  const Array w = c.input(1);
  if (x.rank() != 3 || w.rank() != 3 || !c.sizes().Equal(w.dim(0), x.dim(1)) ||
      !c.sizes().Equal(w.dim(1), 1) || c.sizes().Less(w.size(), 1)) {
    return c.Fail("cannot convolve ", x.ToString(), " with ", w.ToString());
  }
  const Expr kept = w.dim(2) - 1;
  const Array padded = c.optional(3) ? Concat(c.input(3).Reshape(x.ShapeWith(2, kept)), x, 2)
                                     : x.Pad(2, kept, x.dim(2) + kept);
  const Window window = {{{.image = padded.dim(2), .places = x.dim(2), .kernel = w.dim(2)}}};
  Array y = JoinGroups(c, Convolve(padded, w, window, c.sizes().Pin(x.dim(1))));
  if (c.Choice("activation", {"none", "silu", "swish"}) != "none") {
    y = (y.Wide() * Sigmoid(y.Wide())).Cast(x.dtype());
  }
  return {y.MoveAxis(-1, 1), padded.Slice(2, x.dim(2), kept)};
}

// Write a padded output position as cell * stride + phase. Then only the taps phase + j * stride
// reach it, each from the input at cell - j. So this is a convolution with one filter for each
// phase, followed by a pixel shuffle, and it multiplies no inserted zeros.
Outputs ConvTranspose(Call& c) {
  const Array x = c.input(0);
  const Array w = c.input(1);
  const int64_t groups = c.Positive("group", 1);
  if (x.rank() < 3 || w.rank() != x.rank() || !c.sizes().Equal(x.dim(1), w.dim(0)) ||
      !c.sizes().Equal(Mod(w.dim(0), groups), 0)) {
    return c.Fail("cannot convolve ", x.ToString(), " with ", w.ToString(), " in ", groups,
                  " groups");
  }
  const std::optional<Window> window = Window::FromPlaces(c, x.dims(2), w.dims(2));
  if (!window) return x;
  const int rank = window->rank();
  const Expr depth = FloorDiv(w.dim(0), groups);

  Shape first_cell, cells, phases, taps;
  for (const WindowAxis& axis : window->axes) {
    first_cell.push_back(FloorDiv(axis.pad_before, axis.stride));
    cells.push_back(FloorDiv(axis.image - 1 + axis.pad_before, axis.stride) - first_cell.back() +
                    1);
    phases.emplace_back(axis.stride);
    taps.push_back(axis.stride == 1 ? axis.kernel : CeilDiv(axis.extent(), axis.stride));
  }
  const Shape x_shape = Join({{groups, x.dim(0)}, cells, taps, {depth}});
  const Shape w_shape = Join({{groups}, phases, {w.dim(1)}, taps, {depth}});
  const Shape y_shape = Join({{x.dim(0), w.dim(1) * groups}, window->image()});
  const Index x_at = Coords(x_shape);
  const Index w_at = Coords(w_shape);
  const Index y_at = Coords(y_shape);

  Index x_index = {x_at[1], x_at[0] * depth + x_at.back()};
  Index w_index = {w_at[0] * depth + w_at.back(), w_at[rank + 1]};
  Index x_conditions, w_conditions, cell, phase;
  for (int i = 0; i < rank; ++i) {
    const WindowAxis& axis = window->axes[i];
    const int64_t step = axis.stride == 1 ? axis.dilation : 1;  // Skips the holes, where it can.
    const Expr source =
        x_index.emplace_back(first_cell[i] + x_at[2 + i] - x_at[rank + 2 + i] * step);
    x_conditions.insert(x_conditions.end(), {source, axis.places - 1 - source});

    const Expr offset = w_at[1 + i] + w_at[rank + 2 + i] * step * axis.stride;
    w_index.push_back(FloorDiv(offset, axis.dilation));
    w_conditions.insert(w_conditions.end(),
                        {axis.extent() - 1 - offset, -Mod(offset, axis.dilation)});

    cell.push_back(FloorDiv(y_at[2 + i] + axis.pad_before, axis.stride) - first_cell[i]);
    phase.push_back(Mod(y_at[2 + i] + axis.pad_before, axis.stride));
  }
  const Array product =
      GroupedProduct(x.View(x_shape, x_index, x_conditions), w.View(w_shape, w_index, w_conditions),
                     {.m = rank + 1, .n = rank + 1, .k = rank + 1});
  return JoinGroups(c, product).View(y_shape, Join({{y_at[0]}, cell, phase, {y_at[1]}}));
}

// Each pixel sums, over the taps, the one place (if any) from which that tap lands on it.
Outputs Col2Im(Call& c) {
  const Array x = c.input(0);
  const Shape image = c.read().Sizes(c.input(1));
  const std::optional<Window> window = Window::OverImage(c, image, c.read().Sizes(c.input(2)));
  if (!window) return x;
  const int rank = window->rank();
  const Shape outer = {x.dim(0), FloorDiv(x.dim(1), Product(window->kernel()))};
  const Shape shape = Join({outer, image, window->kernel()});
  const Index at = Coords(shape);
  Index index = Join({Part(at, 0, 2), Part(at, rank + 2, 2 * rank + 2)});
  Index conditions;
  for (int i = 0; i < rank; ++i) {
    const WindowAxis& axis = window->axes[i];
    const Expr start = at[2 + i] - axis.Source(0, at[rank + 2 + i]);
    const Expr place = index.emplace_back(FloorDiv(start, axis.stride));
    conditions.insert(conditions.end(), {start, -Mod(start, axis.stride), axis.places - 1 - place});
  }
  return x.Reshape(Join({outer, window->kernel(), window->places()}))
      .View(shape, index, conditions)
      .Sum(window->kernel_axes());
}

constexpr Operator kOperators[] = {{"CausalConvWithState", CausalConvWithState},
                                   {"Col2Im", Col2Im},
                                   {"Conv", Conv},
                                   {"ConvTranspose", ConvTranspose},
                                   {"com.microsoft.NhwcConv", NhwcConv}};

}  // namespace

Family ConvolutionOperators() { return {"Convolution", kOperators}; }

}  // namespace inferd::importer
