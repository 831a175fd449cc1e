#ifndef INFERD_SERVER_BATCHING_JOB_QUEUE_H_
#define INFERD_SERVER_BATCHING_JOB_QUEUE_H_

#include <cstdint>
#include <list>
#include <map>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "engine/graph/tensor.h"
#include "server/base/mutex.h"
#include "server/batching/job.h"
#include "server/batching/policy.h"

namespace inferd::server {

// Jobs to be failed once no lock is held.
using Refusals = std::vector<std::pair<Job, absl::Status>>;

// One model's waiting jobs, by priority and then by age, and the choice of the next batch among
// them. Not thread-safe.
class JobQueue {
 public:
  // The policy must outlive the queue.
  explicit JobQueue(const BatchPolicy* policy) : policy_(*policy) {}

  // Adds the job, or refuses it if the queue is full. A held job counts and expires as any other,
  // but joins no batch before Release().
  void Push(Job job, bool held, Refusals& refusals);

  bool Holds(const std::vector<Dims>& dims) const;

  // Frees the held jobs with these input sizes, or refuses them with `status` if it is not OK.
  void Release(const std::vector<Dims>& dims, const absl::Status& status, Refusals& refusals);

  // The first job, with those that may share its run. Empty if there is none, or if it is to wait
  // for company until `retry_at`.
  std::vector<Job> TakeBatch(Clock::time_point now, Clock::time_point& retry_at,
                             Refusals& refusals);

  // Removes lapsed jobs, and demotes those whose policy says so.
  void Sweep(Clock::time_point now, Refusals& refusals);
  Clock::time_point next_sweep() const { return next_sweep_; }

  void RefuseAll(const absl::Status& status, Refusals& refusals);

  // Batches no longer wait for company.
  void Hurry() { hurry_ = true; }

  int64_t size() const { return size_; }
  int64_t ready_rows() const { return ready_rows_; }  // Each job counts as at most one batch.

 private:
  struct Waiting {
    Job job;
    Dims shape;          // Equal for jobs that can merge.
    int64_t length = 0;  // If it may be padded.
    bool held = false;
    Clock::time_point demote_at = kNever;
  };
  using Line = std::list<Waiting>;
  struct Place {
    Line* line = nullptr;
    Line::iterator waiting;
  };

  Job Remove(Place place);
  int64_t RowsOf(const Waiting& waiting) const;
  void NoteExpiry(const Waiting& waiting);

  // The first ready job and the later ones of its shape, in order, as far as a batch could reach.
  std::vector<Place> Candidates(Clock::time_point now, Refusals& refusals);

  // Drops the candidates that do not fit in one run. True if waiting could not enlarge it.
  bool KeepFitting(std::vector<Place>& candidates) const;

  // Shortens the batch to the largest preferred size that it reaches, if there is one.
  bool KeepPreferred(std::vector<Place>& batch) const;

  const BatchPolicy& policy_;
  std::map<uint64_t, Line> lines_;
  int64_t size_ = 0;
  int64_t ready_rows_ = 0;
  Clock::time_point last_sweep_;
  Clock::time_point next_sweep_ = kNever;
  bool hurry_ = false;
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_BATCHING_JOB_QUEUE_H_
