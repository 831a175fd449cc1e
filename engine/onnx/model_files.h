// The bytes behind a model.

#ifndef INFERD_ENGINE_ONNX_MODEL_FILES_H_
#define INFERD_ENGINE_ONNX_MODEL_FILES_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"

namespace inferd::importer {

// A file as it was at one moment. Mapping the file itself would let whoever overwrites it change a
// served model's answers or end the process with SIGBUS, and reading it would hold its size in
// memory for good. So the kernel copies it to a nameless temporary file, and that is mapped.
class Snapshot {
 public:
  static absl::StatusOr<std::shared_ptr<const Snapshot>> OfFile(const std::filesystem::path& file,
                                                                int64_t max_bytes);
  static std::shared_ptr<const Snapshot> OfBytes(std::string_view bytes);

  virtual ~Snapshot() = default;

  virtual std::string_view bytes() const = 0;

  // Takes the pages out of this process's resident memory until they are next read.
  virtual void Release() const {}
};

// A model's file and its external data.
class ModelFiles {
 public:
  static absl::StatusOr<ModelFiles> Open(const std::filesystem::path& file);

  // A model that has no folder, and so no external data.
  explicit ModelFiles(std::string_view bytes) : model_(Snapshot::OfBytes(bytes)) {}

  const std::shared_ptr<const Snapshot>& model() const { return model_; }

  // PermissionDenied unless, with links followed, `location` lies under the model's folder or
  // under the folder that the model's file itself resolves to.
  absl::StatusOr<std::shared_ptr<const Snapshot>> External(std::string_view location);

  void Release() const;

 private:
  ModelFiles() = default;

  std::filesystem::path file_;
  std::shared_ptr<const Snapshot> model_;
  std::map<std::filesystem::path, std::shared_ptr<const Snapshot>> external_;
};

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_MODEL_FILES_H_
