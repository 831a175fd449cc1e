// The frame of a pass: a graph is copied node by node, and the pass steps in where it can do
// better.

#ifndef INFERD_ENGINE_PASSES_REWRITER_H_
#define INFERD_ENGINE_PASSES_REWRITER_H_

#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/graph/builder.h"
#include "engine/graph/graph.h"

namespace inferd {

class Rewriter {
 public:
  explicit Rewriter(const Graph& graph);

  // `rewrite` sees each old node in order, but constants first, and returns its equivalent in the
  // new graph, or null for a plain copy. It must not rest on any guard that the old graph lacks.
  // Call once.
  absl::StatusOr<Graph> Run(absl::FunctionRef<Value(Value node)> rewrite);

  GraphBuilder& builder() { return builder_; }

  // The equivalent of an old node that has been visited, and those of a node's inputs.
  Value New(Value node) const { return new_[node->id]; }
  std::vector<Value> NewInputs(Value node) const;

  // The equivalent of a node that ReadsOnlyConstants(), visited or not.
  Value NewConstant(Value node);

 private:
  const Graph& graph_;
  Sizes sizes_;
  GraphBuilder builder_;
  std::vector<Value> new_;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_PASSES_REWRITER_H_
