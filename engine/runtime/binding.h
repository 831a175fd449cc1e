#ifndef INFERD_ENGINE_RUNTIME_BINDING_H_
#define INFERD_ENGINE_RUNTIME_BINDING_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "backends/device.h"
#include "engine/runtime/memory_plan.h"
#include "engine/runtime/program.h"
#include "engine/runtime/stream.h"

namespace inferd {

// Kernels index with 32-bit integers.
inline constexpr int64_t kMaxElements = (int64_t{1} << 31) - 1;

// The buffers that kernels take after their operands.
struct Fixtures {
  BufferOffset fault_word;
  BufferOffset counters;

  // Completes the buffers of a launch. `scratch` is null if it has none.
  void AppendTo(std::vector<BufferOffset>& buffers, bool uses_faults,
                const BufferOffset* scratch) const;
};

// What a value of the fault word means: OutOfRange for an overflow of fp16, and otherwise
// InvalidArgument for a bad index.
absl::Status FaultStatus(const Program& program, uint32_t faults);

inline bool HasScratch(const Launch& launch) { return launch.scratch_bytes != Expr(0); }

// A program's sizes as numbers, and what follows from them: memory layouts and dispatches.
class Binding {
 public:
  // Both must outlive it. A size is evaluated when it is first asked for, so a symbol may get its
  // value at any time before that.
  Binding(const Program& program, std::span<const int64_t> symbols);

  int64_t operator[](SizeId id);

  // ResourceExhausted if the slot has too many elements.
  absl::StatusOr<int64_t> Bytes(SlotId id);

  // Whether the task has nothing to write.
  bool IsEmpty(const Task& task);

  // ResourceExhausted if one of the task's loops is too long.
  absl::Status CheckExtents(const Task& task);

  // The bytes that a typical GPU could stream in the time that the task's work takes.
  double EstimateCost(const Task& task);

  Scale ScaleOf(const Task& task);
  const TaskKernel& KernelOf(const Task& task);  // That of the nearest size class.
  int64_t ScratchBytes(const Task& task);        // 0 until the task has kernels.

  absl::StatusOr<Layout> LayOut(const Region& region);

  // One slot after the other, as they lie in pinned memory.
  absl::StatusOr<Layout> LayOutInRow(std::span<const SlotId> slots);
  absl::StatusOr<Layout> LayOutDownloads(std::span<const SlotId> slots);  // After the fault word.

  // Adds the commands of a task with a kernel. `places` is indexed by slot.
  absl::Status AddCommands(const Task& task, std::span<const BufferOffset> places,
                           const Fixtures& fixtures, Stream& stream);

 private:
  absl::StatusOr<Layout> LayOutAfter(std::vector<Block> blocks, std::span<const SlotId> slots);

  const Program& program_;
  std::span<const int64_t> symbols_;
  std::vector<int64_t> values_;
};

// What travels to the device before a run: the inputs, and zero for the fault word.
std::vector<SlotId> UploadedSlots(const Program& program);

// What a session needs to run the program, staging included. Sizes that depend on the data count
// as their examples.
absl::StatusOr<int64_t> RunBytes(const Program& program, std::span<const int64_t> symbols);

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_BINDING_H_
