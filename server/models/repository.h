#ifndef INFERD_SERVER_MODELS_REPOSITORY_H_
#define INFERD_SERVER_MODELS_REPOSITORY_H_

#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace inferd::server {

// One model's files at one moment.
struct ModelFolder {
  std::string name;
  std::filesystem::path path;    // The folder, or a lone ONNX file.
  bool is_lone_file = false;     // It is version 1.
  std::filesystem::path config;  // Empty if there is none.
  std::set<int64_t> versions;
  uint64_t fingerprint = 0;  // Changes when any file does.

  // The ONNX file of a version. `filename` is the config's, and may be empty.
  absl::StatusOr<std::filesystem::path> ModelFile(int64_t version, std::string_view filename) const;

  // About what a version's weights take.
  int64_t VersionBytes(int64_t version) const;

  // A file that the config names. It must lie in the folder once links are followed, or beside
  // where `model_file` leads, as in the Hugging Face cache.
  absl::StatusOr<std::filesystem::path> Resolve(const std::filesystem::path& relative,
                                                const std::filesystem::path& model_file) const;
};

// InvalidArgument unless `name` could be a folder directly inside a repository.
absl::Status CheckModelName(std::string_view name);

// Folders in Triton's layout, and lone ONNX files, which are named after their stems. It only
// reads, and keeps no state. Thread-safe.
class Repository {
 public:
  // If a model has configs/`config_name`.pbtxt, that replaces its config.pbtxt.
  explicit Repository(std::vector<std::filesystem::path> sources, std::string config_name = "")
      : sources_(std::move(sources)), config_name_(std::move(config_name)) {}

  absl::StatusOr<std::set<std::string>> Names() const;

  // Much cheaper than Find().
  bool Has(std::string_view name) const { return !Locations(name).empty(); }

  // NotFound if no source has the model.
  absl::StatusOr<ModelFolder> Find(std::string_view name) const;

 private:
  std::vector<std::filesystem::path> Locations(std::string_view name) const;

  std::vector<std::filesystem::path> sources_;
  std::string config_name_;
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_MODELS_REPOSITORY_H_
