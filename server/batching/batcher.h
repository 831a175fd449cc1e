#ifndef INFERD_SERVER_BATCHING_BATCHER_H_
#define INFERD_SERVER_BATCHING_BATCHER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "engine/runtime/model.h"
#include "server/base/mutex.h"
#include "server/base/thread_pool.h"
#include "server/batching/device_load.h"
#include "server/batching/job.h"
#include "server/batching/job_queue.h"
#include "server/batching/lane.h"
#include "server/batching/policy.h"
#include "server/batching/statistics.h"

namespace inferd::server {

// A model on one device.
struct Replica {
  int device = 0;
  DeviceLoad* device_load = nullptr;
  std::unique_ptr<Model> model;
  std::unique_ptr<Session> session;  // From warming up. May be null.
};

// Turns one model's jobs into batches, and runs them on its replicas. Thread-safe.
//
// An idle device takes whatever waits, so a lone job starts at once. A busy one takes a further
// batch only when half of the recent callers are waiting. Callers then settle into two large
// batches that take turns, and not into one large and several tiny ones.
class Batcher {
 public:
  struct Context {
    Statistics* statistics = nullptr;
    ThreadPool* helpers = nullptr;  // For large copies and many replies.

    // Asked for memory on a device, and told of its loss. Called with no lock held.
    std::function<Room(int device)> reclaim;
    std::function<void(int device, const absl::Status&)> on_fault;
  };

  Batcher(std::vector<Replica> replicas, BatchPolicy policy, Context context);

  // Refuses the waiting jobs, and waits for the running ones. Never call it from a job's `done`.
  ~Batcher();

  void Submit(Job job);

  // Refuses waiting and later jobs with `status`.
  void Close(const absl::Status& status);

  // Batches no longer wait for company.
  void Hurry();

  // Frees the activations of the device's idle lanes.
  Room Shrink(int device);

  const BatchPolicy& policy() const { return policy_; }
  int64_t waiting_jobs() const;
  bool Uses(int device) const;
  int64_t device_bytes(int device) const;

 private:
  struct Slot {
    std::unique_ptr<Lane> lane;
    size_t replica = 0;
    bool taken = false;
  };

  // A batch and the lane that is to run it.
  struct Work {
    Slot* slot = nullptr;
    std::vector<Job> jobs;
  };

  bool IsPrepared(const std::vector<Dims>& dims) const;
  absl::Status Prepare(const std::vector<Dims>& dims);
  void PrepareForHeldJobs(const std::vector<Dims>& dims);
  void PrepareMergedLater(const std::vector<Dims>& dims);

  // The lane for the next batch, and the time from which it may start. Null if all are taken.
  Slot* NextSlot(Clock::time_point& start) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // No jobs if none is to start before `retry_at`.
  Work TakeWork(Clock::time_point& retry_at, Refusals& refusals)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Sees to it that a worker is awake when the next thing is due.
  void Signal() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void Run(Work work, bool on_worker);
  void WorkerLoop();

  std::vector<Replica> replicas_;
  const BatchPolicy policy_;
  const Context context_;

  mutable Mutex mutex_;
  CondVar wake_;
  CondVar slot_freed_;
  JobQueue queue_ ABSL_GUARDED_BY(mutex_);
  std::vector<Slot> slots_;  // Only `taken` changes, under the mutex.
  absl::Status closed_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::vector<int> running_ ABSL_GUARDED_BY(mutex_);  // Batches on each replica's device.
  int64_t running_rows_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t recent_rows_ ABSL_GUARDED_BY(mutex_) = 0;  // A fading peak of those waiting and running.
  Clock::time_point last_start_ ABSL_GUARDED_BY(mutex_);
  Clock::duration usual_run_ ABSL_GUARDED_BY(mutex_) = Clock::duration::max();

  std::vector<std::thread> workers_ ABSL_GUARDED_BY(mutex_);
  int sleeping_workers_ ABSL_GUARDED_BY(mutex_) = 0;
  Clock::time_point alarm_ ABSL_GUARDED_BY(mutex_) = kNever;  // When a worker will next look.

  std::set<std::vector<Dims>> compiling_ ABSL_GUARDED_BY(mutex_);
  std::set<std::vector<Dims>> unmergeable_ ABSL_GUARDED_BY(mutex_);
  bool compiling_merged_ ABSL_GUARDED_BY(mutex_) = false;
  ThreadPool compilers_{2};
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_BATCHING_BATCHER_H_
