#include "engine/passes/optimize.h"

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "engine/graph/graph.h"
#include "engine/passes/equalities.h"
#include "engine/passes/pack_operands.h"
#include "engine/passes/passes.h"

namespace inferd {

absl::StatusOr<Graph> Optimize(const Graph& graph, const OptimizeOptions& options) {
  Graph result;
  const Graph* unified = &graph;
  if (!Equalities(graph).empty()) {
    ABSL_ASSIGN_OR_RETURN(result, UnifySizes(graph));
    unified = &result;
  }
  ABSL_ASSIGN_OR_RETURN(result, ChooseAxisOrders(*unified));
  ABSL_ASSIGN_OR_RETURN(result, FoldScales(result));
  ABSL_ASSIGN_OR_RETURN(result, MergeSiblingProducts(result));
  if (options.fp16 && options.fold_norms) {
    ABSL_ASSIGN_OR_RETURN(result, FoldNorms(result));
  }
  ABSL_ASSIGN_OR_RETURN(result, InterleaveGates(result));
  if (options.split_fp32_products) {
    ABSL_ASSIGN_OR_RETURN(result, SplitFp32Products(result));
  } else {
    ABSL_ASSIGN_OR_RETURN(result, MergeSummedProducts(result));
  }
  ABSL_ASSIGN_OR_RETURN(result, SplitLongReductions(result));
  ABSL_ASSIGN_OR_RETURN(result, LimitShuffles(result));
  return PackOperands(result, options);
}

}  // namespace inferd
