#ifndef INFERD_ENGINE_ONNX_OPS_SLICING_H_
#define INFERD_ENGINE_ONNX_OPS_SLICING_H_

#include <span>
#include <vector>

#include "engine/graph/expr.h"
#include "engine/onnx/array.h"

namespace inferd::importer {

// Consecutive pieces of `x`. Fails unless `lengths` add up to the axis.
std::vector<Array> SplitInto(const Array& x, int axis, std::span<const Expr> lengths);

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_OPS_SLICING_H_
