// The meaning of the primitives, as plain host code. It folds small constants, works out sizes that
// come from small inputs, and is the oracle of the kernel tests.

#ifndef INFERD_ENGINE_GRAPH_EVALUATOR_H_
#define INFERD_ENGINE_GRAPH_EVALUATOR_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/graph.h"
#include "engine/graph/tensor.h"

namespace inferd {

// One node with a single result, given the values of its inputs. Sums are taken in fp64.
// InvalidArgument for an index out of range.
absl::StatusOr<Tensor> EvaluateNode(const Node& node, std::span<const Tensor> inputs,
                                    std::span<const int64_t> symbols);

// A whole graph. FailedPrecondition if the inputs break a guard.
absl::StatusOr<std::vector<Tensor>> Evaluate(const Graph& graph, std::span<const Tensor> inputs);

}  // namespace inferd

#endif  // INFERD_ENGINE_GRAPH_EVALUATOR_H_
