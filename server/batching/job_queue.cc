#include "server/batching/job_queue.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <iterator>
#include <limits>

namespace inferd::server {
namespace {

constexpr uint64_t kDemoted = std::numeric_limits<uint64_t>::max();

// A sweep visits every job, so it is not repeated for each one that expires.
constexpr auto kSweepInterval = std::chrono::milliseconds(1);

constexpr int64_t kMaxBatchInputBytes = int64_t{128} << 20;

// What a second batch costs a GPU that overlaps it with the first is worth about this many
// positions of a transformer, so padding up to here is cheaper.
constexpr int64_t kFreePadding = 512;

// How many batches' worth of jobs are searched for similar lengths.
constexpr int64_t kPaddingWindow = 4;

}  // namespace

void JobQueue::Push(Job job, bool held, Refusals& refusals) {
  const bool has_level = job.priority >= 1 && job.priority <= policy_.priority_levels;
  const uint64_t level = has_level ? job.priority : policy_.default_priority;
  const auto special = policy_.queues.find(level);
  const QueuePolicy& rules =
      special == policy_.queues.end() ? policy_.default_queue : special->second;
  const auto is_full = [&] {
    const auto line = lines_.find(level);
    return size_ >= policy_.max_queue_size || (rules.max_size > 0 && line != lines_.end() &&
                                               std::ssize(line->second) >= rules.max_size);
  };
  if (is_full()) {  // Perhaps of jobs that were cancelled.
    const Clock::time_point now = Clock::now();
    if (now >= last_sweep_ + kSweepInterval) Sweep(now, refusals);
  }
  if (is_full()) {
    refusals.emplace_back(std::move(job), absl::UnavailableError("Exceeds maximum queue size"));
    return;
  }

  Waiting waiting{.job = std::move(job), .held = held};
  if (rules.timeout > Clock::duration::zero()) {
    Clock::time_point& limit = rules.demote ? waiting.demote_at : waiting.job.timeout;
    limit = std::min(limit, waiting.job.arrival + rules.timeout);
  }
  if (waiting.job.has_rows && policy_.merging != BatchPolicy::kNever) {
    std::vector<Dims> dims = waiting.job.InputDims();
    if (policy_.padding) waiting.length = policy_.padding->Length(waiting.job.inputs);
    if (waiting.length > 0) policy_.padding->SetLength(dims, -1);
    for (const Dims& input : dims) {
      waiting.shape.push_back(std::ssize(input));
      waiting.shape.insert(waiting.shape.end(), input.begin() + 1, input.end());
    }
  }
  NoteExpiry(waiting);
  ++size_;
  if (!held) ready_rows_ += RowsOf(waiting);
  lines_[level].push_back(std::move(waiting));
}

bool JobQueue::Holds(const std::vector<Dims>& dims) const {
  return std::ranges::any_of(lines_, [&](const auto& line) {
    return std::ranges::any_of(line.second, [&](const Waiting& waiting) {
      return waiting.held && std::ranges::equal(waiting.job.inputs, dims, {}, &Tensor::dims);
    });
  });
}

void JobQueue::Release(const std::vector<Dims>& dims, const absl::Status& status,
                       Refusals& refusals) {
  for (auto& [level, line] : lines_) {
    for (auto next = line.begin(); next != line.end();) {
      const auto waiting = next++;
      if (!waiting->held || !std::ranges::equal(waiting->job.inputs, dims, {}, &Tensor::dims)) {
        continue;
      }
      waiting->held = false;
      ready_rows_ += RowsOf(*waiting);
      if (!status.ok()) refusals.emplace_back(Remove({&line, waiting}), status);
    }
  }
}

std::vector<Job> JobQueue::TakeBatch(Clock::time_point now, Clock::time_point& retry_at,
                                     Refusals& refusals) {
  std::vector<Place> places = Candidates(now, refusals);
  if (places.empty()) return {};
  const bool full = KeepFitting(places);
  const Clock::time_point due = places[0].waiting->job.arrival + policy_.max_delay;
  if (!KeepPreferred(places) && !full && now < due && !hurry_) {
    retry_at = due;
    return {};
  }
  std::vector<Job> batch;
  batch.reserve(places.size());
  for (const Place& place : places) batch.push_back(Remove(place));
  std::erase_if(lines_, [](const auto& line) { return line.second.empty(); });
  return batch;
}

std::vector<JobQueue::Place> JobQueue::Candidates(Clock::time_point now, Refusals& refusals) {
  std::vector<Place> places;
  int64_t rows = 0;
  for (auto& [level, line] : lines_) {
    for (auto next = line.begin(); next != line.end();) {
      const auto waiting = next++;
      if (waiting->held || (!places.empty() && waiting->shape != places[0].waiting->shape))
        continue;
      if (absl::Status lapsed = waiting->job.Lapsed(now); !lapsed.ok()) {
        refusals.emplace_back(Remove({&line, waiting}), std::move(lapsed));
        continue;
      }
      places.push_back({&line, waiting});
      rows += waiting->job.rows;
      const int64_t reach = policy_.max_rows * (waiting->length > 0 ? kPaddingWindow : 1);
      if (waiting->shape.empty() || rows >= reach) return places;
    }
  }
  return places;
}

bool JobQueue::KeepFitting(std::vector<Place>& candidates) const {
  const Waiting& first = *candidates[0].waiting;
  if (first.length > 0) {
    std::ranges::stable_sort(candidates, {}, [&](const Place& place) {
      return std::abs(place.waiting->length - first.length);
    });
  }
  bool full = first.shape.empty();
  int64_t rows = 0;
  int64_t bytes = 0;
  int64_t longest = 0;
  int64_t positions = 0;
  size_t kept = 0;
  for (const Place& place : candidates) {
    const Job& job = place.waiting->job;
    const int64_t new_longest = std::max(longest, place.waiting->length);
    const int64_t new_positions = positions + job.rows * place.waiting->length;
    if (kept > 0) {
      if (rows + job.rows > policy_.max_rows || bytes + job.InputBytes() > kMaxBatchInputBytes) {
        full = true;
        break;
      }
      const int64_t padding = (rows + job.rows) * new_longest - new_positions;
      if (padding > kFreePadding + new_positions / 8) continue;
    }
    rows += job.rows;
    bytes += job.InputBytes();
    longest = new_longest;
    positions = new_positions;
    candidates[kept++] = place;
  }
  candidates.resize(kept);
  return full || rows >= policy_.max_rows;
}

bool JobQueue::KeepPreferred(std::vector<Place>& batch) const {
  size_t best = 0;
  int64_t rows = 0;
  for (size_t i = 0; i < batch.size(); ++i) {
    rows += batch[i].waiting->job.rows;
    if (std::ranges::contains(policy_.preferred_rows, rows)) best = i + 1;
  }
  if (best > 0) batch.resize(best);
  return best > 0;
}

void JobQueue::Sweep(Clock::time_point now, Refusals& refusals) {
  last_sweep_ = now;
  next_sweep_ = kNever;
  for (auto& [level, line] : lines_) {
    for (auto next = line.begin(); next != line.end();) {
      const auto waiting = next++;
      if (absl::Status lapsed = waiting->job.Lapsed(now); !lapsed.ok()) {
        refusals.emplace_back(Remove({&line, waiting}), std::move(lapsed));
        continue;
      }
      if (now >= waiting->demote_at) {
        waiting->demote_at = kNever;
        Line& last = lines_[kDemoted];
        last.splice(last.end(), line, waiting);
      }
      NoteExpiry(*waiting);
    }
  }
}

void JobQueue::RefuseAll(const absl::Status& status, Refusals& refusals) {
  for (auto& [level, line] : lines_) {
    while (!line.empty()) refusals.emplace_back(Remove({&line, line.begin()}), status);
  }
}

Job JobQueue::Remove(Place place) {
  if (--size_ == 0) next_sweep_ = kNever;
  if (!place.waiting->held) ready_rows_ -= RowsOf(*place.waiting);
  Job job = std::move(place.waiting->job);
  place.line->erase(place.waiting);
  return job;
}

int64_t JobQueue::RowsOf(const Waiting& waiting) const {
  return std::min(waiting.job.rows, policy_.max_rows);
}

void JobQueue::NoteExpiry(const Waiting& waiting) {
  const Clock::time_point expiry =
      std::min({waiting.job.deadline, waiting.job.timeout, waiting.demote_at});
  next_sweep_ = std::min(next_sweep_, std::max(expiry, last_sweep_ + kSweepInterval));
}

}  // namespace inferd::server
