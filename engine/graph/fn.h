// The element-wise functions.

#ifndef INFERD_ENGINE_GRAPH_FN_H_
#define INFERD_ENGINE_GRAPH_FN_H_

#include <cstdint>
#include <string_view>

namespace inferd {

// Operands share one type, which is also the result's unless noted. Floats follow IEEE 754 and C's
// math library; fp16 and bf16 are computed in fp32, and rounded only by kCast and when stored.
// Integers wrap.
enum class Fn : uint8_t {
  // To the node's type. Floats truncate toward zero and saturate, and NaN gives 0.
  kCast,
  kBitcast,  // To the node's type, of the same size.
  kCopy,     // The operand itself, but never simplified away: it puts a view into memory.

  kNeg,
  kAbs,
  kSign,
  kFloor,
  kCeil,
  kRound,  // Half to even.
  kSqrt,
  kRsqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kTanh,
  kAsinh,
  kAcosh,
  kAtanh,
  kSigmoid,
  kErf,
  kErfc,
  kIsNan,
  kIsInf,  // To bool.
  kNot,    // Logical on bool, bitwise on integers; likewise kAnd, kOr and kXor.

  kAdd,
  kSub,
  kMul,
  kDiv,  // Integers truncate toward zero, and x / 0 is 0.
  kRem,  // With the dividend's sign, as C's % and fmod. For integers x % 0 is 0.
  kPow,
  kMin,
  kMax,  // NaN if either operand is.
  kAnd,
  kOr,
  kXor,
  kShiftLeft,
  kShiftRight,  // Shifting by the type's width or more shifts everything out.
  kEqual,
  kLess,
  kLessEqual,  // To bool.

  kSelect,  // (bool, if true, if false)
};

int Arity(Fn fn);
bool IsPredicate(Fn fn);         // Whether the result is a bool, whatever the operands.
std::string_view FnName(Fn fn);  // Lower case, an identifier.

}  // namespace inferd

#endif  // INFERD_ENGINE_GRAPH_FN_H_
