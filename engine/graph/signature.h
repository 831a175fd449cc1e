#ifndef INFERD_ENGINE_GRAPH_SIGNATURE_H_
#define INFERD_ENGINE_GRAPH_SIGNATURE_H_

#include <string>
#include <vector>

#include "engine/graph/dtype.h"
#include "engine/graph/tensor.h"

namespace inferd {

struct TensorSpec {
  std::string name;
  DType dtype = DType::kF32;
  Dims dims;  // -1 where the size varies.
};

// What a model takes and returns, in the order of its graph.
struct Signature {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_GRAPH_SIGNATURE_H_
