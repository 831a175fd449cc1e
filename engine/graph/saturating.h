// Integer arithmetic that is defined for all operands.

#ifndef INFERD_ENGINE_GRAPH_SATURATING_H_
#define INFERD_ENGINE_GRAPH_SATURATING_H_

#include <cstdint>

namespace inferd {

inline int64_t SaturatingAdd(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (!__builtin_add_overflow(a, b, &sum)) return sum;
  return a < 0 ? INT64_MIN : INT64_MAX;
}

inline int64_t SaturatingMul(int64_t a, int64_t b) {
  int64_t product = 0;
  if (!__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
}

// Rounds down. a / 0 is 0.
inline int64_t FloorQuotient(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return SaturatingMul(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

}  // namespace inferd

#endif  // INFERD_ENGINE_GRAPH_SATURATING_H_
