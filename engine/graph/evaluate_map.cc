#include "engine/graph/evaluate_map.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "engine/graph/dtype.h"
#include "engine/graph/fn.h"
#include "engine/graph/tensor.h"

namespace inferd {
namespace {

uint64_t IntegerPower(uint64_t base, uint64_t exponent) {
  uint64_t result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if ((exponent & 1) != 0) result *= base;
  }
  return result;
}

Tensor Cast(const Tensor& x, DType type) {
  const int64_t count = x.size();
  if (IsFloat(x.dtype) || (x.dtype == DType::kU64 && IsFloat(type))) {
    std::vector<double> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = x.DoubleAt(i);
    return Tensor::FromDoubles(type, x.dims, values);
  }
  std::vector<int64_t> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = x.IntAt(i);
  return Tensor::FromInts(type, x.dims, values);
}

Tensor Select(const Tensor& condition, const Tensor& a, const Tensor& b) {
  const size_t size = SizeOf(a.dtype);
  std::vector<std::byte> bytes(a.bytes.size());
  for (size_t i = 0; i < condition.bytes.size(); ++i) {
    const Tensor& chosen = condition.bytes[i] != std::byte{0} ? a : b;
    std::memcpy(&bytes[i * size], &chosen.bytes[i * size], size);
  }
  return Tensor::FromBytes(a.dtype, a.dims, std::move(bytes));
}

}  // namespace

double ApplyFn(Fn fn, DType /*type*/, double a, double b) {
  switch (fn) {
    case Fn::kNeg:
      return -a;
    case Fn::kAbs:
      return std::abs(a);
    case Fn::kSign:
      return a == 0 || std::isnan(a) ? a : std::copysign(1.0, a);
    case Fn::kFloor:
      return std::floor(a);
    case Fn::kCeil:
      return std::ceil(a);
    case Fn::kRound:
      return std::nearbyint(a);
    case Fn::kSqrt:
      return std::sqrt(a);
    case Fn::kRsqrt:
      return 1 / std::sqrt(a);
    case Fn::kExp:
      return std::exp(a);
    case Fn::kExpm1:
      return std::expm1(a);
    case Fn::kLog:
      return std::log(a);
    case Fn::kLog1p:
      return std::log1p(a);
    case Fn::kSin:
      return std::sin(a);
    case Fn::kCos:
      return std::cos(a);
    case Fn::kTan:
      return std::tan(a);
    case Fn::kAsin:
      return std::asin(a);
    case Fn::kAcos:
      return std::acos(a);
    case Fn::kAtan:
      return std::atan(a);
    case Fn::kSinh:
      return std::sinh(a);
    case Fn::kCosh:
      return std::cosh(a);
    case Fn::kTanh:
      return std::tanh(a);
    case Fn::kAsinh:
      return std::asinh(a);
    case Fn::kAcosh:
      return std::acosh(a);
    case Fn::kAtanh:
      return std::atanh(a);
    case Fn::kSigmoid:
      return 1 / (1 + std::exp(-a));
    case Fn::kErf:
      return std::erf(a);
    case Fn::kErfc:
      return std::erfc(a);
    case Fn::kIsNan:
      return std::isnan(a) ? 1 : 0;
    case Fn::kIsInf:
      return std::isinf(a) ? 1 : 0;
    case Fn::kAdd:
      return a + b;
    case Fn::kSub:
      return a - b;
    case Fn::kMul:
      return a * b;
    case Fn::kDiv:
      return a / b;
    case Fn::kRem:
      return std::fmod(a, b);
    case Fn::kPow:
      return std::pow(a, b);
    case Fn::kMin:
      return a < b || std::isnan(a) ? a : b;
    case Fn::kMax:
      return a > b || std::isnan(a) ? a : b;
    case Fn::kEqual:
      return a == b ? 1 : 0;
    case Fn::kLess:
      return a < b ? 1 : 0;
    case Fn::kLessEqual:
      return a <= b ? 1 : 0;
    default:
      return a;
  }
}

int64_t ApplyFn(Fn fn, DType type, int64_t a, int64_t b) {
  const bool is_signed = IsSignedInteger(type);
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const auto wrap = [](uint64_t bits) { return static_cast<int64_t>(bits); };
  const bool less = is_signed ? a < b : x < y;
  const bool negative = is_signed && a < 0;
  const bool shifts_out = std::cmp_greater_equal(y, 8 * SizeOf(type));
  switch (fn) {
    case Fn::kNeg:
      return wrap(-x);
    case Fn::kAbs:
      return negative ? wrap(-x) : a;
    case Fn::kSign:
      return negative ? -1 : int64_t{a != 0};
    case Fn::kIsNan:
    case Fn::kIsInf:
      return 0;
    case Fn::kNot:
      return type == DType::kBool ? int64_t{a == 0} : ~a;
    case Fn::kAdd:
      return wrap(x + y);
    case Fn::kSub:
      return wrap(x - y);
    case Fn::kMul:
      return wrap(x * y);
    case Fn::kDiv:
      if (b == 0) return 0;
      return !is_signed ? wrap(x / y) : b == -1 ? wrap(-x) : a / b;
    case Fn::kRem:
      if (b == 0) return 0;
      return !is_signed ? wrap(x % y) : b == -1 ? 0 : a % b;
    case Fn::kPow:
      // A negative power truncates to zero, unless the base is 1 or -1.
      return is_signed && b < 0 && a != 1 && a != -1 ? 0 : wrap(IntegerPower(x, y));
    case Fn::kMin:
      return less ? a : b;
    case Fn::kMax:
      return less ? b : a;
    case Fn::kAnd:
      return a & b;
    case Fn::kOr:
      return a | b;
    case Fn::kXor:
      return a ^ b;
    case Fn::kShiftLeft:
      return shifts_out ? 0 : wrap(x << y);
    case Fn::kShiftRight:
      if (shifts_out) return negative ? -1 : 0;
      return is_signed ? a >> y : wrap(x >> y);
    case Fn::kEqual:
      return int64_t{a == b};
    case Fn::kLess:
      return int64_t{less};
    case Fn::kLessEqual:
      return int64_t{less || a == b};
    default:
      return a;
  }
}

Tensor EvaluateMap(Fn fn, DType result_type, std::span<const Tensor> operands) {
  const Tensor& a = operands.front();
  const Tensor& b = operands.back();
  if (fn == Fn::kBitcast || fn == Fn::kCopy) return {result_type, a.dims, a.bytes, a.owner};
  if (fn == Fn::kCast) return Cast(a, result_type);
  if (fn == Fn::kSelect) return Select(a, operands[1], b);
  const int64_t count = a.size();
  if (IsFloat(a.dtype)) {
    std::vector<double> values(count);
    for (int64_t i = 0; i < count; ++i)
      values[i] = ApplyFn(fn, a.dtype, a.DoubleAt(i), b.DoubleAt(i));
    return Tensor::FromDoubles(result_type, a.dims, values);
  }
  std::vector<int64_t> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = ApplyFn(fn, a.dtype, a.IntAt(i), b.IntAt(i));
  return Tensor::FromInts(result_type, a.dims, values);
}

Tensor FoldIdentity(Fn fn, DType type) {
  // Conversion saturates, which turns the infinities into an integer type's limits.
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  double value = fn == Fn::kMul ? 1 : 0;
  if (fn == Fn::kMin) value = kInfinity;
  if (fn == Fn::kMax && type != DType::kBool) value = -kInfinity;
  return Tensor::FromDoubles(type, {}, {&value, 1});
}

}  // namespace inferd
