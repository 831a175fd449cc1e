#ifndef INFERD_SERVER_BATCHING_STATISTICS_H_
#define INFERD_SERVER_BATCHING_STATISTICS_H_

#include <array>
#include <cstdint>
#include <map>

#include "absl/status/status.h"
#include "server/base/mutex.h"
#include "server/batching/job.h"

namespace inferd::server {

// The totals of one model version, which outlast its reloads and evictions. Thread-safe.
class Statistics {
 public:
  enum Failure : uint8_t { kRejected, kCanceled, kBackend, kOther, kFailureKinds };

  // Upper bounds of the histograms' buckets. Each has one more for all above.
  static constexpr std::array kLatencyBounds = {0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01,
                                                0.025,   0.05,   0.1,   0.25,   0.5,   1.0,
                                                2.5,     5.0,    10.0,  30.0};
  static constexpr std::array kRowBounds = {1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0};

  struct Batches {
    int64_t count = 0;
    Timing timing;
  };

  struct Totals {
    int64_t successes = 0;
    int64_t rows = 0;
    Clock::duration success_time{};
    Timing timing;  // Summed over successful requests.
    std::array<int64_t, kLatencyBounds.size() + 1> latencies{};
    int64_t last_inference_ms = 0;  // Since the epoch.

    std::array<int64_t, kFailureKinds> failures{};
    Clock::duration failure_time{};

    int64_t executions = 0;
    int64_t executed_rows = 0;
    std::array<int64_t, kRowBounds.size() + 1> batch_rows{};
    std::map<int64_t, Batches> batches;  // By rows, for the first 1024 sizes seen.
  };

  void RecordSuccess(int64_t rows, Clock::duration time, const Timing& timing);
  void RecordFailure(const absl::Status& status, Clock::duration time);
  void RecordBatch(int64_t rows, const Timing& timing);

  Totals totals() const;

 private:
  mutable Mutex mutex_;
  Totals totals_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_BATCHING_STATISTICS_H_
