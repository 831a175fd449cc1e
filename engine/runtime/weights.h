// Constants, and what is computed from them at load, in device memory.

#ifndef INFERD_ENGINE_RUNTIME_WEIGHTS_H_
#define INFERD_ENGINE_RUNTIME_WEIGHTS_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "backends/device.h"
#include "base/mutex.h"
#include "engine/runtime/context.h"
#include "engine/runtime/program.h"

namespace inferd {

// Lets the programs of one model share weights. They lie in a few large slabs, and a slab lives
// while a program has a weight in it. Thread-safe.
class WeightStore {
 public:
  // Gives the program the weights that are resident, and drops the load tasks that are then idle.
  void Share(Program& program) const;

  // Uploads or computes the others. The load tasks must have their kernels, and are spent.
  // InvalidArgument for a constant index out of range, and OutOfRange if a weight overflows fp16.
  absl::Status Load(DeviceContext& context, Program& program);

  int64_t bytes() const;

 private:
  using Key = std::pair<uint64_t, DType>;
  static Key KeyOf(const Slot& slot) { return {slot.value.node->fingerprint, slot.value.dtype}; }

  struct Resident {
    std::weak_ptr<Buffer> slab;
    size_t offset = 0;
  };

  mutable Mutex mutex_;
  absl::flat_hash_map<Key, Resident> weights_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_WEIGHTS_H_
