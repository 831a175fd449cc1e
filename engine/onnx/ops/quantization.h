#ifndef INFERD_ENGINE_ONNX_OPS_QUANTIZATION_H_
#define INFERD_ENGINE_ONNX_OPS_QUANTIZATION_H_

#include "engine/onnx/array.h"

namespace inferd::importer {

// (x - zero_point) * scale, in fp32. A null zero point is 0.
Array Dequantize(const Array& x, const Array& scale, const Array& zero_point);

// What is left of `x` after DynamicQuantizeLinear and its inverse.
Array RoundToBytes(const Array& x);

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_OPS_QUANTIZATION_H_
