#include "engine/onnx/array.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace inferd::importer {
namespace {

std::vector<Value> Values(std::span<const Array> arrays) {
  std::vector<Value> values;
  for (const Array& array : arrays) values.push_back(array.value());
  return values;
}

Array Map(Fn fn, std::initializer_list<Array> operands) {
  GraphBuilder& builder = operands.begin()->builder();
  Shape shape;
  for (const Array& x : operands) shape = BroadcastShapes(builder, shape, x.shape());
  return {builder, builder.Map(fn, Values(operands))};
}

}  // namespace

std::optional<int> Array::Axis(int64_t axis) const {
  if (axis >= -rank() && axis < rank()) return static_cast<int>(axis < 0 ? axis + rank() : axis);
  Fail(absl::StrCat(ToString(), " has no axis ", axis));
  return std::nullopt;
}

Expr Array::dim(int axis) const {
  const std::optional<int> at = Axis(axis);
  return at ? shape()[*at] : 1;
}

Shape Array::dims(int begin, int end) const {
  return Part(shape(), begin < 0 ? begin + rank() : begin, end < 0 ? end + rank() : end);
}

Shape Array::ShapeWith(int axis, const Expr& size) const {
  Shape result = shape();
  if (const std::optional<int> at = Axis(axis)) result[*at] = size;
  return result;
}

std::string Array::ToString() const {
  return absl::StrCat(DTypeName(dtype()), ExampleShape(builder_->sizes(), shape()));
}

Array Array::Fail(std::string_view message) const {
  return Wrap(builder_->Fail(absl::InvalidArgumentError(message)));
}

Array Array::Scalar(double value) const { return Wrap(builder_->Scalar(dtype(), value)); }

Array Array::Lowest() const {
  if (IsFloat(dtype())) return Scalar(-std::numeric_limits<double>::infinity());
  const int64_t lowest = IsSignedInteger(dtype()) ? int64_t{-1} << (8 * SizeOf(dtype()) - 1) : 0;
  return Wrap(builder_->Constant(Tensor::FromInts(dtype(), {}, {&lowest, 1})));
}

Array Array::Cast(DType to) const {
  return to == dtype() ? *this : Wrap(builder_->Cast(value_, to));
}

Array Array::Bitcast(DType to) const { return Wrap(builder_->Bitcast(value_, to)); }

Array Array::Wide() const { return dtype() == DType::kF64 ? *this : Cast(DType::kF32); }

Array Array::View(Shape shape, Index index, Index conditions, const Array& fill) const {
  return Wrap(builder_->View(value_, std::move(shape), std::move(index), std::move(conditions),
                             fill.value_));
}

Array Array::Reshape(Shape shape) const {
  return Wrap(builder_->Reshape(value_, std::move(shape)));
}

Array Array::Transpose(const Axes& permutation) const {
  return Wrap(builder_->Transpose(value_, permutation));
}

Array Array::MoveAxis(int from, int to) const {
  const std::optional<int> source = Axis(from);
  const std::optional<int> target = Axis(to);
  if (!source || !target) return *this;
  Axes permutation = AxisRange(0, rank());
  permutation.erase(permutation.begin() + *source);
  permutation.insert(permutation.begin() + *target, *source);
  return Transpose(permutation);
}

Array Array::Broadcast(Shape shape) const {
  BroadcastShapes(*builder_, value_->shape, shape);
  return Wrap(builder_->Broadcast(value_, std::move(shape)));
}

Array Array::Slice(int axis, const Expr& start, const Expr& count, int64_t step) const {
  const std::optional<int> at = Axis(axis);
  return at ? Wrap(builder_->Slice(value_, *at, start, count, step)) : *this;
}

Array Array::At(int axis, const Expr& position) const {
  const std::optional<int> at = Axis(axis);
  if (!at) return *this;
  if (position.AsConstant() && !builder_->sizes().Less(position, dim(*at))) {
    return Fail(
        absl::StrCat(ToString(), " has no position ", position.constant(), " on axis ", *at));
  }
  const Shape rest = Join({dims(0, *at), dims(*at + 1)});
  Index index = Coords(rest);
  index.insert(index.begin() + *at, position);
  return View(rest, index);
}

Array Array::Flip(int axis) const { return Slice(axis, dim(axis) - 1, dim(axis), -1); }

Array Array::Unsqueeze(int axis) const {
  const int at = axis < 0 ? axis + rank() + 1 : axis;
  if (at < 0 || at > rank()) return Fail(absl::StrCat(ToString(), " cannot gain an axis ", axis));
  return Reshape(Join({dims(0, at), {1}, dims(at)}));
}

Array Array::Trailing(int count) const {
  return Reshape(Join({shape(), Shape(std::max(count, 0), 1)}));
}

Array Array::Pad(int axis, const Expr& offset, const Expr& size, const Array& fill) const {
  const std::optional<int> at = Axis(axis);
  if (!at) return *this;
  const Shape padded = ShapeWith(*at, size);
  Index index = Coords(padded);
  const Expr position = index[*at] = index[*at] - offset;
  return View(padded, index, {position, dim(*at) - 1 - position}, fill);
}

Array Array::Gather(Shape shape, PartialIndex index, std::span<const Array> indices) const {
  return Wrap(builder_->Gather(value_, std::move(shape), std::move(index), Values(indices)));
}

Array Array::Take(int axis, const Array& indices) const {
  const std::optional<int> at = Axis(axis);
  if (!at) return *this;
  const Shape result = Join({dims(0, *at), indices.shape(), dims(*at + 1)});
  const Index coords = Coords(result);
  PartialIndex index = Known(
      Join({Part(coords, 0, *at), {0}, Part(coords, *at + indices.rank(), std::ssize(coords))}));
  index[*at].reset();
  return Gather(result, index, {{indices.Trailing(rank() - 1 - *at)}});
}

Array Array::TakeAlong(int axis, const Array& indices) const {
  const std::optional<int> at = Axis(axis);
  if (!at || indices.rank() != rank()) {
    return Fail(absl::StrCat("indices ", indices.ToString(), " do not fit ", ToString()));
  }
  PartialIndex index = Known(Coords(indices.shape()));
  index[*at].reset();
  return Gather(indices.shape(), index, {{indices}});
}

Array Array::Scatter(const Array& updates, PartialIndex index, std::span<const Array> indices,
                     std::optional<Fn> combine) const {
  return Wrap(
      builder_->Scatter(value_, updates.value_, std::move(index), Values(indices), combine));
}

Array Array::Reduce(Fn fn, const Axes& axes, bool keep_dims) const {
  Axes sorted;
  for (const int axis : axes) {
    if (const std::optional<int> at = Axis(axis)) sorted.push_back(*at);
  }
  std::ranges::sort(sorted);
  return sorted.empty() ? *this : Wrap(builder_->Reduce(fn, value_, sorted, keep_dims));
}

Array Array::Sum(const Axes& axes, bool keep_dims) const {
  return Reduce(Fn::kAdd, axes, keep_dims);
}

Array Array::Mean(const Axes& axes, bool keep_dims) const {
  Expr count = 1;
  for (const int axis : axes) count = count * dim(axis);
  return (WideIfFloat().Sum(axes, keep_dims) / count).Cast(dtype());
}

Array Array::Scan(Fn fn, int axis) const {
  const std::optional<int> at = Axis(axis);
  return at ? Wrap(builder_->Scan(fn, value_, *at)) : *this;
}

Array Array::Softmax() const { return Axis(-1) ? Wrap(builder_->Softmax(value_)) : *this; }

Array Array::ArgExtreme(Fn fn, int axis, bool keep_dims, bool last) const {
  // A narrow float is rounded when stored, and would then differ from its unrounded self.
  const Array x = WideIfFloat();
  Array hit = Equal(x, x.Reduce(fn, {axis}, true));
  if (IsFloat(dtype())) hit = hit | Apply(Fn::kIsNan, x);
  return Where(hit, Positions(axis, DType::kI32), last ? 0 : dim(axis) - 1)
      .Reduce(last ? Fn::kMax : Fn::kMin, {axis}, keep_dims);
}

Array Array::Positions(int axis, DType dtype) const {
  return Arange(*builder_, dim(axis), dtype).Trailing(rank() - 1 - Axis(axis).value_or(0));
}

Array Operand::Like(const Array& other) const {
  if (const auto* array = std::get_if<Array>(&value_)) return *array;
  if (const auto* number = std::get_if<double>(&value_)) return other.Scalar(*number);
  return Iota(other.builder(), {}, std::get<Expr>(value_), other.dtype());
}

Array Iota(GraphBuilder& builder, Shape shape, const Expr& value, DType dtype) {
  return Array(builder, builder.Iota(std::move(shape), value)).Cast(dtype);
}

Array Arange(GraphBuilder& builder, const Expr& count, DType dtype) {
  return Iota(builder, {count}, Expr::Variable(0, count), dtype);
}

Array Apply(Fn fn, const Array& x) { return Map(fn, {x}); }

Array Apply(Fn fn, const Array& a, const Operand& b) { return Map(fn, {a, b.Like(a)}); }

Array Where(const Array& condition, const Array& if_true, const Operand& if_false) {
  return Map(Fn::kSelect, {condition, if_true, if_false.Like(if_true)});
}

Array Clamp(const Array& x, const Operand& low, const Operand& high) {
  return Min(Max(x, low), high);
}

Array operator-(const Array& x) { return Apply(Fn::kNeg, x); }
Array operator+(const Array& a, const Operand& b) { return Apply(Fn::kAdd, a, b); }
Array operator-(const Array& a, const Operand& b) { return Apply(Fn::kSub, a, b); }
Array operator*(const Array& a, const Operand& b) { return Apply(Fn::kMul, a, b); }
Array operator/(const Array& a, const Operand& b) { return Apply(Fn::kDiv, a, b); }
Array operator-(double a, const Array& b) { return b.Scalar(a) - b; }
Array operator/(double a, const Array& b) { return b.Scalar(a) / b; }
Array operator<(const Array& a, const Operand& b) { return Apply(Fn::kLess, a, b); }
Array operator<=(const Array& a, const Operand& b) { return Apply(Fn::kLessEqual, a, b); }
Array operator>(const Array& a, const Operand& b) { return b.Like(a) < a; }
Array operator>=(const Array& a, const Operand& b) { return b.Like(a) <= a; }
Array operator&(const Array& a, const Operand& b) { return Apply(Fn::kAnd, a, b); }
Array operator|(const Array& a, const Operand& b) { return Apply(Fn::kOr, a, b); }

Array AddIfGiven(const Array& x, const Array& term) { return term ? x + term : x; }
Array MultiplyIfGiven(const Array& x, const Array& factor) { return factor ? x * factor : x; }

Array Concat(std::span<const Array> parts, int axis) {
  GraphBuilder& builder = parts[0].builder();
  const std::optional<int> at = parts[0].Axis(axis);
  return at ? Array(builder, builder.Concat(Values(parts), *at)) : parts[0];
}

Array Concat(const Array& a, const Array& b, int axis) { return Concat({{a, b}}, axis); }

Array Stack(std::span<const Array> parts, int axis) {
  std::vector<Array> raised;
  for (const Array& part : parts) raised.push_back(part.Unsqueeze(axis));
  return Concat(raised, axis);
}

Array Contract(const Array& a, const Array& b, op::MatMul axes) {
  return {a.builder(), a.builder().MatMul(a.value(), b.value(), axes)};
}

Array MatMul(const Array& a, const Array& b) {
  if (a.rank() == 0 || b.rank() == 0 ||
      !a.builder().sizes().Equal(a.dim(-1), b.dim(b.rank() == 1 ? 0 : -2))) {
    return a.Fail(absl::StrCat("cannot multiply ", a.ToString(), " by ", b.ToString()));
  }
  const Array left = a.rank() == 1 ? a.Unsqueeze(0) : a;
  const Array right = b.rank() == 1 ? b.Unsqueeze(0) : b.MoveAxis(-1, -2);  // [..., n, k]
  const Shape batch = BroadcastShapes(a.builder(), left.dims(0, -2), right.dims(0, -2));
  const int batch_axes = static_cast<int>(batch.size());
  const Array rows = left.Broadcast(Join({batch, left.dims(-2)}));
  const Array product =
      Product(right.dims(0, -2)) == 1
          ? Contract(rows, right.Reshape(right.dims(-2)), {.m = batch_axes + 1})
          : Contract(rows, right.Broadcast(Join({batch, right.dims(-2)})), {.batch = batch_axes});
  return product.Reshape(Join({batch, a.rank() == 1 ? Shape() : left.dims(-2, -1),
                               b.rank() == 1 ? Shape() : right.dims(-2, -1)}));
}

// Unlike the builder's own broadcasting, this leaves a guard on the sizes that differ when it
// fails, from which a guess can be repaired.
Shape BroadcastShapes(GraphBuilder& builder, const Shape& a, const Shape& b) {
  const bool swap = a.size() < b.size();
  const Shape& other = swap ? a : b;
  Sizes& sizes = builder.sizes();
  Shape result = swap ? b : a;
  for (size_t i = 0; i < other.size(); ++i) {
    Expr& size = result[result.size() - other.size() + i];
    // In this order, a size that only happens to be 1 in the example gets no guard on that.
    if (other[i] == 1) continue;
    if (size == 1) {
      size = other[i];
    } else if (sizes.Equal(size, other[i])) {
      if (other[i].AsConstant()) size = other[i];
    } else if (sizes.Equal(size, 1)) {
      size = other[i];
    } else if (!sizes.Equal(other[i], 1)) {
      builder.Fail(absl::InvalidArgumentError(
          absl::StrCat("shapes ", ExampleShape(builder.sizes(), a), " and ",
                       ExampleShape(builder.sizes(), b), " do not broadcast")));
    }
  }
  return result;
}

Axes AxisRange(int begin, int end) {
  Axes axes(std::max(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Shape Join(std::initializer_list<Shape> parts) {
  Shape joined;
  for (const Shape& part : parts) joined.insert(joined.end(), part.begin(), part.end());
  return joined;
}

Shape Part(const Shape& list, int begin, int end) {
  const int size = static_cast<int>(list.size());
  begin = std::clamp(begin, 0, size);
  return {list.begin() + begin, list.begin() + std::clamp(end, begin, size)};
}

PartialIndex Known(const Index& index) { return {index.begin(), index.end()}; }

Array UnpackBits(const Array& bytes, int bits) {
  const int fields = 8 / bits;
  const Array shifts = Arange(bytes.builder(), fields, DType::kU8) * bits;
  const Array values = Apply(Fn::kShiftRight, bytes.Trailing(1), shifts) & ((1 << bits) - 1);
  return values.Reshape(bytes.ShapeWith(-1, bytes.dim(-1) * fields));
}

}  // namespace inferd::importer
