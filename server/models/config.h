// A model's config.pbtxt, as far as it can be understood without the model.

#ifndef INFERD_SERVER_MODELS_CONFIG_H_
#define INFERD_SERVER_MODELS_CONFIG_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/runtime/model.h"
#include "server/models/repository.h"

namespace inference {
class ModelConfig;
}  // namespace inference

namespace inferd::server {

// The keys under `parameters` that are inferd's own.
inline constexpr std::string_view kPrecisionParameter = "inferd.precision";
inline constexpr std::string_view kPaddingParameter = "inferd.pad_to_longest";

struct Config {
  std::shared_ptr<const inference::ModelConfig> message;  // Never null.
  bool sets_max_batch_size = false;  // The message cannot tell an explicit 0 from none.

  std::string filename;  // May be empty.
  std::optional<Precision> precision;
  bool pad_to_longest = false;
  std::set<int> devices;  // Positions in --device. Empty: all.
  int instances = 0;      // On each device. 0 if not given.

  std::vector<std::string> ignored;  // Fields that cannot change an answer.

  // Those of the folder's versions that are to be served. Not empty.
  absl::StatusOr<std::set<int64_t>> SelectVersions(const ModelFolder& folder) const;
};

// Unimplemented, naming them all, if the config has features that inferd lacks.
absl::StatusOr<Config> ParseConfigText(std::string_view text, std::string_view model_name);
absl::StatusOr<Config> ParseConfigJson(std::string_view json, std::string_view model_name);

// The folder's config, which is empty if it has no such file.
absl::StatusOr<Config> ReadConfig(const ModelFolder& folder);

std::optional<Precision> ParsePrecision(std::string_view name);

}  // namespace inferd::server

#endif  // INFERD_SERVER_MODELS_CONFIG_H_
