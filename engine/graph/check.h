#ifndef INFERD_ENGINE_GRAPH_CHECK_H_
#define INFERD_ENGINE_GRAPH_CHECK_H_

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "engine/graph/graph.h"

namespace inferd {

// InvalidArgument if a size is negative at these symbols, or the shape is too large to index.
absl::Status CheckShape(const Shape& shape, std::span<const int64_t> symbols);

// InvalidArgument unless the types and shapes of `node` and its inputs are as graph.h says.
absl::Status CheckOperands(const Node& node);

}  // namespace inferd

#endif  // INFERD_ENGINE_GRAPH_CHECK_H_
