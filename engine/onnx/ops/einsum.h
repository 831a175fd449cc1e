#ifndef INFERD_ENGINE_ONNX_OPS_EINSUM_H_
#define INFERD_ENGINE_ONNX_OPS_EINSUM_H_

#include <span>
#include <string_view>

#include "engine/onnx/array.h"

namespace inferd::importer {

// As numpy.einsum, multiplying from left to right. `operands` must not be empty.
Array Einsum(std::string_view equation, std::span<const Array> operands);

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_OPS_EINSUM_H_
