#include "engine/graph/fn.h"

#include <array>
#include <cstddef>
#include <string_view>

namespace inferd {

int Arity(Fn fn) {
  if (fn == Fn::kSelect) return 3;
  return fn >= Fn::kAdd ? 2 : 1;
}

bool IsPredicate(Fn fn) {
  return fn == Fn::kIsNan || fn == Fn::kIsInf || (fn >= Fn::kEqual && fn <= Fn::kLessEqual);
}

std::string_view FnName(Fn fn) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"cast",       "bitcast", "copy",  "neg",     "abs",        "sign",        "floor",  "ceil",
       "round",      "sqrt",    "rsqrt", "exp",     "expm1",      "log",         "log1p",  "sin",
       "cos",        "tan",     "asin",  "acos",    "atan",       "sinh",        "cosh",   "tanh",
       "asinh",      "acosh",   "atanh", "sigmoid", "erf",        "erfc",        "is_nan", "is_inf",
       "not",        "add",     "sub",   "mul",     "div",        "rem",         "pow",    "min",
       "max",        "and",     "or",    "xor",     "shift_left", "shift_right", "equal",  "less",
       "less_equal", "select"});
  static_assert(kNames.size() == static_cast<size_t>(Fn::kSelect) + 1);
  return kNames[static_cast<size_t>(fn)];
}

}  // namespace inferd
