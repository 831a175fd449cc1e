// Seeded random graphs over all the primitives, for property tests.

#ifndef INFERD_TESTS_SUPPORT_RANDOM_GRAPH_H_
#define INFERD_TESTS_SUPPORT_RANDOM_GRAPH_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/graph.h"
#include "engine/graph/tensor.h"

namespace inferd {

// A graph whose sizes are odd, prime, 1, 0 or symbolic. Its values stay near 1, and nothing that
// rounds or compares sees an inexact one, so any right implementation agrees with the evaluator.
absl::StatusOr<Graph> RandomGraph(uint64_t seed);

// Inputs for any graph, at these values of its symbols. Floats are multiples of 1/8 in [-2, 2].
std::vector<Tensor> RandomInputs(const Graph& graph, std::span<const int64_t> symbols,
                                 uint64_t seed);

// Small values for the symbols that meet the guards; the examples if none turn up.
std::vector<int64_t> RandomSymbols(const Graph& graph, uint64_t seed);

// How `got` differs from `expected`; empty if it does not. Types, shapes and integers must be
// equal, and floats within `tolerance` times the larger of 1 and the tensor's largest finite
// magnitude.
std::string Difference(std::span<const Tensor> got, std::span<const Tensor> expected,
                       double tolerance);

// The seeds for a property test: `quick` of them, unless INFERD_TEST_SEEDS is "FIRST:COUNT".
std::vector<uint64_t> TestSeeds(int quick);

}  // namespace inferd

#endif  // INFERD_TESTS_SUPPORT_RANDOM_GRAPH_H_
