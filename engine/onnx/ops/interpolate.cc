#include "engine/onnx/ops/interpolate.h"

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

namespace inferd::importer {
namespace {

constexpr size_t kMaxCorners = 256;

}  // namespace

Taps LinearTaps(const Array& at) {
  const Array low = Floor(at);
  return {{low, 1 - (at - low)}, {low + 1, at - low}};
}

Taps CubicTaps(const Array& at, double a) {
  Taps taps;
  for (int offset = -1; offset <= 2; ++offset) {
    const Array position = Floor(at) + offset;
    taps.push_back({position, CubicWeight(Abs(at - position), a)});
  }
  return taps;
}

Array CubicWeight(const Array& distance, double a) {
  const Array& d = distance;
  const Array near = (d * (a + 2) - (a + 3)) * d * d + 1;
  const Array far = ((d * a - 5 * a) * d + 8 * a) * d - 4 * a;
  return Where(d <= 1, near, Where(d < 2, far, 0));
}

Array ClampedIndex(const Array& position, const Expr& size) {
  return Clamp(position.Cast(DType::kI32), 0, size - 1);
}

Taps RepeatEdges(Taps taps, const Expr& size) {
  for (Tap& tap : taps) tap.position = ClampedIndex(tap.position, size);
  return taps;
}

Taps ZeroOutside(Taps taps, const Expr& size) {
  for (Tap& tap : taps) {
    const Array inside = (tap.position >= 0) & (tap.position < size);
    tap.weight = Where(inside, tap.weight ? tap.weight : tap.position.Scalar(1), 0);
  }
  return RepeatEdges(std::move(taps), size);
}

Array Interpolate(const Array& x, const Shape& shape, const PartialIndex& index,
                  std::span<const Taps> axes, Fn fold) {
  size_t corners = 1;
  for (const Taps& taps : axes) {
    corners *= taps.size();
    if (corners > kMaxCorners) return x.Fail("interpolates along too many axes");
  }
  // One axis at a time, so that no table of weights spans several.
  std::vector<Array> positions(axes.size());
  const auto fold_from = [&](this const auto& self, size_t axis) -> Array {
    if (axis == axes.size()) return x.Gather(shape, index, positions);
    Array result;
    for (const Tap& tap : axes[axis]) {
      positions[axis] = tap.position;
      Array term = self(axis + 1);
      if (tap.weight) term = term.Cast(tap.weight.dtype()) * tap.weight;
      result = result ? Apply(fold, result, term) : term;
    }
    return result;
  };
  return fold_from(0);
}

}  // namespace inferd::importer
