#ifndef INFERD_ENGINE_ONNX_OPS_INTERPOLATE_H_
#define INFERD_ENGINE_ONNX_OPS_INTERPOLATE_H_

#include <span>
#include <vector>

#include "engine/graph/expr.h"
#include "engine/graph/fn.h"
#include "engine/onnx/array.h"

namespace inferd::importer {

// A place to read along one axis. Both arrays broadcast to the result. A null weight is 1.
struct Tap {
  Array position;
  Array weight;
};
using Taps = std::vector<Tap>;

// The pixels around the coordinate `at`, at whole positions that are still floats and unchecked.
Taps LinearTaps(const Array& at);
Taps CubicTaps(const Array& at, double a);

// The weight of a pixel at `distance`, which is not negative. `a` is Keys's coefficient.
Array CubicWeight(const Array& distance, double a);

// A float position as an int32 index that lies within an axis of `size`.
Array ClampedIndex(const Array& position, const Expr& size);

// These make the positions into indices: outside the axis is either the nearest pixel, or zero.
Taps RepeatEdges(Taps taps, const Expr& size);
Taps ZeroOutside(Taps taps, const Expr& size);

// Folds together the weighted elements of `x` for each way to choose one tap for every index that
// `index` leaves open. All are read straight from `x`, and so by one kernel. Unless `fold`
// adds, no weight may be negative.
Array Interpolate(const Array& x, const Shape& shape, const PartialIndex& index,
                  std::span<const Taps> axes, Fn fold = Fn::kAdd);

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_OPS_INTERPOLATE_H_
