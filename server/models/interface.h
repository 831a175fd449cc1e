// What clients see of a model: its config, checked against the graph and completed from it.

#ifndef INFERD_SERVER_MODELS_INTERFACE_H_
#define INFERD_SERVER_MODELS_INTERFACE_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/signature.h"
#include "engine/graph/tensor.h"
#include "server/models/config.h"
#include "server/models/repository.h"

namespace inferd::server {

// An input or output.
struct Port {
  std::string name;
  DType dtype = DType::kF32;
  size_t index = 0;  // In the model's signature.

  // Both have the batch axis, if any, and -1 where a size varies.
  Dims dims;                     // On the wire.
  std::optional<Dims> reshaped;  // In the model, if the config gives another shape.

  std::vector<std::string> labels;

  // The variable sizes carry over in order.
  Dims ToModel(const Dims& wire) const;
  Dims ToWire(const Dims& model) const;
};

struct Interface {
  std::vector<Port> inputs;  // Those that the config lists, then the rest.
  std::vector<Port> outputs;

  // Above 0, the first axis of every port counts the items of a request.
  int64_t max_batch_size = 0;
  bool limits_requests = false;  // Whether a request may have no more items than that.

  std::shared_ptr<const inference::ModelConfig> config;  // Completed.
};

// `default_batch_size` applies if the config leaves it open, and is 0 without a batch axis.
// InvalidArgument, saying where, if the config contradicts the model.
absl::StatusOr<Interface> BuildInterface(const Config& config, const Signature& signature,
                                         int64_t default_batch_size, bool rows_are_independent);

// Fills in the outputs' labels from the files that the config names.
absl::Status ReadLabels(const ModelFolder& folder, const std::filesystem::path& model_file,
                        Interface& interface);

// Whether `dims` has the rank of `pattern`, and its sizes other than -1.
bool Matches(const Dims& pattern, const Dims& dims);

}  // namespace inferd::server

#endif  // INFERD_SERVER_MODELS_INTERFACE_H_
