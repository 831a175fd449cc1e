#include "engine/passes/half_precision.h"

#include <vector>

#include "engine/graph/graph.h"

namespace inferd {

std::vector<bool> FindHalfPrecisionValues(const Graph& graph) {
  return std::vector<bool>(graph.nodes.size());
}

}  // namespace inferd
