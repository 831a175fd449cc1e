#ifndef INFERD_SERVER_MODELS_HOST_H_
#define INFERD_SERVER_MODELS_HOST_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/runtime/model.h"
#include "server/batching/device_load.h"

namespace inferd::server {

struct HostStatus {
  std::string name;
  std::string uuid;
  std::string backend;
  std::string matrix_unit;
  bool is_cpu = false;
  int64_t total_bytes = 0;
  int64_t budget_bytes = 0;
  int64_t used_bytes = 0;
  int64_t compiled_kernels = 0;
};

// A device as the server sees it: a place to load models, which refuses any allocation past its
// budget with ResourceExhausted. Thread-safe. Outlives its models.
class Host {
 public:
  virtual ~Host() = default;

  virtual absl::StatusOr<std::unique_ptr<Model>> Load(const std::filesystem::path& file,
                                                      const ModelOptions& options) = 0;
  virtual HostStatus status() const = 0;

  // Replaces a lost device. None of its models may exist, and no Load() may be under way.
  virtual absl::Status Reopen() = 0;

  DeviceLoad& load() { return load_; }

 private:
  DeviceLoad load_;
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_MODELS_HOST_H_
