#ifndef INFERD_ENGINE_KERNELS_STRIDES_H_
#define INFERD_ENGINE_KERNELS_STRIDES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/passes/schedule.h"

namespace inferd {

// For each axis of `node`, how far apart its neighbours are in the largest tensor that the step
// reads for it through a view. Empty if it reads through none.
std::vector<int64_t> ReadStrides(const Step& step, Value node, std::span<const int64_t> symbols);

}  // namespace inferd

#endif  // INFERD_ENGINE_KERNELS_STRIDES_H_
