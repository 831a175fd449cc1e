// How a product's operands reach it: as they lie in memory, or through a kernel of their own.

#ifndef INFERD_ENGINE_PASSES_OPERANDS_H_
#define INFERD_ENGINE_PASSES_OPERANDS_H_

#include <vector>

#include "absl/container/flat_hash_set.h"
#include "engine/graph/graph.h"

namespace inferd {

using UserLists = std::vector<std::vector<Value>>;  // As from Users().

// Whether neighbours along the last axis are neighbours in memory, in runs of kOperandVector.
bool IsContiguous(Value node);
inline constexpr int kOperandVector = 8;  // Elements in one load of a matrix unit.

// The Concat nodes that need not be stored, because only products read them, and those can fetch
// whole vectors from each part.
absl::flat_hash_set<Value> FindConcatsReadInParts(const Graph& graph, const UserLists& users);

// By node id, whether it is a product, or element-wise work that can join a product's kernel.
std::vector<bool> FindEpilogues(const Graph& graph);

}  // namespace inferd

#endif  // INFERD_ENGINE_PASSES_OPERANDS_H_
