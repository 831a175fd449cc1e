#ifndef INFERD_SERVER_MODELS_SERVED_MODEL_H_
#define INFERD_SERVER_MODELS_SERVED_MODEL_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "engine/runtime/model.h"
#include "server/base/mutex.h"
#include "server/batching/batcher.h"
#include "server/batching/statistics.h"
#include "server/models/config.h"
#include "server/models/host.h"
#include "server/models/interface.h"
#include "server/models/repository.h"

namespace inferd::server {

// What holds for every model, unless its config says otherwise.
struct ModelDefaults {
  Precision precision = Precision::kModel;
  std::optional<absl::Duration> tune_time;        // Unset: a few seconds on an idle GPU.
  std::optional<Clock::duration> device_timeout;  // Unset: longer on a CPU driver than on a GPU.
  int64_t max_batch_size = 128;                   // Less where memory is short.
  int64_t max_queue_size = 4096;
  int lanes = 3;

  ModelOptions EngineOptions(const Config& config, bool on_cpu) const;
};

// One version of a model, warmed and ready for jobs.
struct ServedModel {
  std::string name;
  int64_t version = 0;
  Interface interface;
  std::string batching;  // For people: "up to 64", or "off: " and why.
  Clock::duration load_time{};
  std::shared_ptr<Statistics> statistics;
  std::unique_ptr<Batcher> batcher;
};

struct LoadRequest {
  const ModelFolder& folder;
  const Config& config;
  int64_t version;
  const ModelDefaults& defaults;
  std::span<Host* const> hosts;
  std::shared_ptr<Statistics> statistics;
  Batcher::Context context;  // Its on_fault also hears of a device lost during the load.
};

// The positions among `device_count` devices that the config puts the model on.
absl::StatusOr<std::vector<int>> ChooseDevices(const Config& config, size_t device_count);

// ResourceExhausted, with nothing held, if a device is short of memory.
absl::StatusOr<std::unique_ptr<ServedModel>> LoadModel(const LoadRequest& request);

}  // namespace inferd::server

#endif  // INFERD_SERVER_MODELS_SERVED_MODEL_H_
