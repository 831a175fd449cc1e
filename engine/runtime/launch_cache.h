// Generates a kernel once for all the steps that do the same work, as a model's layers do.

#ifndef INFERD_ENGINE_RUNTIME_LAUNCH_CACHE_H_
#define INFERD_ENGINE_RUNTIME_LAUNCH_CACHE_H_

#include <mutex>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/graph/expr.h"
#include "engine/kernels/generate.h"
#include "engine/passes/schedule.h"

namespace inferd {

// All that a generator may learn from a step, written out in full. Of the step's inputs that is
// each one's own node and, if it is uniform, its value: not what it is computed from.
std::vector<Expr> WorkOf(const Step& step);

// Thread-safe.
class LaunchCache {
 public:
  explicit LaunchCache(const Target* target) : target_(target) {}

  // What Generate() returns.
  absl::StatusOr<Launch> Get(const Step& step, const Tiling& tiling);

 private:
  struct Entry {
    std::mutex mutex;  // Held while generating, so that others wait for the result.
    std::vector<std::pair<Tiling, Launch>> launches;
  };

  const Target* target_;
  std::mutex mutex_;
  absl::node_hash_map<std::vector<Expr>, Entry> entries_;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_LAUNCH_CACHE_H_
