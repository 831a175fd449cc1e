#include "engine/runtime/memory_plan.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"

namespace inferd {
namespace {

using Indices = absl::InlinedVector<int, 8>;

// The first offset from `offset` on at which `bytes` lie within one chunk.
int64_t WithinChunk(int64_t offset, int64_t bytes, int64_t chunk_bytes) {
  const int64_t room = chunk_bytes - offset % chunk_bytes;
  return bytes <= room ? offset : offset + room;
}

// For each block in `order`, those that are live at some moment of its life.
std::vector<Indices> FindNeighbours(std::span<const Block> blocks, std::vector<int> order) {
  std::ranges::stable_sort(order, {}, [&](int i) { return blocks[i].first; });
  std::vector<Indices> neighbours(blocks.size());
  std::vector<int> live;
  for (const int i : order) {
    std::erase_if(live, [&](int j) { return blocks[j].last < blocks[i].first; });
    for (const int j : live) {
      neighbours[i].push_back(j);
      neighbours[j].push_back(i);
    }
    live.push_back(i);
  }
  return neighbours;
}

}  // namespace

absl::Status CheckFitsBuffer(int64_t bytes, int64_t max_buffer_bytes) {
  if (Aligned(bytes) <= max_buffer_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("a tensor of ", bytes,
                                                   " bytes exceeds the device's limit of ",
                                                   max_buffer_bytes, " for one buffer"));
}

absl::StatusOr<Layout> PlanMemory(std::span<const Block> blocks, int64_t max_buffer_bytes) {
  Layout layout;
  layout.offsets.resize(blocks.size());
  layout.chunk_bytes = Aligned(max_buffer_bytes + 1) - Aligned(1);
  std::vector<int> transient;
  std::vector<int> lasting;
  for (int i = 0; i < std::ssize(blocks); ++i) {
    const int64_t bytes = Aligned(blocks[i].bytes);
    if (bytes > layout.chunk_bytes) return CheckFitsBuffer(bytes, max_buffer_bytes);
    if (bytes == 0) continue;
    if (blocks[i].last != kForever) {
      transient.push_back(i);
      continue;
    }
    lasting.push_back(i);
    layout.offsets[i] = WithinChunk(layout.bytes, bytes, layout.chunk_bytes);
    layout.bytes = layout.offsets[i] + bytes;
  }
  if (transient.empty()) return layout;

  // For each moment at which a lasting block starts, where those that have started end.
  struct End {
    int moment;
    int64_t offset;
  };
  const auto end_of = [&](int i) { return layout.offsets[i] + Aligned(blocks[i].bytes); };
  std::ranges::sort(lasting, {}, [&](int i) { return blocks[i].first; });
  std::vector<End> lasting_end;
  for (int64_t end = 0; const int i : lasting) {
    end = std::max(end, end_of(i));
    lasting_end.push_back({blocks[i].first, end});
  }

  // Largest first, each at the lowest offset that is free throughout its life.
  const std::vector<Indices> neighbours = FindNeighbours(blocks, transient);
  std::ranges::stable_sort(transient, {}, [&](int i) { return -blocks[i].bytes; });
  std::vector<bool> placed(blocks.size());
  std::vector<std::pair<int64_t, int64_t>> taken;
  for (const int i : transient) {
    taken.clear();
    for (const int j : neighbours[i]) {
      if (placed[j]) taken.emplace_back(layout.offsets[j], end_of(j));
    }
    // An output's room is free until it is written.
    const auto born = std::ranges::upper_bound(lasting_end, blocks[i].last, {}, &End::moment);
    if (born != lasting_end.begin()) taken.emplace_back(0, std::prev(born)->offset);
    std::ranges::sort(taken);
    const int64_t bytes = Aligned(blocks[i].bytes);
    int64_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (offset + bytes <= begin) break;
      offset = WithinChunk(std::max(offset, end), bytes, layout.chunk_bytes);
    }
    layout.offsets[i] = offset;
    layout.bytes = std::max(layout.bytes, offset + bytes);
    placed[i] = true;
  }
  return layout;
}

}  // namespace inferd
