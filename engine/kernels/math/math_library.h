// The functions that kernels call in place of drivers' built-ins, whose precision and special cases
// Vulkan leaves open. The function `stem` on the register type `type` is named stem_type.
//
// The float and double functions follow C at signed zeros, infinities and NaN. A device may flush
// subnormal operands and results to zero. Errors, in units in the last place, given a hardware exp2
// and division that are within 3:
//
//   exact  rem, and pow where the exponent is a small whole number and the result is representable
//   1      div
//   4      exp log log1p sin cos atan tanh erf
//   8      expm1 sigmoid tan asin acos sinh cosh asinh acosh atanh
//   12     erfc, and pow on floats
//   2^11   pow on doubles
//
// Near their zeros, sin, cos and tan may be off by a further 2^-60 for doubles.
//
// The quick_ functions take floats whose result is bound for fp16. Their error is under 5e-4 of the
// result plus 3e-7.

#ifndef INFERD_ENGINE_KERNELS_MATH_MATH_LIBRARY_H_
#define INFERD_ENGINE_KERNELS_MATH_MATH_LIBRARY_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace inferd {

// Constants as bit patterns, which no compiler can round.
std::string FloatLiteral(float value);
std::string DoubleLiteral(double value);
std::string U64Literal(uint64_t value);

bool HasMathFunction(std::string_view name);

// The definitions of the named functions and of all that they call, each once and callees first.
std::string DefineMathFunctions(std::span<const std::string> names);

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_MATH_MATH_LIBRARY_H_
