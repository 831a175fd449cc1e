#include "engine/runtime/accelerator.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/runtime/context.h"
#include "engine/runtime/probes.h"

namespace inferd {
namespace {

bool CanRun(const DeviceInfo& device, MatrixUnit unit) {
  // The PTX instructions have stand-ins in OpenCL C, for tests.
  const bool emulated =
      device.is_cpu && device.backend == Backend::kOpenCl && unit >= MatrixUnit::kMmaSync;
  return emulated || std::ranges::contains(ClaimedMatrixUnits(device), unit);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Accelerator>> Accelerator::Create(std::unique_ptr<Device> device,
                                                                 const Options& options) {
  auto accelerator = absl::WrapUnique(new Accelerator(std::move(device), options));
  if (options.unit) {
    if (!CanRun(accelerator->info(), *options.unit)) {
      return absl::InvalidArgumentError(
          absl::StrCat(accelerator->info().name, " has no matrix unit '",
                       MatrixUnitName(*options.unit), "' on this backend"));
    }
    accelerator->unit_ = *options.unit;
    return accelerator;
  }
  for (const MatrixUnit unit : ClaimedMatrixUnits(accelerator->info())) {
    if (unit == MatrixUnit::kFma) break;
    std::string objection = "a CPU driver only emulates it";
    if (!accelerator->info().is_cpu) {
      ABSL_ASSIGN_OR_RETURN(objection, CheckMatrixUnit(accelerator->context(), unit));
    }
    if (objection.empty()) {
      accelerator->unit_ = unit;
      break;
    }
    accelerator->rejected_units_.push_back({unit, std::move(objection)});
  }
  return accelerator;
}

Accelerator::Accelerator(std::unique_ptr<Device> device, const Options& options)
    : device_(std::move(device)),
      context_(std::make_unique<DeviceContext>(device_.get(), options.cache_dir, options.warn)) {}

Accelerator::~Accelerator() = default;

const DeviceInfo& Accelerator::info() const { return device_->info(); }
MatrixUnit Accelerator::unit() const { return unit_; }
const std::vector<RejectedUnit>& Accelerator::rejected_units() const { return rejected_units_; }
int64_t Accelerator::allocated_bytes() const { return context_->allocator.allocated(); }
int64_t Accelerator::memory_limit() const { return context_->allocator.limit(); }
void Accelerator::set_memory_limit(int64_t bytes) { context_->allocator.set_limit(bytes); }
int64_t Accelerator::compiled_kernels() const { return context_->kernels.compiled(); }
absl::Status Accelerator::cache_status() const { return context_->disk_status(); }
DeviceContext& Accelerator::context() { return *context_; }

}  // namespace inferd
