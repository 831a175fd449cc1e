// Offsets for buffers with known lifetimes, so that those never live together share memory.

#ifndef INFERD_ENGINE_RUNTIME_MEMORY_PLAN_H_
#define INFERD_ENGINE_RUNTIME_MEMORY_PLAN_H_

#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/device.h"

namespace inferd {

// `bytes` up to the next multiple of kBufferAlignment.
constexpr int64_t Aligned(int64_t bytes) {
  constexpr auto kUnit = static_cast<int64_t>(kBufferAlignment);
  return (bytes + kUnit - 1) / kUnit * kUnit;
}

inline constexpr int kForever = std::numeric_limits<int>::max();

// Memory in use from moment `first` to moment `last`, both included.
struct Block {
  int64_t bytes = 0;
  int first = 0;
  int last = kForever;
};

// Places in a range that is cut into chunks, of which each can be one buffer.
struct Layout {
  std::vector<int64_t> offsets;  // For each block. Aligned, and 0 for an empty one.
  int64_t bytes = 0;
  int64_t chunk_bytes = 0;  // No block crosses a multiple of this.
};

// ResourceExhausted unless one buffer can hold `bytes`.
absl::Status CheckFitsBuffer(int64_t bytes, int64_t max_buffer_bytes);

// Blocks that last forever come first, in their order and without gaps, so that one copy can move
// several. ResourceExhausted if a block exceeds `max_buffer_bytes`.
absl::StatusOr<Layout> PlanMemory(std::span<const Block> blocks, int64_t max_buffer_bytes);

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_MEMORY_PLAN_H_
