#ifndef INFERD_SERVER_BATCHING_LANE_H_
#define INFERD_SERVER_BATCHING_LANE_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/runtime/model.h"
#include "server/base/thread_pool.h"
#include "server/batching/job.h"
#include "server/batching/policy.h"
#include "server/batching/staging.h"
#include "server/batching/statistics.h"

namespace inferd::server {

// The outcome of asking for device memory.
enum class Room : uint8_t {
  kFreed,
  kInUse,  // Nothing could go, but others hold memory that they may soon be done with.
  kNone,
};

// Whether the engine's status says that the device is lost or hung.
inline bool IsDeviceFault(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status);
}

// Runs one batch at a time on one device, and answers its jobs. Whatever goes wrong with a merged
// run, it is halved and tried again, so only the job at fault fails. Not thread-safe.
class Lane {
 public:
  struct Context {
    Model* model = nullptr;
    const BatchPolicy* policy = nullptr;
    Statistics* statistics = nullptr;
    ThreadPool* helpers = nullptr;

    // Whether merged sizes can run without compiling. If not, they may later.
    std::function<bool(const std::vector<Dims>&)> is_prepared;
    std::function<Room()> reclaim;
    std::function<void(const absl::Status&)> on_fault;
  };

  // `session` may be null.
  Lane(Context context, std::unique_ptr<Session> session);

  // Finishes every job. Calls `device_done` once, before the last replies are sent.
  void Run(std::span<Job> jobs, absl::FunctionRef<void()> device_done);

  // Gives back the memory for activations, until the next run.
  void DropSession();

  int64_t device_bytes() const { return device_bytes_; }  // Thread-safe.

 private:
  using Outputs = absl::StatusOr<std::vector<Tensor>>;

  // False, with no job finished, if the jobs must be run in smaller groups.
  bool RunMerged(std::span<Job> jobs, absl::FunctionRef<void()> device_done);
  Outputs RunAlone(const Job& job, Timing& timing);
  Outputs RunInPieces(const Job& job, Timing& timing);

  absl::StatusOr<Model::Fit> Prepare(const std::vector<Dims>& dims);

  // Whether rows may be joined or parted at these sizes, and fit within a batch's memory.
  bool Suits(const std::vector<Dims>& dims);

  // Makes room if the device is short of memory. If `patient`, waits for others to free theirs.
  Outputs Execute(std::span<const Part> parts, const std::vector<Dims>& dims, bool patient,
                  Timing& timing);
  Outputs Attempt(std::span<const Part> parts, const std::vector<Dims>& dims, Timing& timing);

  const Context context_;
  const BatchPolicy& policy_;
  std::unique_ptr<Session> session_;
  std::atomic<int64_t> device_bytes_ = 0;
  absl::Status fault_;
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_BATCHING_LANE_H_
