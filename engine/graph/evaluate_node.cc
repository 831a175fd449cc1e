// The primitives that have one result.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/check.h"
#include "engine/graph/evaluate_map.h"
#include "engine/graph/evaluator.h"
#include "engine/graph/expr_internals.h"
#include "engine/graph/graph.h"

namespace inferd {
namespace {

using Table = std::vector<int64_t>;

// start + the sum of position * stride, at each position of the grid in row-major order.
Table Strided(int64_t start, const Dims& strides, const Dims& dims) {
  Table table = {start};
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    if (dims[axis] == 1) continue;
    Table finer(table.size() * dims[axis]);
    auto out = finer.begin();
    for (const int64_t base : table) {
      for (int64_t i = 0; i < dims[axis]; ++i) *out++ = base + i * strides[axis];
    }
    table = std::move(finer);
  }
  return table;
}

// `e`, which has no symbols, at each position of the grid. Linear terms become strides, and each
// other term is evaluated only over the axes that it varies along.
Table Tabulate(const Expr& e, const Dims& dims) {
  Dims strides(dims.size());
  std::vector<Expr> others;
  for (const Term& term : e.terms()) {
    const Atom& atom = term.factors[0];
    if (term.factors.size() == 1 && atom.kind == Atom::kVariable &&
        std::cmp_less(atom.id, dims.size())) {
      strides[atom.id] += term.coefficient;
    } else {
      others.push_back(algebra::FromTerm(term));
    }
  }
  Table table = Strided(e.constant(), strides, dims);
  for (const Expr& term : others) {
    Dims used(dims.size(), 1);
    int64_t count = 1;
    for (int axis = static_cast<int>(dims.size()); axis-- > 0;) {
      strides[axis] = term.HasVariable(axis) ? count : 0;
      if (strides[axis] != 0) used[axis] = dims[axis];
      count *= used[axis];
    }
    Table values(count);
    Dims position(dims.size());
    for (int64_t& value : values) {
      value = term.Evaluate({}, position);
      for (size_t axis = dims.size(); axis-- > 0 && ++position[axis] == used[axis];)
        position[axis] = 0;
    }
    const Table where = Strided(0, strides, dims);
    for (size_t i = 0; i < table.size(); ++i) table[i] += values[where[i]];
  }
  return table;
}

template <typename T>
std::vector<T> Unpack(const Tensor& tensor) {
  std::vector<T> values(tensor.size());
  for (int64_t i = 0; T& value : values) {
    if constexpr (std::is_same_v<T, double>) {
      value = tensor.DoubleAt(i++);
    } else {
      value = tensor.IntAt(i++);
    }
  }
  return values;
}

class NodeEvaluator {
 public:
  using Result = absl::StatusOr<Tensor>;

  NodeEvaluator(const Node& node, Dims dims, std::span<const Tensor> inputs,
                std::span<const int64_t> symbols)
      : dtype_(node.dtype), dims_(std::move(dims)), in_(inputs), symbols_(symbols) {}

  Result operator()(const op::Constant& op) const { return op.tensor; }
  Result operator()(const op::Iota& op) const { return Pack(Tabulate(Bind(op.value), dims_)); }
  Result operator()(const op::Map& op) const { return EvaluateMap(op.fn, dtype_, in_); }

  Result operator()(const op::View& op) const {
    std::vector<uint8_t> skipped(op.conditions.empty() ? 0 : ElementCount(dims_));
    for (const Expr& condition : op.conditions) {
      const Table values = Tabulate(Bind(condition), dims_);
      for (size_t i = 0; i < values.size(); ++i) skipped[i] |= values[i] < 0 ? 1 : 0;
    }
    const std::vector<std::optional<Expr>> index(op.index.begin(), op.index.end());
    ABSL_ASSIGN_OR_RETURN(const Table offsets, Offsets(index, dims_, {}, skipped));
    return Pick(offsets, skipped);
  }

  Result operator()(const op::Concat& op) const {
    const int64_t rows = ElementCount(std::span(dims_).first(op.axis));
    std::vector<std::byte> bytes;
    for (int64_t row = 0; row < rows; ++row) {
      for (const Tensor& part : in_) {
        const size_t length = part.bytes.size() / rows;
        const auto piece = part.bytes.subspan(row * length, length);
        bytes.insert(bytes.end(), piece.begin(), piece.end());
      }
    }
    return Tensor::FromBytes(dtype_, dims_, std::move(bytes));
  }

  Result operator()(const op::Gather& op) const {
    ABSL_ASSIGN_OR_RETURN(const Table offsets, Offsets(op.index, dims_, in_.subspan(1), {}));
    return Pick(offsets, {});
  }

  Result operator()(const op::Scatter& op) const {
    if (in_[1].size() == 0) return in_[0];
    ABSL_ASSIGN_OR_RETURN(const Table offsets, Offsets(op.index, in_[1].dims, in_.subspan(2), {}));
    return WithNumbers([&]<typename T>(std::vector<T> values) {
      const std::vector<T> updates = Unpack<T>(in_[1]);
      for (size_t i = 0; i < offsets.size(); ++i) {
        T& value = values[offsets[i]];
        value = op.combine ? ApplyFn(*op.combine, dtype_, value, updates[i]) : updates[i];
      }
      return Pack(values);
    });
  }

  Result operator()(const op::Reduce& op) const {
    const int64_t length = ElementCount(std::span(in_[0].dims).last(op.axes));
    return WithNumbers([&]<typename T>(const std::vector<T>& values) {
      std::vector<T> folds(ElementCount(dims_), Unpack<T>(FoldIdentity(op.fn, dtype_))[0]);
      auto value = values.begin();
      for (T& fold : folds) {
        for (int64_t i = 0; i < length; ++i) fold = ApplyFn(op.fn, dtype_, fold, *value++);
      }
      return Pack(folds);
    });
  }

  Result operator()(const op::Scan& op) const {
    return WithNumbers([&]<typename T>(std::vector<T> values) {
      for (size_t i = 0; i < values.size(); ++i) {
        if (i % dims_.back() != 0) values[i] = ApplyFn(op.fn, dtype_, values[i - 1], values[i]);
      }
      return Pack(values);
    });
  }

  Result operator()(const op::ArgSort& op) const {
    return WithNumbers([&]<typename T>(const std::vector<T>& values) {
      const auto less = [&](T a, T b) {
        return ApplyFn(Fn::kLess, in_[0].dtype, a, b) != 0 || (std::isnan(b) && !std::isnan(a));
      };
      Table order(values.size());
      for (size_t start = 0; start < values.size(); start += dims_.back()) {
        const std::span<int64_t> row = std::span(order).subspan(start, dims_.back());
        std::iota(row.begin(), row.end(), 0);
        std::ranges::stable_sort(row, [&](int64_t i, int64_t j) {
          if (op.descending) std::swap(i, j);
          return less(values[start + i], values[start + j]);
        });
      }
      return Pack(order);
    });
  }

  Result operator()(const op::MatMul& op) const {
    const int64_t m = ElementCount(std::span(dims_).subspan(op.batch, op.m));
    const int64_t n = ElementCount(std::span(dims_).last(op.n));
    const int64_t k = ElementCount(std::span(in_[0].dims).last(op.k));
    return WithNumbers([&]<typename T>(const std::vector<T>& a) {
      using Sum = std::conditional_t<std::is_same_v<T, double>, double, uint64_t>;  // Wraps.
      const std::vector<T> b = Unpack<T>(in_[1]);
      std::vector<T> products(ElementCount(dims_));
      for (int64_t i = 0; T& product : products) {
        const T* row = a.data() + i / n * k;
        const T* column = b.data() + (i / (m * n) * n + i % n) * k;
        Sum sum = 0;
        for (int64_t j = 0; j < k; ++j)
          sum += static_cast<Sum>(row[j]) * static_cast<Sum>(column[j]);
        product = static_cast<T>(sum);
        ++i;
      }
      return Pack(products);
    });
  }

  template <typename Other>
  Result operator()(const Other&) const {
    return absl::InternalError("the node has no value of its own");
  }

 private:
  Expr Bind(const Expr& e) const {
    return e.ReplaceSymbols([&](int id) { return Expr(symbols_[id]); });
  }

  Tensor Pack(const Table& values) const { return Tensor::FromInts(dtype_, dims_, values); }
  Tensor Pack(const std::vector<double>& values) const {
    return Tensor::FromDoubles(dtype_, dims_, values);
  }

  // Calls `compute` with the elements of the first input.
  template <typename Compute>
  Tensor WithNumbers(Compute compute) const {
    return IsFloat(in_[0].dtype) ? compute(Unpack<double>(in_[0]))
                                 : compute(Unpack<int64_t>(in_[0]));
  }

  // Where in the first input each position of `grid` points, unless it is skipped.
  absl::StatusOr<Table> Offsets(const std::vector<std::optional<Expr>>& index, const Dims& grid,
                                std::span<const Tensor> indices,
                                std::span<const uint8_t> skipped) const {
    const Dims& source = in_[0].dims;
    Expr computed;
    std::vector<std::pair<Table, int64_t>> given;  // With their strides.
    for (size_t axis = 0; axis < index.size(); ++axis) {
      const int64_t size = source[axis];
      const int64_t stride = ElementCount(std::span(source).subspan(axis + 1));
      Table positions;
      if (index[axis]) {
        const Expr position = Bind(*index[axis]);
        computed = computed + position * stride;
        const Interval range = algebra::Range(position);
        if (range.low >= 0 && range.high < size) continue;
        positions = Tabulate(position, grid);
      } else {
        positions = Unpack<int64_t>(indices[given.size()]);
      }
      for (size_t i = 0; i < positions.size(); ++i) {
        if (!skipped.empty() && skipped[i] != 0) continue;
        if (positions[i] >= size || positions[i] < (index[axis] ? 0 : -size)) {
          return absl::InvalidArgumentError(
              absl::StrCat("index ", positions[i], " is out of range for an axis of size ", size));
        }
        if (positions[i] < 0) positions[i] += size;
      }
      if (!index[axis]) given.emplace_back(std::move(positions), stride);
    }
    Table offsets = Tabulate(computed, grid);
    for (const auto& [positions, stride] : given) {
      for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += positions[i] * stride;
    }
    return offsets;
  }

  // The first input's elements at `offsets`, and the second input where skipped.
  Tensor Pick(const Table& offsets, std::span<const uint8_t> skipped) const {
    const size_t size = SizeOf(dtype_);
    std::vector<std::byte> bytes(offsets.size() * size);
    for (size_t i = 0; i < offsets.size(); ++i) {
      const bool fill = !skipped.empty() && skipped[i] != 0;
      std::memcpy(&bytes[i * size], fill ? in_[1].bytes.data() : &in_[0].bytes[offsets[i] * size],
                  size);
    }
    return Tensor::FromBytes(dtype_, dims_, std::move(bytes));
  }

  DType dtype_;
  Dims dims_;
  std::span<const Tensor> in_;
  std::span<const int64_t> symbols_;
};

}  // namespace

absl::StatusOr<Tensor> EvaluateNode(const Node& node, std::span<const Tensor> inputs,
                                    std::span<const int64_t> symbols) {
  ABSL_RETURN_IF_ERROR(CheckShape(node.shape, symbols));
  Dims dims;
  for (const Expr& size : node.shape) dims.push_back(size.Evaluate(symbols));
  if (ElementCount(dims) == 0) return Tensor{.dtype = node.dtype, .dims = std::move(dims)};
  if (ElementCount(dims) > INT32_MAX) {
    return absl::ResourceExhaustedError("a tensor is too large to evaluate on the host");
  }
  return std::visit(NodeEvaluator(node, std::move(dims), inputs, symbols), node.op);
}

}  // namespace inferd
