// Questions about a graph that several passes ask.

#ifndef INFERD_ENGINE_PASSES_ANALYSIS_H_
#define INFERD_ENGINE_PASSES_ANALYSIS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "engine/graph/graph.h"

namespace inferd {

// What `node` is a view of, or else `node`.
Value Source(Value node);

// Whether `node` is constant, or a view of constants whose shape alone depends on symbols.
bool ReadsOnlyConstants(Value node);

bool IsUniformZero(Value node);
bool IsSquare(Value node);

// Whether `node` is the x - max(x) of GraphBuilder::Softmax().
bool IsSoftmaxShift(Value node);

// For each node id, the one node that uses it. Null if there are more, or if it is an output.
std::vector<Value> SoleUsers(const Graph& graph);

// Whether a change in the last bits of a float can become a jump further on.
enum class Sensitivity : uint8_t {
  kNone,
  kCompared,  // With something other than zero.
  kRounded,   // To a whole number, as in quantisation, where exact ties are common.
};

// By node id. A product is sensitive for its own users' sake, but its operands are not: the order
// of its sum is open anyway.
std::vector<Sensitivity> FindSensitivities(const Graph& graph);

// `size` for a cost estimate. Examples may be tiny guesses, so symbols count as at least 128.
int64_t TypicalSize(const Expr& size, const Graph& graph);

// For each axis of a View node, how far its first step moves in the input, at these sizes.
std::vector<int64_t> SourceStrides(Value view, std::span<const int64_t> symbols);

}  // namespace inferd

#endif  // INFERD_ENGINE_PASSES_ANALYSIS_H_
