#include "engine/kernels/math/scalar_math.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/graph/dtype.h"
#include "engine/graph/evaluate_map.h"
#include "engine/graph/fn.h"
#include "engine/graph/tensor.h"
#include "engine/kernels/math/math_library.h"

namespace inferd {
namespace {

int BitsOf(DType type) { return 8 * SizeOf(type); }

// The unsigned register type as wide as that of `type`.
std::string_view UnsignedType(DType type) { return SizeOf(type) == 8 ? "u64" : "uint"; }

std::string Convert(std::string_view type, std::string_view value) {
  return absl::StrCat("CAST(", type, ", ", value, ")");
}

std::string Infix(std::string_view a, std::string_view op, std::string_view b) {
  return absl::StrCat("(", a, " ", op, " ", b, ")");
}

std::string Select(std::string_view condition, std::string_view a, std::string_view b) {
  return absl::StrCat("(", condition, " ? ", a, " : ", b, ")");
}

// `bits` holds the value, extended to 64 bits.
std::string IntegerLiteral(DType type, uint64_t bits) {
  const std::string pattern =
      SizeOf(type) == 8 ? U64Literal(bits) : absl::StrFormat("0x%xu", static_cast<uint32_t>(bits));
  return IsSignedInteger(type) ? Convert(RegisterType(type), pattern) : pattern;
}

std::string RealLiteral(DType type, double value) {
  return type == DType::kF64 ? DoubleLiteral(value) : FloatLiteral(static_cast<float>(value));
}

std::string BoolLiteral(bool value) { return value ? "true" : "false"; }

std::string SmallLiteral(DType type, int value) {
  if (type == DType::kBool) return BoolLiteral(value != 0);
  return IsFloat(type) ? RealLiteral(type, value) : IntegerLiteral(type, value);
}

uint64_t Largest(DType integer) {
  return ~uint64_t{0} >> (64 - BitsOf(integer) + (IsSignedInteger(integer) ? 1 : 0));
}

uint64_t Smallest(DType integer) { return IsSignedInteger(integer) ? ~Largest(integer) : 0; }

// The integer of `type` that the low bits of `value`, of any integer register type, spell.
std::string Wrap(DType type, std::string_view value) {
  if (SizeOf(type) >= 4) return Convert(RegisterType(type), value);
  const std::string bits = Convert("uint", value);
  if (!IsSignedInteger(type)) return Infix(bits, "&", IntegerLiteral(type, Largest(type)));
  const std::string spare = absl::StrCat(32 - BitsOf(type));
  return Infix(Convert("int", Infix(bits, "<<", spare)), ">>", spare);
}

// Signed overflow is undefined in OpenCL C.
std::string Wrapping(DType type, std::string_view a, std::string_view op, std::string_view b) {
  return Wrap(type, Infix(Convert(UnsignedType(type), a), op, Convert(UnsignedType(type), b)));
}

// The dialect's shifts are undefined from the register's width on.
std::string Shift(Fn fn, DType type, std::string_view value, std::string_view amount) {
  const std::string_view unsigned_type = UnsignedType(type);
  const std::string last_bit = absl::StrCat(BitsOf(type) - 1);
  const std::string in_range =
      Infix(Convert(unsigned_type, amount), "<=", Convert(unsigned_type, last_bit));
  const std::string count = Select(in_range, Convert("int", amount), last_bit);
  if (fn == Fn::kShiftRight && IsSignedInteger(type)) return Infix(value, ">>", count);
  const std::string shifted =
      Infix(Convert(unsigned_type, value), fn == Fn::kShiftLeft ? "<<" : ">>", count);
  return Select(in_range, Wrap(type, shifted), SmallLiteral(type, 0));
}

// The operator of a function that is one on the types that have it.
std::string_view Operator(Fn fn) {
  switch (fn) {
    case Fn::kAdd:
      return "+";
    case Fn::kSub:
      return "-";
    case Fn::kMul:
      return "*";
    case Fn::kAnd:
      return "&";
    case Fn::kOr:
      return "|";
    case Fn::kXor:
      return "^";
    case Fn::kEqual:
      return "==";
    case Fn::kLess:
      return "<";
    case Fn::kLessEqual:
      return "<=";
    default:
      return "";
  }
}

// The dialect's name for a float function that every driver gets right.
std::string_view BuiltIn(Fn fn) {
  switch (fn) {
    case Fn::kAbs:
      return "FABS";
    case Fn::kFloor:
      return "floor";
    case Fn::kCeil:
      return "ceil";
    case Fn::kSqrt:
      return "sqrt";
    case Fn::kRsqrt:
      return "RSQRT";
    default:
      return "";
  }
}

}  // namespace

std::string_view RegisterType(DType type) {
  if (type == DType::kBool) return "bool";
  if (IsFloat(type)) return type == DType::kF64 ? "double" : "float";
  if (IsSignedInteger(type)) return type == DType::kI64 ? "i64" : "int";
  return UnsignedType(type);
}

std::string Literal(const Tensor& tensor, int64_t index) {
  if (tensor.dtype == DType::kBool) return BoolLiteral(tensor.IntAt(index) != 0);
  if (IsFloat(tensor.dtype)) return RealLiteral(tensor.dtype, tensor.DoubleAt(index));
  return IntegerLiteral(tensor.dtype, tensor.IntAt(index));
}

std::string IdentityLiteral(Fn fn, DType type) { return Literal(FoldIdentity(fn, type)); }

std::string ScalarMath::Apply(Fn fn, DType result_type, DType operand_type,
                              std::span<const std::string> operands) {
  if (fn == Fn::kSelect) return Select(operands[0], operands[1], operands[2]);
  if (fn == Fn::kCast) return Cast(operand_type, result_type, operands[0]);
  if (fn == Fn::kBitcast) return FromBits(result_type, ToBits(operand_type, operands[0]));
  if (operand_type == DType::kBool) return ApplyToBools(fn, operands);
  if (IsFloat(operand_type)) return ApplyToFloats(fn, operand_type, operands);
  return ApplyToIntegers(fn, operand_type, operands);
}

std::string ScalarMath::ToBits(DType type, const std::string& value) {
  switch (type) {
    case DType::kBool:
      return Select(value, "1u", "0u");
    case DType::kF16:
      return absl::StrCat("PACK_HALVES(", value, ", ", FloatLiteral(0), ")");
    case DType::kBF16:
      return Call("bf16_bits", type, {&value, 1});
    case DType::kF32:
      return absl::StrCat("AS_UINT(", value, ")");
    case DType::kF64:
      return absl::StrCat("AS_U64(", value, ")");
    case DType::kI8:
      return Wrap(DType::kU8, value);
    case DType::kI16:
      return Wrap(DType::kU16, value);
    default:
      return Convert(UnsignedType(type), value);
  }
}

std::string ScalarMath::FromBits(DType type, const std::string& bits) {
  const std::string group = absl::StrCat("(", bits, ")");
  switch (type) {
    case DType::kBool:
      return Infix(group, "!=", "0u");
    case DType::kF16:
      return absl::StrCat("HALF_LOW", group);
    case DType::kBF16:
      return absl::StrCat("AS_FLOAT", Infix(group, "<<", "16"));
    case DType::kF32:
      return absl::StrCat("AS_FLOAT", group);
    case DType::kF64:
      return absl::StrCat("AS_DOUBLE", group);
    default:
      return Wrap(type, bits);
  }
}

std::string ScalarMath::Definitions() const { return DefineMathFunctions(called_); }

std::string ScalarMath::Cast(DType from, DType to, const std::string& value) {
  if (from == DType::kBool) return Select(value, SmallLiteral(to, 1), SmallLiteral(to, 0));
  if (to == DType::kBool) return Infix(value, "!=", SmallLiteral(from, 0));
  if (IsFloat(to)) {
    const std::string converted = Convert(RegisterType(to), value);
    return SizeOf(to) == 2 ? FromBits(to, ToBits(to, converted)) : converted;
  }
  if (!IsFloat(from)) return Wrap(to, value);
  if (SizeOf(to) >= 4) return Call(absl::StrCat("to_", RegisterType(to)), from, {&value, 1});
  return Convert(RegisterType(to),
                 absl::StrCat("min(max(", Call("to_int", from, {&value, 1}), ", ",
                              static_cast<int64_t>(Smallest(to)), "), ", Largest(to), ")"));
}

std::string ScalarMath::ApplyToFloats(Fn fn, DType type, std::span<const std::string> operands) {
  if (fn == Fn::kNeg) return absl::StrCat("(-", operands[0], ")");
  if (fn == Fn::kIsNan) return Call("isnan", type, operands);
  if (fn == Fn::kIsInf) return Call("isinf", type, operands);
  if (!Operator(fn).empty()) return Infix(operands[0], Operator(fn), operands[1]);
  if (!BuiltIn(fn).empty()) return absl::StrCat(BuiltIn(fn), "(", operands[0], ")");
  const std::string quick = absl::StrCat("quick_", FnName(fn));
  const bool use_quick =
      accuracy_ == Accuracy::kHalf && HasMathFunction(absl::StrCat(quick, "_", RegisterType(type)));
  return Call(use_quick ? quick : FnName(fn), type, operands);
}

std::string ScalarMath::ApplyToIntegers(Fn fn, DType type, std::span<const std::string> operands) {
  const std::string& a = operands.front();
  const std::string& b = operands.back();
  const std::string zero = SmallLiteral(type, 0);
  switch (fn) {
    case Fn::kFloor:
    case Fn::kCeil:
    case Fn::kRound:
      return a;
    case Fn::kIsNan:
    case Fn::kIsInf:
      return BoolLiteral(false);
    case Fn::kNeg:
      return Wrapping(type, zero, "-", a);
    case Fn::kAbs:
      return Select(Infix(a, "<", zero), Wrapping(type, zero, "-", a), a);
    case Fn::kSign:
      return Select(Infix(a, ">", zero), SmallLiteral(type, 1),
                    IsSignedInteger(type) ? Infix(a, ">>", SizeOf(type) == 8 ? "63" : "31") : zero);
    case Fn::kNot:
      return Wrap(type, absl::StrCat("~", a));
    case Fn::kAdd:
    case Fn::kSub:
    case Fn::kMul:
      return Wrapping(type, a, Operator(fn), b);
    case Fn::kDiv:
    case Fn::kRem:
    case Fn::kPow:
      return Wrap(type, Call(FnName(fn), type, operands));
    case Fn::kMin:
      return Select(Infix(a, "<", b), a, b);
    case Fn::kMax:
      return Select(Infix(a, "<", b), b, a);
    case Fn::kShiftLeft:
    case Fn::kShiftRight:
      return Shift(fn, type, a, b);
    default:
      if (!Operator(fn).empty()) return Infix(a, Operator(fn), b);
      return ApplyAs(DType::kF32, fn, type, operands);
  }
}

std::string ScalarMath::ApplyToBools(Fn fn, std::span<const std::string> operands) {
  const std::string& a = operands.front();
  const std::string& b = operands.back();
  const std::string not_a = absl::StrCat("(!", a, ")");
  switch (fn) {
    case Fn::kIsNan:
    case Fn::kIsInf:
      return BoolLiteral(false);
    case Fn::kNot:
      return not_a;
    case Fn::kAnd:
    case Fn::kMul:
    case Fn::kMin:
      return Infix(a, "&&", b);
    case Fn::kOr:
    case Fn::kAdd:
    case Fn::kMax:
      return Infix(a, "||", b);
    case Fn::kXor:
      return Infix(a, "!=", b);
    case Fn::kEqual:
      return Infix(a, "==", b);
    case Fn::kLess:
      return Infix(not_a, "&&", b);
    case Fn::kLessEqual:
      return Infix(not_a, "||", b);
    default:
      return ApplyAs(DType::kU8, fn, DType::kBool, operands);
  }
}

std::string ScalarMath::ApplyAs(DType wider, Fn fn, DType type,
                                std::span<const std::string> operands) {
  std::vector<std::string> widened;
  for (const std::string& operand : operands) widened.push_back(Cast(type, wider, operand));
  return Cast(wider, type, Apply(fn, wider, wider, widened));
}

std::string ScalarMath::Call(std::string_view stem, DType type,
                             std::span<const std::string> operands) {
  const std::string name = absl::StrCat(stem, "_", RegisterType(type));
  if (!std::ranges::contains(called_, name)) called_.push_back(name);
  return absl::StrCat(name, "(", absl::StrJoin(operands, ", "), ")");
}

}  // namespace inferd
