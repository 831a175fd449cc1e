#ifndef INFERD_SERVER_BATCHING_JOB_H_
#define INFERD_SERVER_BATCHING_JOB_H_

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/graph/tensor.h"
#include "server/base/mutex.h"

namespace inferd::server {

// Where a request's time went.
struct Timing {
  Clock::duration queue{};
  Clock::duration input{};  // Filling pinned memory.
  Clock::duration infer{};
  Clock::duration output{};  // Cutting its rows out of the batch.
};

// One validated request on its way through a batcher.
struct Job {
  // Called exactly once, on any thread. The outputs are in the model's order, and are valid only
  // during the call.
  using Done = absl::AnyInvocable<void(absl::StatusOr<std::vector<Tensor>>, const Timing&)>;

  std::vector<Tensor> inputs;  // In the model's order. Their bytes may be a client's shared memory.
  bool has_rows = false;       // Whether all inputs share a first axis, of `rows` rows.
  int64_t rows = 1;            // At least 1.

  uint64_t priority = 0;  // 1 is the highest, and 0 the model's default.
  Clock::time_point arrival;
  Clock::time_point deadline = kNever;  // The caller's transport gives up then.
  Clock::time_point timeout = kNever;   // From the request's parameter.
  const std::atomic<bool>* cancelled = nullptr;

  // If this thread submits the job to an idle model, a short run may take place on it.
  std::thread::id spare_thread;
  Done done;

  // Why the job should not run any more, if so.
  absl::Status Lapsed(Clock::time_point now) const;

  // Calls `done`, and releases all that it holds.
  void Finish(absl::StatusOr<std::vector<Tensor>> outputs, const Timing& timing = {});

  std::vector<Dims> InputDims() const;
  int64_t InputBytes() const;
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_BATCHING_JOB_H_
