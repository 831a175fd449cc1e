#ifndef INFERD_ENGINE_RUNTIME_UNDERFLOW_H_
#define INFERD_ENGINE_RUNTIME_UNDERFLOW_H_

#include "engine/graph/tensor.h"

namespace inferd {

// Whether a row of an fp32 input is so small throughout that fp16 would lose its digits. It samples
// each row, and so is quick on ordinary data and on zeros, but may miss a row that is mostly zeros.
bool UnderflowsFp16(const Tensor& input);

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_UNDERFLOW_H_
