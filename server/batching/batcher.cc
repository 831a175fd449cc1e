#include "server/batching/batcher.h"

#include <algorithm>
#include <chrono>
#include <tuple>
#include <utility>

#include "absl/status/status_macros.h"

namespace inferd::server {
namespace {

// Beyond this, the hand-off to a worker is too small a part of a run to keep a front end's thread.
constexpr auto kLongestBorrowedRun = std::chrono::milliseconds(5);

// Behind a run that takes far longer than usual, waiting jobs start after all.
constexpr auto kShortestHold = std::chrono::milliseconds(20);
constexpr int kHoldInRuns = 4;

constexpr size_t kMaxUnmergeableShapes = 1024;

void Refuse(Refusals& refusals) {
  for (auto& [job, status] : refusals) job.Finish(std::move(status));
  refusals.clear();
}

}  // namespace

Batcher::Batcher(std::vector<Replica> replicas, BatchPolicy policy, Context context)
    : replicas_(std::move(replicas)),
      policy_(std::move(policy)),
      context_(std::move(context)),
      queue_(&policy_),
      running_(replicas_.size()) {
  for (size_t r = 0; r < replicas_.size(); ++r) {
    const int device = replicas_[r].device;
    const Lane::Context lane_context = {
        .model = replicas_[r].model.get(),
        .policy = &policy_,
        .statistics = context_.statistics,
        .helpers = context_.helpers,
        .is_prepared =
            [this](const std::vector<Dims>& dims) {
              if (IsPrepared(dims)) return true;
              PrepareMergedLater(dims);
              return false;
            },
        .reclaim = [this, device] { return context_.reclaim(device); },
        .on_fault =
            [this, device](const absl::Status& status) {
              context_.on_fault(device, status);
              Close(status);
            },
    };
    for (int i = 0; i < policy_.lanes; ++i) {
      slots_.push_back(
          {std::make_unique<Lane>(lane_context, std::exchange(replicas_[r].session, nullptr)), r});
    }
  }
}

Batcher::~Batcher() {
  Close(absl::UnavailableError("the model was unloaded"));
  std::vector<std::thread> workers;
  {
    MutexLock lock(mutex_);
    stopping_ = true;
    wake_.NotifyAll();
    while (std::ranges::any_of(slots_, &Slot::taken)) slot_freed_.Wait(mutex_);
    workers.swap(workers_);
  }
  for (std::thread& worker : workers) worker.join();
  compilers_.Join();
}

void Batcher::Submit(Job job) {
  std::vector<Dims> dims = job.InputDims();
  const bool held = !IsPrepared(dims);
  const bool may_borrow = job.spare_thread == std::this_thread::get_id();
  Refusals refusals;
  Work work;
  {
    MutexLock lock(mutex_);
    if (closed_.ok()) {
      queue_.Push(std::move(job), held, refusals);
    } else {
      refusals.emplace_back(std::move(job), closed_);
    }
    if (held && queue_.Holds(dims) && compiling_.insert(dims).second) {
      compilers_.Schedule([this, dims = std::move(dims)] { PrepareForHeldJobs(dims); });
    }
    recent_rows_ = std::max(recent_rows_, queue_.ready_rows() + running_rows_);
    if (may_borrow && queue_.size() == 1 && running_rows_ == 0 &&
        usual_run_ < kLongestBorrowedRun) {
      Clock::time_point unused;
      work = TakeWork(unused, refusals);
    }
    Signal();
  }
  // From here on, only a taken slot keeps this batcher alive.
  Refuse(refusals);
  if (work.slot != nullptr) Run(std::move(work), /*on_worker=*/false);
}

void Batcher::Close(const absl::Status& status) {
  Refusals refusals;
  {
    MutexLock lock(mutex_);
    closed_.Update(status);
    queue_.RefuseAll(closed_, refusals);
  }
  Refuse(refusals);
}

void Batcher::Hurry() {
  MutexLock lock(mutex_);
  queue_.Hurry();
  Signal();
}

Room Batcher::Shrink(int device) {
  std::vector<Slot*> idle;
  bool in_use = false;
  {
    MutexLock lock(mutex_);
    if (!closed_.ok()) return Room::kNone;
    for (Slot& slot : slots_) {
      if (replicas_[slot.replica].device != device || slot.lane->device_bytes() == 0) continue;
      if (std::exchange(slot.taken, true)) {
        in_use = true;
      } else {
        idle.push_back(&slot);
      }
    }
  }
  if (idle.empty()) return in_use ? Room::kInUse : Room::kNone;
  for (Slot* slot : idle) slot->lane->DropSession();
  MutexLock lock(mutex_);
  for (Slot* slot : idle) slot->taken = false;
  slot_freed_.NotifyAll();
  Signal();
  return Room::kFreed;
}

int64_t Batcher::waiting_jobs() const {
  MutexLock lock(mutex_);
  return queue_.size();
}

bool Batcher::Uses(int device) const {
  return std::ranges::contains(replicas_, device, &Replica::device);
}

int64_t Batcher::device_bytes(int device) const {
  int64_t bytes = 0;
  for (const Replica& replica : replicas_) {
    if (replica.device == device) bytes += replica.model->weight_bytes();
  }
  for (const Slot& slot : slots_) {
    if (replicas_[slot.replica].device == device) bytes += slot.lane->device_bytes();
  }
  return bytes;
}

bool Batcher::IsPrepared(const std::vector<Dims>& dims) const {
  return std::ranges::all_of(
      replicas_, [&](const Replica& replica) { return replica.model->IsPrepared(dims); });
}

absl::Status Batcher::Prepare(const std::vector<Dims>& dims) {
  for (const Replica& replica : replicas_) {
    const absl::Status status = replica.model->Prepare(dims).status();
    if (IsDeviceFault(status)) context_.on_fault(replica.device, status);
    ABSL_RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

void Batcher::PrepareForHeldJobs(const std::vector<Dims>& dims) {
  {
    MutexLock lock(mutex_);
    if (!queue_.Holds(dims)) {
      compiling_.erase(dims);
      return;
    }
  }
  absl::Status status = Prepare(dims);
  if (absl::IsResourceExhausted(status)) status = absl::OkStatus();  // A lane can make room.
  Refusals refusals;
  {
    MutexLock lock(mutex_);
    compiling_.erase(dims);
    queue_.Release(dims, status, refusals);
    Signal();
  }
  Refuse(refusals);
}

void Batcher::PrepareMergedLater(const std::vector<Dims>& dims) {
  MutexLock lock(mutex_);
  if (compiling_merged_ || unmergeable_.contains(dims)) return;
  compiling_merged_ = true;
  compilers_.Schedule([this, dims] {
    const absl::Status status = Prepare(dims);
    MutexLock task_lock(mutex_);
    compiling_merged_ = false;
    if (unmergeable_.size() >= kMaxUnmergeableShapes) unmergeable_.clear();
    if (!status.ok() && !absl::IsResourceExhausted(status)) unmergeable_.insert(dims);
  });
}

Batcher::Slot* Batcher::NextSlot(Clock::time_point& start) {
  Slot* best = nullptr;
  std::tuple<bool, int> best_load;
  for (Slot& slot : slots_) {
    const std::tuple<bool, int> load = {running_[slot.replica] > 0,
                                        replicas_[slot.replica].device_load->batches()};
    if (slot.taken || (best != nullptr && load >= best_load)) continue;
    best = &slot;
    best_load = load;
  }
  start = Clock::time_point::min();
  if (best == nullptr || running_[best->replica] == 0) return best;
  // A padded batch takes only the rows of like length, which are about half of those that wait.
  const int64_t shares = (policy_.padding ? 4 : 2) * std::ssize(replicas_);
  int64_t enough = std::min(policy_.max_rows, recent_rows_ / shares);
  if (!policy_.preferred_rows.empty()) {
    enough = std::min(enough, std::ranges::max(policy_.preferred_rows));
  }
  if (queue_.ready_rows() < enough) {
    start = last_start_ + kShortestHold;
    if (usual_run_ != Clock::duration::max()) start += kHoldInRuns * usual_run_;
  }
  return best;
}

Batcher::Work Batcher::TakeWork(Clock::time_point& retry_at, Refusals& refusals) {
  const Clock::time_point now = Clock::now();
  retry_at = kNever;
  if (now >= queue_.next_sweep()) queue_.Sweep(now, refusals);
  Clock::time_point start;
  Slot* slot = queue_.ready_rows() > 0 ? NextSlot(start) : nullptr;
  if (slot == nullptr) return {};
  if (now < start) {
    retry_at = start;
    return {};
  }
  const int64_t present = queue_.ready_rows() + running_rows_;
  std::vector<Job> jobs = queue_.TakeBatch(now, retry_at, refusals);
  if (jobs.empty()) return {};
  recent_rows_ = std::max(present, recent_rows_ - 1 - recent_rows_ / 32);
  for (const Job& job : jobs) running_rows_ += std::min(job.rows, policy_.max_rows);
  last_start_ = now;
  slot->taken = true;
  ++running_[slot->replica];
  replicas_[slot->replica].device_load->Begin(now);
  return {slot, std::move(jobs)};
}

void Batcher::Signal() {
  Clock::time_point due = queue_.next_sweep();
  if (Clock::time_point start; queue_.ready_rows() > 0 && NextSlot(start) != nullptr) {
    due = std::min(due, start);
  }
  if (due >= alarm_ || stopping_) return;
  alarm_ = Clock::time_point::min();
  if (sleeping_workers_ > 0) {
    wake_.NotifyOne();
  } else if (workers_.size() <= slots_.size()) {  // One more than can run, to mind the timeouts.
    workers_.emplace_back([this] { WorkerLoop(); });
  }
}

void Batcher::Run(Work work, bool on_worker) {
  const Clock::time_point start = Clock::now();
  int64_t rows = 0;
  for (const Job& job : work.jobs) rows += std::min(job.rows, policy_.max_rows);
  work.slot->lane->Run(work.jobs, [&] {
    const Clock::duration time = Clock::now() - start;
    MutexLock lock(mutex_);
    usual_run_ = usual_run_ > 8 * time ? time : (3 * usual_run_ + time) / 4;
    running_rows_ -= rows;
    --running_[work.slot->replica];
    replicas_[work.slot->replica].device_load->End(start + time);
    Signal();
  });
  MutexLock lock(mutex_);
  work.slot->taken = false;
  slot_freed_.NotifyAll();
  if (!on_worker) Signal();  // A worker looks for itself.
}

void Batcher::WorkerLoop() {
  while (true) {
    Refusals refusals;
    Work work;
    {
      MutexLock lock(mutex_);
      while (true) {
        if (stopping_) return;
        Clock::time_point retry_at;
        work = TakeWork(retry_at, refusals);
        if (work.slot != nullptr || !refusals.empty()) break;
        alarm_ = std::min(retry_at, queue_.next_sweep());
        ++sleeping_workers_;
        wake_.Wait(mutex_, alarm_);
        --sleeping_workers_;
      }
      alarm_ = kNever;
      if (work.slot != nullptr) Signal();
    }
    Refuse(refusals);
    if (work.slot != nullptr) Run(std::move(work), /*on_worker=*/true);
  }
}

}  // namespace inferd::server
