#include "tests/support/faulty_device.h"

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "backends/common.h"

namespace inferd {

class FaultyDevice::FaultyQueue final : public Queue {
 public:
  FaultyQueue(FaultyDevice& device, std::unique_ptr<Queue> queue)
      : device_(device), queue_(std::move(queue)) {}

  absl::StatusOr<std::unique_ptr<Recording>> Record(std::span<const Command> commands) override {
    ABSL_RETURN_IF_ERROR(Health());
    return queue_->Record(commands);
  }

  absl::Status Submit(const Recording& recording) override {
    hung_ = hung_ || device_.hanging_;
    ++device_.submissions_;
    ABSL_RETURN_IF_ERROR(Health());
    return queue_->Submit(recording);
  }

  absl::Status Wait(absl::Time deadline) override {
    if (hung_) {
      ABSL_RETURN_IF_ERROR(queue_->Wait(absl::InfiniteFuture()));  // As in Health().
      if (!device_.AwaitResume(deadline)) return StillRunningError();
      hung_ = false;
    }
    ABSL_RETURN_IF_ERROR(Health());
    return queue_->Wait(deadline);
  }

  absl::StatusOr<std::vector<absl::Duration>> Time(std::span<const Command> commands) override {
    device_.AwaitResume(absl::InfiniteFuture());
    ABSL_RETURN_IF_ERROR(Health());
    return queue_->Time(commands);
  }

 private:
  // A caller that hears of a loss may free what is in flight, so the real work must end first.
  absl::Status Health() {
    absl::Status health = device_.Health();
    if (!health.ok()) queue_->Wait(absl::InfiniteFuture()).IgnoreError();
    return health;
  }

  FaultyDevice& device_;
  const std::unique_ptr<Queue> queue_;
  bool hung_ = false;
};

FaultyDevice::FaultyDevice(std::unique_ptr<Device> device)
    : device_(std::move(device)), info_(device_->info()) {}

void FaultyDevice::Lose() {
  lost_ = true;
  Resume();
}

void FaultyDevice::Hang() { hanging_ = true; }

void FaultyDevice::Resume() {
  const std::scoped_lock lock(mutex_);
  hanging_ = false;
  resumed_.notify_all();
}

absl::StatusOr<std::unique_ptr<Buffer>> FaultyDevice::Allocate(size_t bytes, Memory where) {
  if (++allocations_ == failing_allocation_) {
    return absl::ResourceExhaustedError("not enough memory (injected)");
  }
  ABSL_RETURN_IF_ERROR(Health());
  ABSL_RETURN_IF_ERROR(CheckAllocation(info_, bytes));
  return device_->Allocate(bytes, where);
}

absl::StatusOr<std::unique_ptr<Kernel>> FaultyDevice::Compile(const KernelSource& source) {
  ABSL_RETURN_IF_ERROR(AdmitCompile(source));
  return device_->Compile(source);
}

absl::StatusOr<std::unique_ptr<Kernel>> FaultyDevice::Restore(const KernelSource& source,
                                                              const std::string& serialized) {
  ++restores_;
  ABSL_RETURN_IF_ERROR(AdmitCompile(source));
  return device_->Restore(source, serialized);
}

absl::StatusOr<std::unique_ptr<Queue>> FaultyDevice::CreateQueue() {
  ABSL_RETURN_IF_ERROR(Health());
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Queue> queue, device_->CreateQueue());
  return std::make_unique<FaultyQueue>(*this, std::move(queue));
}

absl::Status FaultyDevice::Health() const {
  return lost_ ? absl::UnavailableError("the device is lost (injected)") : absl::OkStatus();
}

absl::Status FaultyDevice::AdmitCompile(const KernelSource& source) {
  if (++compiles_ == failing_compile_ ||
      (!failing_text_.empty() && Mentions(source, failing_text_))) {
    return absl::InternalError("cannot compile (injected)");
  }
  ABSL_RETURN_IF_ERROR(Health());
  return CheckSource(info_, source);
}

bool FaultyDevice::AwaitResume(absl::Time deadline) {
  std::unique_lock lock(mutex_);
  return resumed_.wait_until(lock, absl::ToChronoTime(deadline), [&] { return !hanging_; });
}

}  // namespace inferd
