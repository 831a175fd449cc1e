// The heart of fusion: which nodes share a kernel.
//
// A product or a reduction founds a group. Element-wise work on its results, in place, joins it.
// Every other element-wise node floats: it is computed inside whichever kernel needs it, unless it
// is marked to be stored.

#ifndef INFERD_ENGINE_PASSES_GROUPING_H_
#define INFERD_ENGINE_PASSES_GROUPING_H_

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "engine/graph/graph.h"
#include "engine/passes/attention_pattern.h"

namespace inferd {

// What products take into their kernels beyond the element-wise work on their results.
struct Patterns {
  absl::flat_hash_map<Value, AttentionPattern> attentions;  // By second product.
  absl::flat_hash_set<Value> block_sums;                    // See IsBlockSum().
  absl::flat_hash_set<Value> read_in_parts;                 // Concat nodes.
};

// Whether the node needs a loop structure of its own.
bool IsAnchor(Value node);

// Whether the node is in memory without any kernel's help.
bool IsGiven(Value node);

// Sets and reads `stored`, by node id: the values that must be in memory. Marks more where a kernel
// would bind too many buffers or grow too long. Returns each node's anchor, or null if it floats.
std::vector<Value> GroupNodes(const Graph& graph, const std::vector<std::vector<Value>>& users,
                              const Patterns& patterns, int max_buffers, std::vector<bool>& stored);

// Marks the floating nodes that cost more to compute again than to store. Returns whether any were.
bool StoreRepeatedWork(const Graph& graph, const Patterns& patterns,
                       const std::vector<Value>& anchors, std::vector<bool>& stored);

}  // namespace inferd

#endif  // INFERD_ENGINE_PASSES_GROUPING_H_
