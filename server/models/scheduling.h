// The parts of a config that steer the batcher and the warm-up.

#ifndef INFERD_SERVER_MODELS_SCHEDULING_H_
#define INFERD_SERVER_MODELS_SCHEDULING_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/graph/tensor.h"
#include "server/batching/policy.h"
#include "server/models/config.h"
#include "server/models/interface.h"
#include "server/models/repository.h"

namespace inferd::server {

// Whether the config itself asks for dynamic_batching.
bool AsksForBatching(const Config& config);

// Sets the batch sizes, delay, priorities, queue policies and lanes.
absl::Status ApplyScheduling(const Config& config, const Interface& interface, BatchPolicy& policy);

// One of model_warmup's requests.
struct WarmupSample {
  std::string name;
  std::vector<Tensor> inputs;  // In the model's order.
  int count = 1;
};

absl::StatusOr<std::vector<WarmupSample>> ReadWarmup(const Interface& interface,
                                                     const ModelFolder& folder,
                                                     const std::filesystem::path& model_file);

}  // namespace inferd::server

#endif  // INFERD_SERVER_MODELS_SCHEDULING_H_
