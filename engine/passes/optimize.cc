#include "engine/passes/optimize.h"

#include "absl/status/statusor.h"
#include "engine/graph/graph.h"
#include "engine/passes/pack_operands.h"

namespace inferd {

absl::StatusOr<Graph> Optimize(const Graph& graph, const OptimizeOptions& options) {
  return PackOperands(graph, options.fp16);
}

}  // namespace inferd
