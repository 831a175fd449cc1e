#ifndef INFERD_ENGINE_PASSES_BATCH_PROOF_H_
#define INFERD_ENGINE_PASSES_BATCH_PROOF_H_

#include <string>

#include "engine/graph/graph.h"

namespace inferd {

struct BatchVerdict {
  enum Kind {
    kIndependent,  // Row i of each output depends on row i of the inputs alone.
    kMixes,        // A node combines rows, or uses their number or position.
    kUnproven,     // The proof lost track of the rows.
    kNoBatchAxis,  // The inputs and outputs do not share a variable first axis.
  };
  Kind kind = kNoBatchAxis;
  std::string reason;  // Unless independent. Names the model's node, if one is to blame.
};

// Decides whether requests may be joined along the first axis. kIndependent holds for every batch
// size that meets the graph's guards, and is given only if no guard tells those sizes apart.
BatchVerdict ProveBatching(const Graph& graph);

}  // namespace inferd

#endif  // INFERD_ENGINE_PASSES_BATCH_PROOF_H_
