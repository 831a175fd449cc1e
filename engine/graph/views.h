// Questions about nodes that passes and kernels share.

#ifndef INFERD_ENGINE_GRAPH_VIEWS_H_
#define INFERD_ENGINE_GRAPH_VIEWS_H_

#include <optional>
#include <vector>

#include "engine/graph/expr.h"
#include "engine/graph/graph.h"

namespace inferd {

// Whether `e` divides a coordinate, as the index of a view that merges axes does.
bool HasQuotient(const Expr& e);

// The row-major offset in its input that a View node reads, over its own coordinates.
Expr SourceOffset(Value view);

// Whether `node` is a view that keeps every element of its input, in order.
bool IsReshape(Value node);

// The one-element constant that `node` is, or broadcasts; null otherwise.
const Tensor* AsUniform(Value node);

// Whether `node` is a View or an Iota that is the same all along `axis`.
bool IsBroadcastAlong(Value node, int axis);

// For each node id, the nodes that take it as an input, each once.
std::vector<std::vector<Value>> Users(const Graph& graph);

}  // namespace inferd

#endif  // INFERD_ENGINE_GRAPH_VIEWS_H_
