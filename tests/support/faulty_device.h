// A device that fails on request, for testing what its users do then.

#ifndef INFERD_TESTS_SUPPORT_FAULTY_DEVICE_H_
#define INFERD_TESTS_SUPPORT_FAULTY_DEVICE_H_

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "backends/device.h"

namespace inferd {

// Passes everything on to a real device until told otherwise. Thread-safe but for mutable_info().
class FaultyDevice final : public Device {
 public:
  explicit FaultyDevice(std::unique_ptr<Device> device);

  // For shrinking limits before use. Allocate(), Compile() and Restore() refuse what exceeds them.
  DeviceInfo& mutable_info() { return info_; }

  // Makes the nth call from now fail, once; 1 is the next. Restore() counts as a compile.
  void FailAllocation(int n) { failing_allocation_ = allocations_ + n; }
  void FailCompile(int n) { failing_compile_ = compiles_ + n; }
  void FailCompilesWith(std::string_view text) { failing_text_ = text; }  // Before use.

  // From now on, everything that can fail is Unavailable. Ends a hang.
  void Lose();

  // Work submitted from now on seems not to finish until Resume().
  void Hang();
  void Resume();

  // Calls so far, failed ones included.
  int allocations() const { return allocations_; }
  int compiles() const { return compiles_; }
  int restores() const { return restores_; }
  int submissions() const { return submissions_; }

  const DeviceInfo& info() const override { return info_; }
  absl::StatusOr<std::unique_ptr<Buffer>> Allocate(size_t bytes, Memory where) override;
  absl::StatusOr<std::unique_ptr<Kernel>> Compile(const KernelSource& source) override;
  absl::StatusOr<std::unique_ptr<Kernel>> Restore(const KernelSource& source,
                                                  const std::string& serialized) override;
  absl::StatusOr<std::unique_ptr<Queue>> CreateQueue() override;

 private:
  class FaultyQueue;

  absl::Status Health() const;
  absl::Status AdmitCompile(const KernelSource& source);
  bool AwaitResume(absl::Time deadline);

  const std::unique_ptr<Device> device_;
  DeviceInfo info_;
  std::string failing_text_;
  std::atomic<int> allocations_ = 0;
  std::atomic<int> compiles_ = 0;
  std::atomic<int> restores_ = 0;
  std::atomic<int> submissions_ = 0;
  std::atomic<int> failing_allocation_ = 0;
  std::atomic<int> failing_compile_ = 0;
  std::atomic<bool> lost_ = false;
  std::atomic<bool> hanging_ = false;  // Cleared under `mutex_`.
  std::mutex mutex_;
  std::condition_variable resumed_;
};

}  // namespace inferd

#endif  // INFERD_TESTS_SUPPORT_FAULTY_DEVICE_H_
