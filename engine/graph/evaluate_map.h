// The arithmetic of the evaluator. Floats are held as double and the other types as int64_t.

#ifndef INFERD_ENGINE_GRAPH_EVALUATE_MAP_H_
#define INFERD_ENGINE_GRAPH_EVALUATE_MAP_H_

#include <cstdint>
#include <span>

#include "engine/graph/dtype.h"
#include "engine/graph/fn.h"
#include "engine/graph/tensor.h"

namespace inferd {

// A function of one or two operands of `type`, other than a cast. The result is not yet rounded or
// wrapped to the type.
double ApplyFn(Fn fn, DType type, double a, double b);
int64_t ApplyFn(Fn fn, DType type, int64_t a, int64_t b);

Tensor EvaluateMap(Fn fn, DType result_type, std::span<const Tensor> operands);

// The scalar that folding nothing with kAdd, kMul, kMin or kMax gives.
Tensor FoldIdentity(Fn fn, DType type);

}  // namespace inferd

#endif  // INFERD_ENGINE_GRAPH_EVALUATE_MAP_H_
