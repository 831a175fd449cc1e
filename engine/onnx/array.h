// A notation like numpy's for writing operators.

#ifndef INFERD_ENGINE_ONNX_ARRAY_H_
#define INFERD_ENGINE_ONNX_ARRAY_H_

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "engine/graph/builder.h"
#include "engine/graph/dtype.h"
#include "engine/graph/expr.h"
#include "engine/graph/fn.h"
#include "engine/graph/graph.h"

namespace inferd::importer {

using Axes = std::vector<int>;
using Index = std::vector<Expr>;
using PartialIndex = std::vector<std::optional<Expr>>;

// A value with the builder that made it. Errors are sticky, as the builder's are: after one, arrays
// have no meaning, but every method is still safe to call. A negative axis counts from the end.
class Array {
 public:
  // Null: an optional input that is left out. Only the conversion to bool may be used.
  Array() : builder_(nullptr), value_(nullptr) {}
  Array(GraphBuilder& builder, Value value) : builder_(&builder), value_(value) {}

  explicit operator bool() const { return value_ != nullptr; }
  GraphBuilder& builder() const { return *builder_; }
  Value value() const { return value_; }

  DType dtype() const { return value_->dtype; }
  const Shape& shape() const { return value_->shape; }
  int rank() const { return value_->rank(); }
  Expr size() const { return value_->size(); }
  Expr dim(int axis) const;
  Shape dims(int begin, int end) const;  // Of the axes in [begin, end).
  Shape dims(int begin) const { return dims(begin, rank()); }
  Shape ShapeWith(int axis, const Expr& size) const;

  // In [0, rank), or else an error and nullopt.
  std::optional<int> Axis(int64_t axis) const;

  // "FP32[2, 3]", with the example's sizes.
  std::string ToString() const;

  // Records an InvalidArgument error.
  Array Fail(std::string_view message) const;

  // Scalars of this array's type.
  Array Scalar(double value) const;
  Array Lowest() const;  // For floats, minus infinity.

  Array Cast(DType dtype) const;
  Array Bitcast(DType dtype) const;

  // In fp32 unless it is fp64: for statistics, whose sums could overflow a narrow type.
  Array Wide() const;
  Array WideIfFloat() const { return IsFloat(dtype()) ? Wide() : *this; }

  Array View(Shape shape, Index index, Index conditions = {}, const Array& fill = {}) const;
  Array Reshape(Shape shape) const;
  Array Flat() const { return Reshape({size()}); }
  Array Transpose(const Axes& permutation) const;
  Array MoveAxis(int from, int to) const;
  Array Broadcast(Shape shape) const;
  Array Slice(int axis, const Expr& start, const Expr& count, int64_t step = 1) const;
  Array At(int axis, const Expr& position) const;  // Drops the axis.
  Array Flip(int axis) const;
  Array Unsqueeze(int axis) const;  // `axis` is the result's.

  // Adds `count` axes of size 1 at the end, so as to broadcast along the leading axes.
  Array Trailing(int count) const;

  // Grows the axis to `size`, with this array at `offset` and `fill` (or zero) around it.
  Array Pad(int axis, const Expr& offset, const Expr& size, const Array& fill = {}) const;

  Array Gather(Shape shape, PartialIndex index, std::span<const Array> indices) const;
  Array Take(int axis, const Array& indices) const;       // As numpy.take.
  Array TakeAlong(int axis, const Array& indices) const;  // As numpy.take_along_axis.
  Array Scatter(const Array& updates, PartialIndex index, std::span<const Array> indices,
                std::optional<Fn> combine = std::nullopt) const;

  Array Reduce(Fn fn, const Axes& axes, bool keep_dims = false) const;
  Array Sum(const Axes& axes, bool keep_dims = false) const;
  Array Mean(const Axes& axes, bool keep_dims = false) const;
  Array Scan(Fn fn, int axis) const;
  Array Softmax() const;  // Over the last axis.

  // The int32 position of the first (or last) extreme, by kMin or kMax. NaN is extreme.
  Array ArgExtreme(Fn fn, int axis, bool keep_dims, bool last = false) const;

  // The positions along `axis`, in a shape that broadcasts to this array's.
  Array Positions(int axis, DType dtype = DType::kI64) const;

 private:
  Array Wrap(Value value) const { return {*builder_, value}; }

  GraphBuilder* builder_;
  Value value_;
};

// An array, or a number or size that takes the type of the array that it meets.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Operand(Array array) : value_(array) {}
  Operand(double number) : value_(number) {}
  Operand(int number) : value_(static_cast<double>(number)) {}
  Operand(int64_t number) : value_(Expr(number)) {}
  Operand(Expr size) : value_(std::move(size)) {}
  // NOLINTEND(google-explicit-constructor)

  Array Like(const Array& other) const;

 private:
  std::variant<Array, double, Expr> value_;
};

Array Iota(GraphBuilder& builder, Shape shape, const Expr& value, DType dtype = DType::kI64);
Array Arange(GraphBuilder& builder, const Expr& count, DType dtype = DType::kI64);

// Element-wise, with broadcasting.
Array Apply(Fn fn, const Array& x);
Array Apply(Fn fn, const Array& a, const Operand& b);
Array Where(const Array& condition, const Array& if_true, const Operand& if_false);
Array Clamp(const Array& x, const Operand& low, const Operand& high);

Array operator-(const Array& x);
Array operator+(const Array& a, const Operand& b);
Array operator-(const Array& a, const Operand& b);
Array operator*(const Array& a, const Operand& b);
Array operator/(const Array& a, const Operand& b);
Array operator-(double a, const Array& b);
Array operator/(double a, const Array& b);
Array operator<(const Array& a, const Operand& b);
Array operator<=(const Array& a, const Operand& b);
Array operator>(const Array& a, const Operand& b);
Array operator>=(const Array& a, const Operand& b);
Array operator&(const Array& a, const Operand& b);
Array operator|(const Array& a, const Operand& b);

inline Array Equal(const Array& a, const Operand& b) { return Apply(Fn::kEqual, a, b); }
inline Array Min(const Array& a, const Operand& b) { return Apply(Fn::kMin, a, b); }
inline Array Max(const Array& a, const Operand& b) { return Apply(Fn::kMax, a, b); }
inline Array Not(const Array& x) { return Apply(Fn::kNot, x); }
inline Array Abs(const Array& x) { return Apply(Fn::kAbs, x); }
inline Array Floor(const Array& x) { return Apply(Fn::kFloor, x); }
inline Array Sqrt(const Array& x) { return Apply(Fn::kSqrt, x); }
inline Array Exp(const Array& x) { return Apply(Fn::kExp, x); }
inline Array Log(const Array& x) { return Apply(Fn::kLog, x); }
inline Array Tanh(const Array& x) { return Apply(Fn::kTanh, x); }
inline Array Sigmoid(const Array& x) { return Apply(Fn::kSigmoid, x); }

// These leave `x` as it is if the other is null.
Array AddIfGiven(const Array& x, const Array& term);
Array MultiplyIfGiven(const Array& x, const Array& factor);

// `parts` must not be empty.
Array Concat(std::span<const Array> parts, int axis);
Array Concat(const Array& a, const Array& b, int axis);
Array Stack(std::span<const Array> parts, int axis);

// The MatMul primitive.
Array Contract(const Array& a, const Array& b, op::MatMul axes);

// As numpy.matmul.
Array MatMul(const Array& a, const Array& b);

// The shape that both broadcast to, or else an error on `builder`.
Shape BroadcastShapes(GraphBuilder& builder, const Shape& a, const Shape& b);

// The axes in [begin, end).
Axes AxisRange(int begin, int end);

// Lists of sizes or coordinates, end to end, and the part of one in [begin, end).
Shape Join(std::initializer_list<Shape> parts);
Shape Part(const Shape& list, int begin, int end);

PartialIndex Known(const Index& index);

// Widens the 4-bit (or 2-bit) fields of bytes along the last axis, lowest first.
Array UnpackBits(const Array& bytes, int bits);

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_ARRAY_H_
