#include "engine/passes/batch_proof.h"

#include "engine/graph/graph.h"

namespace inferd {

BatchVerdict ProveBatching(const Graph& /*graph*/) {
  return {BatchVerdict::kUnproven, "rows are not followed yet"};
}

}  // namespace inferd
