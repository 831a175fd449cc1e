#include "server/models/accelerator_host.h"

#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "backends/discovery.h"
#include "engine/kernels/generate.h"
#include "server/base/log.h"
#include "server/base/mutex.h"

namespace inferd::server {
namespace {

class AcceleratorHost final : public Host {
 public:
  explicit AcceleratorHost(AcceleratorHostOptions options) : options_(std::move(options)) {}

  absl::Status Open(std::unique_ptr<Device> device) {
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Accelerator> accelerator,
                          Accelerator::Create(std::move(device), options_.accelerator));
    const DeviceInfo& info = accelerator->info();
    accelerator->set_memory_limit(options_.budget_bytes.value_or(
        info.is_cpu ? info.memory_bytes / 2 : info.memory_bytes / 10 * 9));
    for (const RejectedUnit& rejected : accelerator->rejected_units()) {
      Log(Severity::kInfo, info.name, ": not using ", MatrixUnitName(rejected.unit), ": ",
          rejected.reason);
    }
    MutexLock lock(mutex_);
    status_ = {.name = info.name,
               .uuid = info.uuid,
               .backend = std::string(BackendName(info.backend)),
               .matrix_unit = std::string(MatrixUnitName(accelerator->unit())),
               .is_cpu = info.is_cpu,
               .total_bytes = info.memory_bytes,
               .budget_bytes = accelerator->memory_limit()};
    accelerator_ = std::move(accelerator);
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Model>> Load(const std::filesystem::path& file,
                                              const ModelOptions& options) override {
    Accelerator* accelerator = nullptr;
    {
      MutexLock lock(mutex_);
      accelerator = accelerator_.get();
    }
    if (accelerator == nullptr) return absl::FailedPreconditionError("the device is lost");
    return Model::Load(file, accelerator, options);
  }

  HostStatus status() const override {
    MutexLock lock(mutex_);
    HostStatus status = status_;
    if (accelerator_ != nullptr) {
      status.used_bytes = accelerator_->allocated_bytes();
      status.compiled_kernels = accelerator_->compiled_kernels();
    }
    return status;
  }

  absl::Status Reopen() override {
    std::unique_ptr<Accelerator> lost;
    {
      MutexLock lock(mutex_);
      lost = std::move(accelerator_);
    }
    lost.reset();
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Device> device, options_.reopen());
    return Open(std::move(device));
  }

 private:
  const AcceleratorHostOptions options_;
  mutable Mutex mutex_;
  HostStatus status_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<Accelerator> accelerator_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<Host>> NewAcceleratorHost(std::unique_ptr<Device> device,
                                                         AcceleratorHostOptions options) {
  auto host = std::make_unique<AcceleratorHost>(std::move(options));
  ABSL_RETURN_IF_ERROR(host->Open(std::move(device)));
  return host;
}

}  // namespace inferd::server
