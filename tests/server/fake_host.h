// A stand-in for the engine, whose timing, memory and faults a test controls.

#ifndef INFERD_TESTS_SERVER_FAKE_HOST_H_
#define INFERD_TESTS_SERVER_FAKE_HOST_H_

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "engine/graph/tensor.h"
#include "server/base/mutex.h"
#include "server/models/host.h"

namespace inferd::server {

// The value that a fake model treats as an index out of range.
inline constexpr float kPoison = -999;

// Holds up those who pass while it is closed.
class Gate {
 public:
  void Close();
  void Open();
  void Pass();
  void AwaitArrivals(int count);  // Until so many stand before it.

 private:
  Mutex mutex_;
  CondVar changed_;
  bool open_ ABSL_GUARDED_BY(mutex_) = true;
  int waiting_ ABSL_GUARDED_BY(mutex_) = 0;
};

// A fake model's file reads "KIND SCALE WEIGHT_BYTES". Each takes x, FP32 [-1,-1], and gives
// y = x * SCALE and total, the sum of each row of y, as [-1,1]. A run needs twice x's bytes.
//
//   independent      provably so
//   unproven         independent, but not provably
//   mixes            adds the number of rows to y
//   secretly_mixes   the same, with no verdict to say so
//   uses_length      independent, but adds the length of a row to y
class FakeHost final : public Host {
 public:
  explicit FakeHost(int64_t budget = int64_t{1} << 30) : budget_(budget) {}

  absl::StatusOr<std::unique_ptr<Model>> Load(const std::filesystem::path& file,
                                              const ModelOptions& options) override;
  HostStatus status() const override;
  absl::Status Reopen() override;

  std::unique_ptr<Model> NewModel(const std::string& kind, float scale, int64_t weight_bytes = 0);

  absl::Status Allocate(int64_t bytes);
  void Free(int64_t bytes) { used_ -= bytes; }

  void NoteRun(const Dims& dims);
  std::vector<Dims> runs() const;  // The sizes of x.
  void ForgetRuns();

  Gate load_gate;
  Gate compile_gate;
  Gate run_gate;
  std::atomic<int64_t> uncompiled_length = -1;  // Rows of this length pass the compile gate once.
  std::atomic<int64_t> mixing_from_rows = INT64_MAX;  // The verdict turns at this many rows.
  std::atomic<absl::StatusCode> fault = absl::StatusCode::kOk;  // Of every run, until Reopen().
  std::atomic<bool> can_reopen = true;
  std::atomic<int> loads = 0;
  std::atomic<Precision> last_precision = Precision::kModel;

 private:
  const int64_t budget_;
  std::atomic<int64_t> used_ = 0;
  mutable Mutex mutex_;
  std::vector<Dims> runs_ ABSL_GUARDED_BY(mutex_);
};

// False if `condition` does not come true within a generous time.
bool Eventually(const std::function<bool()>& condition);

Tensor Floats(Dims dims, const std::vector<float>& values);
std::vector<float> ValuesOf(const Tensor& tensor);

}  // namespace inferd::server

#endif  // INFERD_TESTS_SERVER_FAKE_HOST_H_
