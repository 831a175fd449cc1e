#ifndef INFERD_ENGINE_PASSES_PACK_OPERANDS_H_
#define INFERD_ENGINE_PASSES_PACK_OPERANDS_H_

#include "absl/status/statusor.h"
#include "engine/graph/graph.h"

namespace inferd {

// Copies weights into the order in which their kernels read them, and likewise the few activations
// that a product would otherwise gather many times over. With `fp16`, an operand that is given in
// fp32 is copied too, so that it can be stored narrower. Runs after all other passes.
absl::StatusOr<Graph> PackOperands(const Graph& graph, bool fp16);

}  // namespace inferd

#endif  // INFERD_ENGINE_PASSES_PACK_OPERANDS_H_
