#ifndef INFERD_ENGINE_PASSES_OPTIMIZE_H_
#define INFERD_ENGINE_PASSES_OPTIMIZE_H_

#include "absl/status/statusor.h"
#include "engine/graph/graph.h"

namespace inferd {

struct OptimizeOptions {
  // Rewrite large fp32 products as bf16 products of split operands, for a matrix unit.
  bool split_fp32_products = false;

  bool fp16 = false;  // As in FuseOptions.
  bool tf32 = false;

  // With `fp16`, let products normalise their own operands.
  bool fold_norms = false;

  bool in_loop = false;  // Whether the graph is a loop's body, where each kernel counts many times.
};

// An equivalent graph that fuses better, with the same inputs, symbols and guards, and its ReadSize
// nodes in the same order. Leaves the bodies of loops as they are.
absl::StatusOr<Graph> Optimize(const Graph& graph, const OptimizeOptions& options);

}  // namespace inferd

#endif  // INFERD_ENGINE_PASSES_OPTIMIZE_H_
