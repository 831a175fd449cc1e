// Buffers that count against a limit.

#ifndef INFERD_ENGINE_RUNTIME_MEMORY_H_
#define INFERD_ENGINE_RUNTIME_MEMORY_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/device.h"
#include "engine/runtime/memory_plan.h"

namespace inferd {

// Thread-safe. Outlives its buffers.
class Allocator {
 public:
  explicit Allocator(Device* device);

  // Rounds `bytes` up as kernels need. ResourceExhausted past the limit or the device's memory.
  absl::StatusOr<std::shared_ptr<Buffer>> Allocate(int64_t bytes, Memory where);

  // ResourceExhausted if that much could not be allocated even with everything else freed.
  absl::Status CheckPossible(int64_t bytes) const;

  int64_t allocated() const { return allocated_; }
  int64_t limit() const { return limit_; }
  void set_limit(int64_t bytes) { limit_ = bytes; }

 private:
  Device* const device_;
  std::atomic<int64_t> allocated_ = 0;
  std::atomic<int64_t> limit_;
};

// The memory behind layouts, one at a time.
class Arena {
 public:
  Arena(Allocator* allocator, Memory where) : allocator_(allocator), where_(where) {}

  // What an arena takes to hold the layout: a little more, so that rising sizes seldom grow it.
  static int64_t BytesFor(const Layout& layout);

  bool Holds(const Layout& layout) const;

  // Unless it holds the layout, frees its buffers and allocates others. Empty after a failure.
  absl::Status Reserve(const Layout& layout);

  BufferOffset At(int64_t offset) const;
  std::byte* Data(int64_t offset) const;  // Of pinned memory.
  int64_t bytes() const { return bytes_; }

 private:
  Allocator* allocator_;
  Memory where_;
  std::vector<std::shared_ptr<Buffer>> chunks_;
  int64_t chunk_bytes_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_MEMORY_H_
