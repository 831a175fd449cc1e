// Inputs for trying out a model of which nothing is known, and a measure of its outputs.

#ifndef INFERD_ENGINE_GRAPH_TRIAL_DATA_H_
#define INFERD_ENGINE_GRAPH_TRIAL_DATA_H_

#include <cstdint>

#include "engine/graph/dtype.h"
#include "engine/graph/tensor.h"

namespace inferd {

// Floats lie between 0 and 1. Other types are mostly 1 and sometimes 0, which suits masks, segment
// numbers and indices alike.
Tensor RandomTensor(DType dtype, Dims dims, uint64_t seed);

// The relative L2 error of a tensor of the reference's size. NaNs and infinities may match.
double RelativeDifference(const Tensor& tensor, const Tensor& reference);

}  // namespace inferd

#endif  // INFERD_ENGINE_GRAPH_TRIAL_DATA_H_
