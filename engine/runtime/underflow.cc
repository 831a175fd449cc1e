#include "engine/runtime/underflow.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "engine/graph/dtype.h"

namespace inferd {
namespace {

constexpr float kLeastNormal = 0x1p-14F;
constexpr int64_t kSamples = 16;

// The largest magnitude among every `step`th element of [begin, end), or any that is normal.
float Peak(const Tensor& input, int64_t begin, int64_t end, int64_t step) {
  float peak = 0;
  for (int64_t i = begin; i < end && peak < kLeastNormal; i += step) {
    float value = 0;
    std::memcpy(&value, &input.bytes[i * sizeof(value)], sizeof(value));
    peak = std::max(peak, std::abs(value));
  }
  return peak;
}

}  // namespace

bool UnderflowsFp16(const Tensor& input) {
  const int64_t size = input.size();
  if (input.dtype != DType::kF32 || size == 0) return false;
  // In a short row, small values are as likely to be chance as a scale.
  const bool by_rows = !input.dims.empty() && size / input.dims[0] >= kSamples;
  const int64_t length = by_rows ? size / input.dims[0] : size;
  for (int64_t begin = 0; begin < size; begin += length) {
    const float sampled = Peak(input, begin, begin + length, (length / kSamples) | 1);
    if (sampled == 0 || sampled >= kLeastNormal) continue;
    if (Peak(input, begin, begin + length, 1) < kLeastNormal) return true;
  }
  return false;
}

}  // namespace inferd
