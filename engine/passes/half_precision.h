#ifndef INFERD_ENGINE_PASSES_HALF_PRECISION_H_
#define INFERD_ENGINE_PASSES_HALF_PRECISION_H_

#include <vector>

#include "engine/graph/graph.h"

namespace inferd {

// For each node id, whether it is an fp32 value that may be stored as fp16. These may not: the
// graph's inputs and outputs, what loops and the host take and give, statistics, arithmetic on
// indices and sizes, and constants out of fp16's range with the chains that they feed.
std::vector<bool> FindHalfPrecisionValues(const Graph& graph);

// For each node id, whether it is made from wide integers, or becomes a whole number or an angle.
// Rounding such a value costs more than its last bits.
std::vector<bool> FindIndexArithmetic(const Graph& graph);

}  // namespace inferd

#endif  // INFERD_ENGINE_PASSES_HALF_PRECISION_H_
