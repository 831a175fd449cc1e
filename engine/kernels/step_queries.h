// What generators ask about a step.

#ifndef INFERD_ENGINE_KERNELS_STEP_QUERIES_H_
#define INFERD_ENGINE_KERNELS_STEP_QUERIES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/passes/schedule.h"

namespace inferd {

// The nodes that a step computes, in order, and those of them that are Reduce nodes.
std::vector<Value> NodesIn(const Step& step);
std::vector<Value> ReductionsIn(const Step& step);

// How many lanes fill a vector of the step's narrowest stored type, at most 8.
int PreferredWidth(const Step& step);

// For each axis of `node`, how far apart its neighbours are in the largest tensor that the step
// reads for it through a view. Empty if it reads through none.
std::vector<int64_t> ReadStrides(const Step& step, Value node, std::span<const int64_t> symbols);

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_STEP_QUERIES_H_
