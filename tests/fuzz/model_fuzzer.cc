// An ONNX file, from parsing to an optimised graph.

#include <onnx/onnx_pb.h>

#include <cstddef>
#include <cstdint>
#include <tuple>

#include "engine/onnx/onnx_model.h"
#include "engine/passes/batch_proof.h"
#include "engine/passes/optimize.h"
#include "tests/fuzz/mutator.h"

namespace inferd {

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  onnx::ModelProto message;
  return MutateMessage(message, Format::kBinary, {data, room}, size, seed);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto model = OnnxModel::Parse(AsText(data, size));
  if (!model.ok()) return 0;
  const absl::StatusOr<Graph> graph = (*model)->LowerWithGuessedSizes();
  if (!graph.ok() || graph->outputs.empty()) return 0;
  std::ignore = ProveBatching(*graph);
  std::ignore = Optimize(*graph, {});
  return 0;
}

}  // namespace inferd
