// The text of the math library: the kernel dialect, with these additions that math_library.cc
// expands.
//
//   $                       The type that the text is instantiated for, also inside names.
//   1.5, INF, NAN           A constant of that type.
//   POLY(x; 1, -0.5, 1/24)  A polynomial in the variable x, lowest power first.

#ifndef INFERD_ENGINE_KERNELS_MATH_MATH_SOURCE_H_
#define INFERD_ENGINE_KERNELS_MATH_MATH_SOURCE_H_

#include <string_view>

namespace inferd {

extern const std::string_view kFloatMathSource;    // For float.
extern const std::string_view kDoubleMathSource;   // For double.
extern const std::string_view kRealMathSource;     // For both.
extern const std::string_view kIntegerMathSource;  // For int, uint, i64 and u64.

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_MATH_MATH_SOURCE_H_
