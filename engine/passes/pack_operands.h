#ifndef INFERD_ENGINE_PASSES_PACK_OPERANDS_H_
#define INFERD_ENGINE_PASSES_PACK_OPERANDS_H_

#include "absl/status/statusor.h"
#include "engine/graph/graph.h"
#include "engine/passes/optimize.h"

namespace inferd {

// Copies weights into the order in which their kernels read them, and likewise the few activations
// that a product would otherwise gather many times over. If products round fp32, an operand that
// is given in it is copied too, so that it can be stored as they want it. Runs after all other
// passes.
absl::StatusOr<Graph> PackOperands(const Graph& graph, const OptimizeOptions& options);

}  // namespace inferd

#endif  // INFERD_ENGINE_PASSES_PACK_OPERANDS_H_
