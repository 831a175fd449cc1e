#ifndef INFERD_ENGINE_GRAPH_FINGERPRINT_H_
#define INFERD_ENGINE_GRAPH_FINGERPRINT_H_

#include <cstdint>

#include "engine/graph/graph.h"

namespace inferd {

// Node::fingerprint, from the node's other fields and the fingerprints of its inputs. A large
// constant is known by where it lies, so that weights are never read.
uint64_t Fingerprint(const Node& node);

}  // namespace inferd

#endif  // INFERD_ENGINE_GRAPH_FINGERPRINT_H_
