// Arithmetic, comparisons, logic and casts.

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "engine/graph/views.h"
#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"
#include "engine/onnx/ops/float_sizes.h"

namespace inferd::importer {
namespace {

// Before opset 7, `axis` could align the second operand with any axis of the first.
std::pair<Array, Array> Operands(Call& c) {
  const Array a = c.input(0);
  const Array b = c.input(1);
  if (c.opset() >= 7 || !c.Has("axis")) return {a, b};
  return {a, b.Trailing(a.rank() - b.rank() - a.Axis(c.Int("axis")).value_or(0))};
}

template <Fn kFn>
Outputs Unary(Call& c) {
  return Apply(kFn, c.input(0));
}

template <Fn kFn>
Outputs Binary(Call& c) {
  const auto [a, b] = Operands(c);
  return Apply(kFn, a, b);
}

template <Fn kFn>
Outputs Swapped(Call& c) {
  const auto [a, b] = Operands(c);
  return Apply(kFn, b, a);
}

// As a balanced tree, which kernels with few bindings can cut into few pieces.
Array Fold(Fn fn, std::span<const Array> parts) {
  if (parts.size() == 1) return parts[0];
  const size_t half = (parts.size() + 1) / 2;
  const Array first = Fold(fn, parts.first(half));
  return Apply(fn, first, Fold(fn, parts.subspan(half)));
}

template <Fn kFn>
Outputs Variadic(Call& c) {
  return Fold(kFn, c.inputs());
}

Outputs Mean(Call& c) {
  std::vector<Array> parts = c.inputs();
  for (Array& part : parts) part = part.Wide();
  return (Fold(Fn::kAdd, parts) / static_cast<double>(parts.size())).Cast(c.input(0).dtype());
}

Outputs Reciprocal(Call& c) { return 1 / c.input(0); }

Outputs Mod(Call& c) {
  const Array divisor = c.input(1);
  const Array rest = Apply(Fn::kRem, c.input(0), divisor);
  if (c.Flag("fmod") || !(IsSignedInteger(rest.dtype()) || IsFloat(rest.dtype()))) return rest;
  const Array signs_differ = ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0));
  return Where(signs_differ, rest + divisor, rest);
}

std::optional<Array> SmallPower(const Array& x, double exponent) {
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (exponent == 4) return (x * x) * (x * x);
  if (!IsFloat(x.dtype())) return std::nullopt;
  if (exponent == 0.5) return Sqrt(x);
  if (exponent == -0.5) return Apply(Fn::kRsqrt, x);
  if (exponent == -1) return 1 / x;
  return std::nullopt;
}

Outputs Pow(Call& c) {
  const auto [x, y] = Operands(c);
  if (const Tensor* exponent = AsUniform(y.value())) {
    if (const std::optional<Array> power = SmallPower(x, exponent->DoubleAt(0))) {
      return power->Broadcast(BroadcastShapes(c.builder(), x.shape(), y.shape()));
    }
  }
  if (x.dtype() == y.dtype()) return Apply(Fn::kPow, x, y);
  if (!IsFloat(y.dtype()) && !IsFloat(x.dtype())) return Apply(Fn::kPow, x, y.Cast(x.dtype()));
  const Array base = x.Wide();
  const Array power = Apply(Fn::kPow, base, y.Cast(base.dtype()));
  if (IsFloat(x.dtype())) return power.Cast(x.dtype());
  // A float result a hair below a whole power would be cut to the integer before it.
  const Array whole = y.Cast(x.dtype());
  return Where(Equal(whole.Cast(y.dtype()), y), Apply(Fn::kPow, x, whole), power.Cast(x.dtype()));
}

Outputs BitShift(Call& c) {
  const bool left = c.Choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return Apply(left ? Fn::kShiftLeft : Fn::kShiftRight, c.input(0), c.input(1));
}

Outputs IsInf(Call& c) {
  const Array x = c.input(0);
  Array infinite = Apply(Fn::kIsInf, x);
  if (!c.Flag("detect_negative", true)) infinite = infinite & (x > 0);
  if (!c.Flag("detect_positive", true)) infinite = infinite & (x < 0);
  return infinite;
}

Outputs Select(Call& c) { return Where(c.input(0), c.input(1), c.input(2)); }

Outputs Clip(Call& c) {
  Array x = c.input(0);
  if (c.Has("min")) x = Max(x, c.Float("min"));
  if (c.optional(1)) x = Max(x, c.input(1).Reshape({}));
  if (c.Has("max")) x = Min(x, c.Float("max"));
  if (c.optional(2)) x = Min(x, c.input(2).Reshape({}));
  return x;
}

Outputs Cast(Call& c) { return CastKeepingSizes(c.input(0), c.Type("to")); }

Outputs CastLike(Call& c) {
  if (c.item(1).is_4_bit) return c.Unsupported("casts to int4");
  return CastKeepingSizes(c.input(0), c.input(1).dtype());
}

Outputs BitCast(Call& c) {
  const DType to = c.Type("to");
  return to == DType::kBool ? c.input(0).Bitcast(DType::kU8).Cast(to) : c.input(0).Bitcast(to);
}

Outputs Identity(Call& c) { return {c.item(0)}; }

constexpr Operator kOperators[] = {
    {"Abs", Unary<Fn::kAbs>},
    {"Acos", Unary<Fn::kAcos>},
    {"Acosh", Unary<Fn::kAcosh>},
    {"Add", Binary<Fn::kAdd>},
    {"And", Binary<Fn::kAnd>},
    {"Asin", Unary<Fn::kAsin>},
    {"Asinh", Unary<Fn::kAsinh>},
    {"Atan", Unary<Fn::kAtan>},
    {"Atanh", Unary<Fn::kAtanh>},
    {"BitCast", BitCast},
    {"BitShift", BitShift},
    {"BitwiseAnd", Binary<Fn::kAnd>},
    {"BitwiseNot", Unary<Fn::kNot>},
    {"BitwiseOr", Binary<Fn::kOr>},
    {"BitwiseXor", Binary<Fn::kXor>},
    {"Cast", Cast, "A float outside an integer type's range saturates, and NaN gives 0."},
    {"CastLike", CastLike},
    {"Ceil", Unary<Fn::kCeil>},
    {"Clip", Clip},
    {"Cos", Unary<Fn::kCos>},
    {"Cosh", Unary<Fn::kCosh>},
    {"Div", Binary<Fn::kDiv>, "An integer divided by zero gives 0."},
    {"Equal", Binary<Fn::kEqual>},
    {"Erf", Unary<Fn::kErf>},
    {"Exp", Unary<Fn::kExp>},
    {"Floor", Unary<Fn::kFloor>},
    {"Greater", Swapped<Fn::kLess>},
    {"GreaterOrEqual", Swapped<Fn::kLessEqual>},
    {"Identity", Identity},
    {"IsInf", IsInf},
    {"IsNaN", Unary<Fn::kIsNan>},
    {"Less", Binary<Fn::kLess>},
    {"LessOrEqual", Binary<Fn::kLessEqual>},
    {"Log", Unary<Fn::kLog>},
    {"Max", Variadic<Fn::kMax>},
    {"Mean", Mean},
    {"Min", Variadic<Fn::kMin>},
    {"Mod", Mod},
    {"Mul", Binary<Fn::kMul>},
    {"Neg", Unary<Fn::kNeg>},
    {"Not", Unary<Fn::kNot>},
    {"Or", Binary<Fn::kOr>},
    {"Pow", Pow},
    {"Reciprocal", Reciprocal},
    {"Round", Unary<Fn::kRound>},
    {"Sign", Unary<Fn::kSign>},
    {"Sin", Unary<Fn::kSin>},
    {"Sinh", Unary<Fn::kSinh>},
    {"Sqrt", Unary<Fn::kSqrt>},
    {"Sub", Binary<Fn::kSub>},
    {"Sum", Variadic<Fn::kAdd>},
    {"Tan", Unary<Fn::kTan>},
    {"Where", Select},
    {"Xor", Binary<Fn::kXor>},
    {"com.microsoft.BiasAdd", Variadic<Fn::kAdd>},
};

}  // namespace

Family ElementwiseOperators() { return {"Arithmetic and logic", kOperators}; }

}  // namespace inferd::importer
