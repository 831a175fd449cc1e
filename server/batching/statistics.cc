#include "server/batching/statistics.h"

#include <algorithm>
#include <span>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "server/base/time.h"

namespace inferd::server {
namespace {

constexpr size_t kMaxBatchSizes = 1024;

void Add(Timing& sum, const Timing& timing) {
  sum.queue += timing.queue;
  sum.input += timing.input;
  sum.infer += timing.infer;
  sum.output += timing.output;
}

size_t Bucket(std::span<const double> bounds, double value) {
  return std::ranges::lower_bound(bounds, value) - bounds.begin();
}

Statistics::Failure KindOf(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kUnavailable:
    case absl::StatusCode::kDeadlineExceeded:
      return Statistics::kRejected;
    case absl::StatusCode::kCancelled:
      return Statistics::kCanceled;
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
      return Statistics::kOther;
    default:
      return Statistics::kBackend;
  }
}

}  // namespace

void Statistics::RecordSuccess(int64_t rows, Clock::duration time, const Timing& timing) {
  const int64_t now_ms = absl::ToUnixMillis(absl::Now());
  MutexLock lock(mutex_);
  ++totals_.successes;
  totals_.rows += rows;
  totals_.success_time += time;
  Add(totals_.timing, timing);
  ++totals_.latencies[Bucket(kLatencyBounds, Seconds(time))];
  totals_.last_inference_ms = now_ms;
}

void Statistics::RecordFailure(const absl::Status& status, Clock::duration time) {
  MutexLock lock(mutex_);
  ++totals_.failures[KindOf(status)];
  totals_.failure_time += time;
}

void Statistics::RecordBatch(int64_t rows, const Timing& timing) {
  MutexLock lock(mutex_);
  ++totals_.executions;
  totals_.executed_rows += rows;
  ++totals_.batch_rows[Bucket(kRowBounds, static_cast<double>(rows))];
  if (totals_.batches.size() >= kMaxBatchSizes && !totals_.batches.contains(rows)) return;
  Batches& batches = totals_.batches[rows];
  ++batches.count;
  Add(batches.timing, timing);
}

Statistics::Totals Statistics::totals() const {
  MutexLock lock(mutex_);
  return totals_;
}

}  // namespace inferd::server
