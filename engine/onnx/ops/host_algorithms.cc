#include "engine/onnx/ops/host_algorithms.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <compare>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "engine/graph/dtype.h"

namespace inferd::importer {
namespace {

Tensor Integers(Dims dims, std::span<const int64_t> values) {
  return Tensor::FromInts(DType::kI64, std::move(dims), values);
}

template <typename T>
T Load(const Tensor& tensor, int64_t index) {
  T value;
  std::memcpy(&value, tensor.bytes.data() + index * sizeof(T), sizeof(T));
  return value;
}

struct Box {
  explicit Box(const std::array<float, 4>& corners)
      : low{std::min(corners[0], corners[2]), std::min(corners[1], corners[3])},
        high{std::max(corners[0], corners[2]), std::max(corners[1], corners[3])} {}

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  // Intersection over union.
  float Overlap(const Box& other) const {
    const auto side = [&](int axis) {
      return std::max(std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]),
                      0.0F);
    };
    const float shared = side(0) * side(1);
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }

  std::array<float, 2> low;
  std::array<float, 2> high;
};

// NaN is the largest value, and equal to itself.
std::weak_ordering Compare(const Tensor& x, int64_t i, int64_t j) {
  if (x.dtype == DType::kU64) return Load<uint64_t>(x, i) <=> Load<uint64_t>(x, j);
  if (!IsFloat(x.dtype)) return x.IntAt(i) <=> x.IntAt(j);
  const double a = x.DoubleAt(i);
  const double b = x.DoubleAt(j);
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) <=> std::isnan(b);
  return std::weak_order(a, b);
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> SuppressOverlaps(std::span<const Tensor> inputs) {
  const Tensor& scores = inputs[1];
  const int64_t classes = scores.dims[1];
  const int64_t boxes = scores.dims[2];
  const int64_t most = inputs[2].IntAt(0);
  const auto max_overlap = Load<float>(inputs[3], 0);
  const auto min_score = Load<float>(inputs[4], 0);
  if (!(max_overlap >= 0 && max_overlap <= 1)) {
    return absl::InvalidArgumentError("NonMaxSuppression needs an iou_threshold from 0 to 1");
  }

  std::vector<int64_t> selected;
  std::vector<std::pair<float, int64_t>> candidates;  // Scores are negated, to put the best first.
  std::vector<Box> kept;
  for (int64_t row = 0; boxes > 0 && row < scores.dims[0] * classes; ++row) {
    candidates.clear();
    for (int64_t i = 0; i < boxes; ++i) {
      const auto score = Load<float>(scores, row * boxes + i);
      if (score > min_score) candidates.emplace_back(-score, i);
    }
    std::ranges::sort(candidates);
    kept.clear();
    for (const auto& [score, i] : candidates) {
      if (std::ssize(kept) >= most) break;
      const Box box(Load<std::array<float, 4>>(inputs[0], row / classes * boxes + i));
      if (std::ranges::any_of(kept,
                              [&](const Box& other) { return box.Overlap(other) > max_overlap; }))
        continue;
      kept.push_back(box);
      selected.insert(selected.end(), {row / classes, row % classes, i});
    }
  }
  const int64_t count = std::ssize(selected) / 3;
  return std::vector{Integers({}, {&count, 1}), Integers({count, 3}, selected)};
}

absl::StatusOr<std::vector<Tensor>> FindDistinctRows(std::span<const Tensor> inputs) {
  const Tensor& x = inputs[0];
  const int64_t rows = x.dims[0];
  const int64_t width = x.dims[1];
  const auto less = [&](int64_t a, int64_t b) {
    for (int64_t i = 0; i < width; ++i) {
      const std::weak_ordering order = Compare(x, a * width + i, b * width + i);
      if (std::is_neq(order)) return std::is_lt(order);
    }
    return false;
  };
  std::vector<int64_t> order(rows);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, less);

  std::vector<std::span<const int64_t>> groups;
  for (auto start = order.begin(); start != order.end();) {
    const auto end =
        std::find_if(start, order.end(), [&](int64_t row) { return less(*start, row); });
    groups.emplace_back(start, end);
    start = end;
  }
  if (inputs[1].IntAt(0) == 0)
    std::ranges::sort(groups, {}, [](const auto& group) { return group[0]; });

  std::vector<int64_t> firsts;
  std::vector<int64_t> counts;
  std::vector<int64_t> inverse(rows);
  for (const std::span<const int64_t> group : groups) {
    for (const int64_t row : group) inverse[row] = std::ssize(firsts);
    firsts.push_back(group[0]);
    counts.push_back(std::ssize(group));
  }
  const int64_t count = std::ssize(groups);
  return std::vector{Integers({}, {&count, 1}), Integers({count}, firsts),
                     Integers({count}, counts), Integers({rows}, inverse)};
}

}  // namespace inferd::importer
