#ifndef INFERD_ENGINE_PASSES_ATTENTION_PATTERN_H_
#define INFERD_ENGINE_PASSES_ATTENTION_PATTERN_H_

#include <optional>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/passes/schedule.h"

namespace inferd {

struct AttentionPattern {
  Attention attention;
  std::vector<Value> inner;        // From the first product to the weights. Nothing else uses them.
  std::vector<Value> side_inputs;  // What the scores take from outside: masks, biases, scales.
};

// Matches the attention whose second product is `matmul`. Its heads must be of a fixed size up to
// `max_head_size`. `users` is Users(graph).
std::optional<AttentionPattern> MatchAttention(const Graph& graph,
                                               const std::vector<std::vector<Value>>& users,
                                               Value matmul, int max_head_size);

}  // namespace inferd

#endif  // INFERD_ENGINE_PASSES_ATTENTION_PATTERN_H_
