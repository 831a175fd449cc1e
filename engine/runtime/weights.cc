#include "engine/runtime/weights.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "engine/kernels/generate.h"
#include "engine/runtime/binding.h"
#include "engine/runtime/memory.h"
#include "engine/runtime/memory_plan.h"
#include "engine/runtime/stream.h"

namespace inferd {
namespace {

bool IsMissing(const Slot& slot) { return slot.is_weight && slot.weight == nullptr; }

// Fills a program's missing weights. Raw constants and all else that only leads to a weight pass
// through one arena, so loading takes little more memory than its result.
class Loader {
 public:
  Loader(DeviceContext& context, Program& program)
      : context_(context),
        program_(program),
        binding_(program, program.graph.examples),
        places_(program.slots.size()),
        filled_(program.slots.size()),
        arena_(&context.allocator, Memory::kDevice) {}

  absl::Status Run() {
    ABSL_ASSIGN_OR_RETURN(const int64_t upload_bytes, PlaceSlots());
    ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Stream> stream, Stream::Create(context_.device));
    ABSL_ASSIGN_OR_RETURN(Uploader uploader,
                          Uploader::Create(&context_.allocator, stream.get(), upload_bytes));
    ABSL_ASSIGN_OR_RETURN(
        const std::shared_ptr<Buffer> words,
        AllocateZeros(context_.allocator, *stream, kCounterBytes + kBufferAlignment));
    const Fixtures fixtures{.fault_word = {words.get(), kCounterBytes},
                            .counters = {words.get(), 0}};
    for (const Task& task : program_.load_tasks) {
      for (const SlotId id : task.inputs) ABSL_RETURN_IF_ERROR(UploadIfConstant(id, uploader));
      ABSL_RETURN_IF_ERROR(binding_.AddCommands(task, places_, fixtures, *stream));
    }
    for (SlotId id = 0; id < std::ssize(program_.slots); ++id) {
      if (program_.slots[id].is_weight) {
        ABSL_RETURN_IF_ERROR(UploadIfConstant(id, uploader));
      }
    }

    uint32_t faults = 0;
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Buffer> pinned,
                          context_.allocator.Allocate(sizeof(faults), Memory::kPinned));
    stream->AddCopy(fixtures.fault_word, {pinned.get(), 0}, sizeof(faults));
    ABSL_RETURN_IF_ERROR(stream->Flush().status());
    std::memcpy(&faults, pinned->data(), sizeof(faults));
    return FaultStatus(program_, faults);
  }

 private:
  // Weights share slabs, since a launch costs more for each buffer that it names. Returns their
  // bytes.
  absl::StatusOr<int64_t> AllocateMissing() {
    const int64_t slab_limit = std::min<int64_t>(max_buffer_bytes(), 512 << 20);
    std::vector<int64_t> slab_bytes;
    std::vector<std::pair<Slot*, size_t>> slab_of_slot;
    for (SlotId id = 0; id < std::ssize(program_.slots); ++id) {
      Slot& slot = program_.slots[id];
      if (!IsMissing(slot)) continue;
      ABSL_ASSIGN_OR_RETURN(const int64_t bytes, binding_.Bytes(id));
      ABSL_RETURN_IF_ERROR(CheckFitsBuffer(bytes, max_buffer_bytes()));
      const int64_t room = Aligned(std::max<int64_t>(bytes, 1));
      if (slab_bytes.empty() || slab_bytes.back() + room > slab_limit) slab_bytes.push_back(0);
      slot.weight_offset = std::exchange(slab_bytes.back(), slab_bytes.back() + room);
      slab_of_slot.emplace_back(&slot, slab_bytes.size() - 1);
    }
    std::vector<std::shared_ptr<Buffer>> slabs;
    int64_t total = 0;
    for (const int64_t bytes : slab_bytes) {
      ABSL_ASSIGN_OR_RETURN(slabs.emplace_back(),
                            context_.allocator.Allocate(bytes, Memory::kDevice));
      total += bytes;
    }
    for (const auto& [slot, slab] : slab_of_slot) slot->weight = slabs[slab];
    return total;
  }

  // Returns how many bytes there are to upload.
  absl::StatusOr<int64_t> PlaceSlots() {
    std::vector<Block> blocks(program_.slots.size(), {.first = kForever, .last = 0});
    std::vector<bool> temporary(blocks.size());
    for (SlotId id = 0; id < std::ssize(blocks); ++id)
      filled_[id] = program_.slots[id].weight != nullptr;
    ABSL_ASSIGN_OR_RETURN(int64_t upload_bytes, AllocateMissing());
    for (SlotId id = 0; id < std::ssize(blocks); ++id) {
      places_[id] = {program_.slots[id].weight.get(), program_.slots[id].weight_offset};
    }
    for (int now = 0; now < std::ssize(program_.load_tasks); ++now) {
      const Task& task = program_.load_tasks[now];
      // Runs may be reading a shared weight, so a task that makes it again writes elsewhere.
      for (const SlotId id : task.outputs) temporary[id] = filled_[id];
      std::vector<SlotId> used = task.inputs;
      used.insert(used.end(), task.outputs.begin(), task.outputs.end());
      for (const SlotId id : used) {
        temporary[id] = temporary[id] || !program_.slots[id].is_weight;
        if (!temporary[id]) continue;
        ABSL_ASSIGN_OR_RETURN(const int64_t bytes, binding_.Bytes(id));
        blocks[id] = {bytes, std::min(blocks[id].first, now), now};
        upload_bytes += Aligned(bytes);
      }
      temporary[task.scratch] = true;
      blocks[task.scratch] = {binding_.ScratchBytes(task), now, now};
    }
    ABSL_ASSIGN_OR_RETURN(const Layout layout, PlanMemory(blocks, max_buffer_bytes()));
    ABSL_RETURN_IF_ERROR(arena_.Reserve(layout));
    for (SlotId id = 0; id < std::ssize(blocks); ++id) {
      if (temporary[id]) places_[id] = arena_.At(layout.offsets[id]);
    }
    return upload_bytes;
  }

  absl::Status UploadIfConstant(SlotId id, Uploader& uploader) {
    const Stored& value = program_.slots[id].value;
    const auto* constant = value.node->As<op::Constant>();
    if (constant == nullptr || value.dtype != value.node->dtype || filled_[id]) {
      return absl::OkStatus();
    }
    filled_[id] = true;
    return uploader.Upload(constant->tensor.bytes, places_[id]);
  }

  int64_t max_buffer_bytes() const { return program_.options.target.device.max_buffer_bytes; }

  DeviceContext& context_;
  Program& program_;
  Binding binding_;
  std::vector<BufferOffset> places_;
  std::vector<bool> filled_;
  Arena arena_;
};

}  // namespace

void WeightStore::Share(Program& program) const {
  std::vector<bool> wanted(program.slots.size());
  {
    const MutexLock lock(mutex_);
    for (size_t id = 0; id < program.slots.size(); ++id) {
      Slot& slot = program.slots[id];
      if (!slot.is_weight) continue;
      if (auto it = weights_.find(KeyOf(slot)); it != weights_.end()) {
        slot.weight = it->second.slab.lock();
        slot.weight_offset = it->second.offset;
      }
      wanted[id] = IsMissing(slot);
    }
  }
  std::vector<Task> needed;
  for (auto task = program.load_tasks.rbegin(); task != program.load_tasks.rend(); ++task) {
    if (std::ranges::none_of(task->outputs, [&](SlotId id) { return wanted[id]; })) continue;
    for (const SlotId id : task->inputs) wanted[id] = program.slots[id].weight == nullptr;
    needed.push_back(std::move(*task));
  }
  std::ranges::reverse(needed);
  program.load_tasks = std::move(needed);
}

absl::Status WeightStore::Load(DeviceContext& context, Program& program) {
  if (std::ranges::none_of(program.slots, IsMissing)) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(Loader(context, program).Run());
  program.load_tasks.clear();

  const MutexLock lock(mutex_);
  absl::erase_if(weights_, [](const auto& entry) { return entry.second.slab.expired(); });
  for (Slot& slot : program.slots) {
    if (slot.is_weight) weights_[KeyOf(slot)] = {slot.weight, slot.weight_offset};
  }
  return absl::OkStatus();
}

int64_t WeightStore::bytes() const {
  const MutexLock lock(mutex_);
  absl::flat_hash_set<std::shared_ptr<Buffer>> slabs;
  int64_t bytes = 0;
  for (const auto& [key, weight] : weights_) {
    const std::shared_ptr<Buffer> slab = weight.slab.lock();
    if (slab != nullptr && slabs.insert(slab).second) bytes += static_cast<int64_t>(slab->size());
  }
  return bytes;
}

}  // namespace inferd
