#include "engine/passes/optimize.h"

#include "absl/status/statusor.h"
#include "engine/graph/graph.h"
#include "engine/passes/rewriter.h"

namespace inferd {

absl::StatusOr<Graph> Optimize(const Graph& graph, const OptimizeOptions& /*options*/) {
  return Rewriter(graph).Run([](Value) { return nullptr; });
}

}  // namespace inferd
