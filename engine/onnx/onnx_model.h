#ifndef INFERD_ENGINE_ONNX_ONNX_MODEL_H_
#define INFERD_ENGINE_ONNX_ONNX_MODEL_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/graph.h"
#include "engine/graph/signature.h"

namespace inferd {

// A case that a lowered graph must cover.
struct Example {
  std::vector<Dims> input_dims;

  // What the graph's first ReadSize nodes gave, in order, when an earlier lowering ran on this case
  // up to a guard that failed. Later ones are guessed.
  std::vector<int64_t> read_sizes;
};

// A parsed and checked ONNX file. Thread-safe.
class OnnxModel {
 public:
  // Unimplemented, listing them all, if the model has operators that inferd lacks.
  static absl::StatusOr<std::unique_ptr<OnnxModel>> Load(const std::filesystem::path& file);
  static absl::StatusOr<std::unique_ptr<OnnxModel>> Parse(std::string_view bytes);
  ~OnnxModel();

  // As the file declares it.
  const Signature& signature() const;

  // The model in primitives, for the example and all other sizes that meet the graph's guards.
  // InvalidArgument, naming the node, if the model cannot take the example. Input sizes that must
  // be equal share a symbol, and those that must have one value (or are 0) are constants.
  //
  // If the model fails after a ReadSize whose value was guessed, the guess may be at fault. The
  // graph then ends there: its outputs are empty, and guards on its last ReadSize can never hold.
  // So a run stops at those guards, as at any other, with the values to lower again with.
  absl::StatusOr<Graph> Lower(const Example& example) const;

  // Lowers for sizes of its own choosing, trying several. FailedPrecondition if the model refused
  // them all, which does not show that it is broken. Any other error does.
  absl::StatusOr<Graph> LowerWithGuessedSizes() const;

  // Weights lie in a private copy of their file, which is mapped. This gives back the pages that
  // have been read; they return by themselves when needed. Call it once weights are on the device.
  void ReleaseHostMemory() const;

 private:
  struct State;
  explicit OnnxModel(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_ONNX_ONNX_MODEL_H_
