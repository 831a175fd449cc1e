// Gathers and scatters.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"

namespace inferd::importer {
namespace {

constexpr std::string_view kIndexNote = "An index out of range fails the request.";

Outputs Gather(Call& c) {
  const Array x = c.input(0);
  const std::optional<int> axis = x.Axis(c.Int("axis", 0));
  return axis ? x.Take(*axis, c.input(1)) : x;
}

// The axis of GatherElements or ScatterElements, if the indices stay within the other axes.
std::optional<int> ElementsAxis(Call& c) {
  const Array x = c.input(0);
  const Array indices = c.input(1);
  const std::optional<int> axis = x.Axis(c.Int("axis", 0));
  bool fits = indices.rank() == x.rank();
  for (int i = 0; i < x.rank() && fits; ++i) {
    fits = i == axis || !c.sizes().Less(x.dim(i), indices.dim(i));
  }
  if (!fits) c.Fail("indices ", indices.ToString(), " do not fit ", x.ToString());
  return fits ? axis : std::nullopt;
}

Outputs GatherElements(Call& c) {
  const std::optional<int> axis = ElementsAxis(c);
  return axis ? c.input(0).TakeAlong(*axis, c.input(1)) : c.input(0);
}

std::optional<Fn> Reduction(Call& c) {
  const std::string_view name = c.Choice("reduction", {"none", "add", "mul", "min", "max"});
  if (name == "none") return std::nullopt;
  return name == "add" ? Fn::kAdd : name == "mul" ? Fn::kMul : name == "min" ? Fn::kMin : Fn::kMax;
}

Outputs ScatterElements(Call& c) {
  const std::optional<int> axis = ElementsAxis(c);
  if (!axis) return c.input(0);
  const Array indices = c.input(1);
  PartialIndex index = Known(Coords(indices.shape()));
  index[*axis].reset();
  return c.input(0).Scatter(c.input(2).Broadcast(indices.shape()), index, {{indices}},
                            Reduction(c));
}

// The slices of `x` that tuples along the last axis of `tuples` pick, after `batch` shared axes.
struct Slices {
  Shape shape;
  PartialIndex index;
  std::vector<Array> indices;
};

std::optional<Slices> PickSlices(Call& c, const Array& x, const Array& tuples, int64_t batch_axes) {
  const int64_t length = c.sizes().Pin(tuples.dim(-1));
  bool fits = batch_axes >= 0 && batch_axes < tuples.rank() && length <= x.rank() - batch_axes;
  for (int i = 0; fits && i < batch_axes; ++i) fits = c.sizes().Equal(x.dim(i), tuples.dim(i));
  if (!fits) {
    c.Fail("indices ", tuples.ToString(), " do not fit ", x.ToString());
    return std::nullopt;
  }
  const int batch = static_cast<int>(batch_axes);
  const Shape slice = x.dims(batch + static_cast<int>(length));
  Slices slices = {.shape = Join({tuples.dims(0, -1), slice})};
  const Index coords = Coords(slices.shape);
  slices.index = Known(Part(coords, 0, batch));
  for (int64_t i = 0; i < length; ++i) {
    slices.index.emplace_back();
    slices.indices.push_back(tuples.At(-1, i).Trailing(static_cast<int>(slice.size())));
  }
  slices.index.insert(slices.index.end(), coords.end() - std::ssize(slice), coords.end());
  return slices;
}

Outputs GatherND(Call& c) {
  const Array x = c.input(0);
  const std::optional<Slices> slices = PickSlices(c, x, c.input(1), c.Int("batch_dims", 0));
  return slices ? x.Gather(slices->shape, slices->index, slices->indices) : x;
}

Outputs ScatterND(Call& c) {
  const Array x = c.input(0);
  const std::optional<Slices> slices = PickSlices(c, x, c.input(1), 0);
  if (!slices) return x;
  return x.Scatter(c.input(2).Reshape(slices->shape), slices->index, slices->indices, Reduction(c));
}

Outputs TensorScatter(Call& c) {
  const Array cache = c.input(0);
  const Array update = c.input(1);
  const std::optional<int> axis = cache.Axis(c.Int("axis", -2));
  if (!axis) return cache;
  // Each place of the cache looks up its own update, so that no two writes can meet.
  Array source = cache.Positions(*axis);
  const Array start = c.optional(2) ? c.input(2).Trailing(cache.rank() - 1) : source.Scalar(0);
  const Expr length = cache.dim(*axis);
  source = source - start;
  if (c.Choice("mode", {"linear", "circular"}) == "circular") {
    source = Apply(Fn::kRem, Apply(Fn::kRem, source, length) + length, length);
  }
  const Array updated = (source >= 0) & (source < update.dim(*axis));
  const Array fitted = update.Broadcast(cache.ShapeWith(*axis, update.dim(*axis)));
  return Where(updated, fitted.TakeAlong(*axis, Where(updated, source, 0).Broadcast(cache.shape())),
               cache);
}

Outputs ReverseSequence(Call& c) {
  const Array x = c.input(0);
  const Axes axes = c.CheckAxes({{c.Int("time_axis", 0), c.Int("batch_axis", 1)}}, x.rank());
  if (axes.empty()) return x;
  const Array time = x.Positions(axes[0]);
  const Array lengths = c.input(1).Trailing(x.rank() - 1 - axes[1]);
  return x.TakeAlong(axes[0], Where(time < lengths, lengths - 1 - time, time).Broadcast(x.shape()));
}

Outputs OneHot(Call& c) {
  const Array indices = c.input(0).Cast(DType::kI64);
  const Expr depth = c.read().Size(c.input(1).Cast(DType::kI64));
  if (c.sizes().Less(depth, 0)) return c.Fail("the depth cannot be negative");
  const Array values = c.input(2).Reshape({2});
  const Array classes = Where(indices < 0, indices + depth, indices).Trailing(1);
  const Array hot = Equal(classes, Arange(c.builder(), depth));
  const std::optional<int> axis = hot.Axis(c.Int("axis", -1));
  return axis ? Where(hot.MoveAxis(-1, *axis), values.At(0, 1), values.At(0, 0)) : hot;
}

constexpr Operator kOperators[] = {
    {"Gather", Gather, kIndexNote},
    {"GatherElements", GatherElements, kIndexNote},
    {"GatherND", GatherND, kIndexNote},
    {"OneHot", OneHot},
    {"ReverseSequence", ReverseSequence},
    {"Scatter", ScatterElements},
    {"ScatterElements", ScatterElements, kIndexNote},
    {"ScatterND", ScatterND, kIndexNote},
    {"TensorScatter", TensorScatter, "In linear mode, an update past the cache's end is dropped."},
};

}  // namespace

Family IndexingOperators() { return {"Gather and scatter", kOperators}; }

}  // namespace inferd::importer
