// Operators that choose elements by their values. Most learn the size of their result at run time.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/graph/views.h"
#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"
#include "engine/onnx/ops/host_algorithms.h"

namespace inferd::importer {
namespace {

constexpr int64_t kTypicalCount = 7;

// The first `count` rows of `x`.
Array FirstRows(Call& c, const Array& x, const Array& count) {
  return x.Slice(0, 0, c.read().Count(count, std::min(kTypicalCount, c.sizes().Example(x.dim(0)))));
}

Outputs TopK(Call& c) {
  const Array x = c.input(0);
  const std::optional<int> axis = x.Axis(c.Int("axis", -1));
  if (!axis) return x;
  const Expr k = c.opset() < 10 ? c.Int("k") : c.read().Size(c.input(1));
  if (c.sizes().Less(k, 0) || c.sizes().Less(x.dim(*axis), k)) {
    return c.Fail("cannot take ", c.sizes().Example(k), " along axis ", *axis, " of ",
                  x.ToString());
  }
  const bool largest = c.Flag("largest", true);
  const Array indices =
      k == 1
          ? x.ArgExtreme(largest ? Fn::kMax : Fn::kMin, *axis, true).Cast(DType::kI64)
          : Array(c.builder(), c.builder().ArgSort(x.value(), *axis, largest)).Slice(*axis, 0, k);
  return {x.TakeAlong(*axis, indices), indices};
}

// The positions at which a bool vector is true. The others are sent to the places after those, so
// that no two writes meet.
Array TruePositions(Call& c, const Array& flags) {
  // Before opset 11, exporters wrote a range so.
  if (const Tensor* all = AsUniform(flags.value()); all != nullptr && all->IntAt(0) != 0) {
    return flags.Positions(0);
  }
  const Array ones = flags.Cast(DType::kI32);
  const Array running = ones.Scan(Fn::kAdd, 0);
  const Array count = ones.Sum({0});
  const Array positions = flags.Positions(0, DType::kI32);
  const Array places = Where(flags, running - 1, count + positions - running);
  const Array sorted = positions.Scatter(positions, {std::nullopt}, {{places}});
  return FirstRows(c, sorted, count).Cast(DType::kI64);
}

Outputs NonZero(Call& c) {
  const Array x = c.input(0).rank() == 0 ? c.input(0).Flat() : c.input(0);
  const Array positions = TruePositions(c, x.Cast(DType::kBool).Flat());
  std::vector<Array> coordinates;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Array quotient = positions / Product(x.dims(axis + 1));
    coordinates.push_back(axis == 0 ? quotient : Apply(Fn::kRem, quotient, x.dim(axis)));
  }
  return Stack(coordinates, 0);
}

Outputs Compress(Call& c) {
  const Array x = c.Has("axis") ? c.input(0) : c.input(0).Flat();
  const std::optional<int> axis = x.Axis(c.Int("axis", 0));
  if (!axis) return x;
  const Array flags = c.input(1).Flat();
  return x.Take(*axis, TruePositions(c, flags.Slice(0, 0, Min(flags.dim(0), x.dim(*axis)))));
}

// One int64 result for each of `shapes`.
std::vector<Array> OnHost(Call& c, op::Host host, std::span<const Array> inputs,
                          std::span<const Shape> shapes) {
  std::vector<Value> values;
  for (const Array& input : inputs) values.push_back(input.value());
  const Value node = c.builder().Add(std::move(host), values, DType::kI64, {});
  std::vector<Array> results;
  for (int i = 0; i < std::ssize(shapes); ++i) {
    results.emplace_back(c.builder(),
                         c.builder().Add(op::Result{i}, {node}, DType::kI64, shapes[i]));
  }
  return results;
}

Outputs NonMaxSuppression(Call& c) {
  Array boxes = c.input(0).Cast(DType::kF32);
  const Array scores = c.input(1).Cast(DType::kF32);
  if (boxes.rank() != 3 || scores.rank() != 3 || !c.sizes().Equal(boxes.dim(0), scores.dim(0)) ||
      !c.sizes().Equal(boxes.dim(1), scores.dim(2)) || !c.sizes().Equal(boxes.dim(2), 4)) {
    return c.Fail("boxes ", boxes.ToString(), " do not fit scores ", scores.ToString());
  }
  if (c.Flag("center_point_box")) {
    const Array centres = boxes.Slice(2, 0, 2);
    const Array half = boxes.Slice(2, 2, 2) * 0.5;
    boxes = Concat(centres - half, centres + half, 2);
  }
  const auto scalar = [&](int i, const Array& otherwise) {
    return c.optional(i) ? c.input(i).Reshape({}).Cast(otherwise.dtype()) : otherwise;
  };
  const Array most = scalar(2, Iota(c.builder(), {}, 0));
  Expr room = scores.dim(2);
  if (const std::optional<Tensor> known = c.builder().Known(most.value());
      known && known->IntAt(0) < INT32_MAX) {
    room = Min(room, std::max<int64_t>(known->IntAt(0), 0));
  }
  const std::vector<Array> results =
      OnHost(c, {"NonMaxSuppression", SuppressOverlaps},
             {{boxes, scores, most, scalar(3, scores.Scalar(0)), scalar(4, scores.Lowest())}},
             {{Shape{}, Shape{scores.dim(0) * scores.dim(1) * room, 3}}});
  return FirstRows(c, results[1], results[0]);
}

Outputs Unique(Call& c) {
  const Array x = c.Has("axis") ? c.input(0) : c.input(0).Flat();
  const std::optional<int> axis = x.Axis(c.Int("axis", 0));
  if (!axis) return x;
  const Array moved = x.MoveAxis(*axis, 0);
  const Shape rows = {moved.dim(0)};
  const std::vector<Array> results = OnHost(c, {"Unique", FindDistinctRows},
                                            {{moved.Reshape({rows[0], Product(moved.dims(1))}),
                                              Iota(c.builder(), {}, c.Int("sorted", 1))}},
                                            {{Shape{}, rows, rows, rows}});
  const Array firsts = FirstRows(c, results[1], results[0]);
  return {x.Take(*axis, firsts), firsts, results[3], FirstRows(c, results[2], results[0])};
}

constexpr Operator kOperators[] = {
    {"Compress", Compress},
    {"NonMaxSuppression", NonMaxSuppression, "Runs on the host."},
    {"NonZero", NonZero},
    {"TopK", TopK, "The result is always sorted, and equal values keep their order."},
    {"Unique", Unique, "Runs on the host."},
};

}  // namespace

Family SelectionOperators() { return {"Selection by value", kOperators}; }

}  // namespace inferd::importer
