#ifndef INFERD_SERVER_BATCHING_POLICY_H_
#define INFERD_SERVER_BATCHING_POLICY_H_

#include <chrono>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <vector>

#include "engine/passes/batch_proof.h"
#include "server/base/mutex.h"
#include "server/batching/padding.h"

namespace inferd::server {

struct QueuePolicy {
  int64_t max_size = 0;       // 0: only the model's limit holds.
  Clock::duration timeout{};  // Zero: none.
  bool demote = false;        // After the timeout a job goes last, and is not rejected.
};

// How one model's requests wait and merge.
struct BatchPolicy {
  enum Merging : uint8_t {
    kNever,
    kIfProven,
    kUnlessDisproven,  // The config asked for it, and a trial at load agreed.
  };
  Merging merging = kNever;

  int64_t max_rows = 1;
  std::vector<int64_t> preferred_rows;
  Clock::duration max_delay{};
  std::optional<Padding> padding;

  int64_t max_queue_size = 4096;
  uint64_t priority_levels = 0;  // 0: priorities are ignored.
  uint64_t default_priority = 0;
  QueuePolicy default_queue;
  std::map<uint64_t, QueuePolicy> queues;  // By priority.

  int lanes = 3;  // Batches in flight on each device.
  Clock::duration device_timeout = std::chrono::seconds(60);

  // Device memory. Rows are spread over several runs to stay within the first, and a request that
  // cannot be brought within the second is refused.
  int64_t max_batch_bytes = std::numeric_limits<int64_t>::max();
  int64_t max_request_bytes = std::numeric_limits<int64_t>::max();

  // Whether rows may be joined or parted at sizes with this verdict.
  bool Allows(BatchVerdict::Kind verdict) const {
    return (merging != kNever && verdict == BatchVerdict::kIndependent) ||
           (merging == kUnlessDisproven && verdict == BatchVerdict::kUnproven);
  }
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_BATCHING_POLICY_H_
