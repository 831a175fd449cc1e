#ifndef INFERD_ENGINE_RUNTIME_WORKSPACE_H_
#define INFERD_ENGINE_RUNTIME_WORKSPACE_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/device.h"
#include "engine/runtime/context.h"
#include "engine/runtime/memory.h"
#include "engine/runtime/memory_plan.h"
#include "engine/runtime/program.h"
#include "engine/runtime/stream.h"

namespace inferd {

// An executor's stream and memory, and the recordings that point into that memory.
class Workspace {
 public:
  // Names a stage of a program, and all that its commands depend on.
  using Key = std::vector<int64_t>;

  struct Recorded {
    std::shared_ptr<const Program> program;
    std::shared_ptr<const Recording> recording;
    std::vector<BufferOffset> places;  // Of the program's slots, after the stage.
    uint64_t last_use = 0;
  };

  static absl::StatusOr<std::unique_ptr<Workspace>> Create(DeviceContext* context);

  Stream& stream() { return *stream_; }
  BufferOffset counters() const { return {counters_.get(), 0}; }

  Arena& arena(int number);  // On the device. These three are pinned:
  Arena& inputs() { return inputs_; }
  Arena& downloads() { return downloads_; }
  Arena& host_results() { return host_results_; }

  // Makes one of these arenas hold the layout. To grow one that is in use, it first flushes the
  // stream and forgets all recordings.
  absl::Status Reserve(Arena& arena, const Layout& layout);

  // The result is valid until the next call to Keep() or Reserve(). Null if there is none.
  const Recorded* Find(const Key& key);
  void Keep(Key key, Recorded recorded);  // Forgets the least recently used, if there are many.

  int64_t bytes() const;

 private:
  Workspace(DeviceContext* context, std::unique_ptr<Stream> stream);

  DeviceContext* const context_;
  std::shared_ptr<Buffer> counters_;
  std::deque<Arena> arenas_;
  Arena inputs_;
  Arena downloads_;
  Arena host_results_;
  std::unique_ptr<Stream> stream_;
  absl::flat_hash_map<Key, Recorded> recorded_;
  uint64_t clock_ = 0;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_WORKSPACE_H_
