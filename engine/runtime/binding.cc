#include "engine/runtime/binding.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/graph/dtype.h"
#include "engine/runtime/memory.h"

namespace inferd {
namespace {

constexpr int64_t kUnknown = std::numeric_limits<int64_t>::min();

absl::Status CheckCount(int64_t count, Value node) {
  if (count < 0) {
    return absl::InvalidArgumentError(absl::StrCat("node ", node->origin, " has a negative size"));
  }
  if (count <= kMaxElements) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("node ", node->origin, " would have ", count,
                                                   " elements, and the limit is ", kMaxElements));
}

void FindIndexingNodes(const Graph& graph, std::vector<std::string_view>& origins) {
  for (const auto& node : graph.nodes) {
    if (const auto* loop = node->As<op::Loop>()) FindIndexingNodes(*loop->body, origins);
    if (!node->Is<op::Gather>() && !node->Is<op::Scatter>()) continue;
    if (origins.empty() || origins.back() != node->origin) origins.emplace_back(node->origin);
  }
}

using ArenaSizes = absl::flat_hash_map<int, int64_t>;

absl::Status MeasureStage(const Program& program, const Stage& stage,
                          std::span<const int64_t> symbols, ArenaSizes& arenas) {
  Binding binding(program, symbols);
  for (const Region& region : stage.regions) {
    ABSL_ASSIGN_OR_RETURN(const Layout layout, binding.LayOut(region));
    arenas[region.arena] = std::max(arenas[region.arena], Arena::BytesFor(layout));
  }
  for (int i = stage.begin; i < stage.end; ++i) {
    ABSL_RETURN_IF_ERROR(binding.CheckExtents(program.tasks[i]));
    if (const Program* body = program.tasks[i].body.get()) {
      for (const Stage& inner : body->stages) {
        ABSL_RETURN_IF_ERROR(MeasureStage(*body, inner, symbols, arenas));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

void Fixtures::AppendTo(std::vector<BufferOffset>& buffers, bool uses_faults,
                        const BufferOffset* scratch) const {
  if (uses_faults) buffers.push_back(fault_word);
  if (scratch != nullptr) buffers.insert(buffers.end(), {*scratch, counters});
}

absl::Status FaultStatus(const Program& program, uint32_t faults) {
  // An overflow comes first, since it can make an index bad.
  if ((faults & kOverflowFault) != 0 && program.options.fp16) {
    return absl::OutOfRangeError("a value overflows fp16");
  }
  if ((faults & kIndexFault) == 0) return absl::OkStatus();
  constexpr size_t kMostNamed = 4;
  std::vector<std::string_view> suspects;
  FindIndexingNodes(program.graph, suspects);
  if (suspects.size() > kMostNamed) {
    suspects.resize(kMostNamed);
    suspects.emplace_back("a later one");
  }
  return absl::InvalidArgumentError(
      absl::StrCat("an index is out of range in node ", absl::StrJoin(suspects, " or ")));
}

Binding::Binding(const Program& program, std::span<const int64_t> symbols)
    : program_(program), symbols_(symbols), values_(program.sizes.size(), kUnknown) {}

int64_t Binding::operator[](SizeId id) {
  if (values_[id] == kUnknown) values_[id] = program_.sizes[id].Evaluate(symbols_);
  return values_[id];
}

absl::StatusOr<int64_t> Binding::Bytes(SlotId id) {
  const Slot& slot = program_.slots[id];
  if (slot.scratch_of >= 0) return ScratchBytes(program_.tasks[slot.scratch_of]);
  const int64_t elements = (*this)[slot.elements];
  ABSL_RETURN_IF_ERROR(CheckCount(elements, slot.value.node));
  return elements * SizeOf(slot.value.dtype);
}

bool Binding::IsEmpty(const Task& task) {
  return std::ranges::all_of(task.outputs,
                             [&](SlotId id) { return (*this)[program_.slots[id].elements] == 0; });
}

absl::Status Binding::CheckExtents(const Task& task) {
  for (const SizeId extent : task.extents) {
    ABSL_RETURN_IF_ERROR(CheckCount((*this)[extent], task.step->anchor));
  }
  return absl::OkStatus();
}

double Binding::EstimateCost(const Task& task) {
  constexpr double kFlopsPerByte = 200;
  const auto work = static_cast<double>((*this)[task.measures[0]]);
  // A task may read only part of a tensor, as of a table or of the steps of a sequence.
  const auto most =
      static_cast<double>(std::max((*this)[task.measures[1]], (*this)[task.measures[2]])) *
      sizeof(float);
  double cost = work / kFlopsPerByte;
  for (const auto* slots : {&task.inputs, &task.outputs}) {
    for (const SlotId id : *slots) {
      const auto bytes = static_cast<double>(Bytes(id).value_or(0));
      const bool is_operand = task.step->kind == Step::kMatMul && program_.slots[id].at_load;
      cost += is_operand ? bytes : std::min(bytes, most);
    }
  }
  return cost;
}

Scale Binding::ScaleOf(const Task& task) {
  Scale scale{};
  std::ranges::transform(task.measures, scale.begin(), [&](SizeId id) {
    return std::log2(static_cast<float>(std::max<int64_t>((*this)[id], 1)));
  });
  return scale;
}

const TaskKernel& Binding::KernelOf(const Task& task) {
  if (task.kernels.size() == 1) return task.kernels.front();
  const Scale scale = ScaleOf(task);
  const auto distance = [&](const SizeClass& size_class) {
    float sum = 0;
    for (size_t i = 0; i < scale.size(); ++i) sum += std::abs(scale[i] - size_class.scale[i]);
    return sum;
  };
  return task.kernels[std::ranges::min_element(task.classes, {}, distance)->kernel];
}

int64_t Binding::ScratchBytes(const Task& task) {
  const auto has_scratch = [](const TaskKernel& k) { return k.scratch_bytes.has_value(); };
  if (std::ranges::none_of(task.kernels, has_scratch) || IsEmpty(task)) return 0;
  const TaskKernel& kernel = KernelOf(task);
  // A saturated size must survive being aligned, to be refused as too large.
  constexpr int64_t kBeyondAnyDevice = int64_t{1} << 60;
  return has_scratch(kernel) ? std::min((*this)[*kernel.scratch_bytes], kBeyondAnyDevice) : 0;
}

absl::StatusOr<Layout> Binding::LayOut(const Region& region) {
  std::vector<Block> blocks;
  blocks.reserve(region.slots.size());
  for (const SlotId id : region.slots) {
    ABSL_ASSIGN_OR_RETURN(const int64_t bytes, Bytes(id));
    blocks.push_back({bytes, program_.slots[id].first, program_.slots[id].last});
  }
  return PlanMemory(blocks, program_.options.target.device.max_buffer_bytes);
}

absl::StatusOr<Layout> Binding::LayOutInRow(std::span<const SlotId> slots) {
  return LayOutAfter({}, slots);
}

absl::StatusOr<Layout> Binding::LayOutDownloads(std::span<const SlotId> slots) {
  return LayOutAfter({{sizeof(uint32_t)}}, slots);
}

absl::StatusOr<Layout> Binding::LayOutAfter(std::vector<Block> blocks,
                                            std::span<const SlotId> slots) {
  for (const SlotId id : slots) {
    ABSL_ASSIGN_OR_RETURN(blocks.emplace_back().bytes, Bytes(id));
  }
  return PlanMemory(blocks, program_.options.target.device.max_buffer_bytes);
}

absl::Status Binding::AddCommands(const Task& task, std::span<const BufferOffset> places,
                                  const Fixtures& fixtures, Stream& stream) {
  if (IsEmpty(task)) return absl::OkStatus();
  const Value anchor = task.step->anchor;
  ABSL_RETURN_IF_ERROR(CheckExtents(task));
  if (task.step->kind == Step::kScatter) {
    ABSL_ASSIGN_OR_RETURN(const int64_t bytes, Bytes(task.outputs[0]));
    stream.AddCopy(places[task.inputs[0]], places[task.outputs[0]], bytes);
  }

  const TaskKernel& kernel = KernelOf(task);
  ABSL_RETURN_IF_ERROR(CheckCount((*this)[kernel.groups], anchor));
  Dispatch dispatch{.kernel = kernel.kernel.get(),
                    .groups = static_cast<int32_t>((*this)[kernel.groups])};
  if (dispatch.groups == 0) return absl::OkStatus();
  dispatch.scalars.reserve(kernel.scalars.size());
  for (const SizeId id : kernel.scalars) {
    const int64_t value = (*this)[id];
    if (!std::in_range<int32_t>(value)) {
      return absl::ResourceExhaustedError(absl::StrCat("node ", anchor->origin, " has a size of ",
                                                       value, ", which does not fit 32 bits"));
    }
    dispatch.scalars.push_back(static_cast<int32_t>(value));
  }
  dispatch.buffers.reserve(task.inputs.size() + task.outputs.size() + 3);
  for (const SlotId id : task.inputs) dispatch.buffers.push_back(places[id]);
  for (const SlotId id : task.outputs) dispatch.buffers.push_back(places[id]);
  fixtures.AppendTo(dispatch.buffers, kernel.uses_faults,
                    kernel.scratch_bytes ? &places[task.scratch] : nullptr);
  dispatch.buffers.resize(kernel.num_buffers, dispatch.buffers.front());
  stream.Add(std::move(dispatch));
  return absl::OkStatus();
}

std::vector<SlotId> UploadedSlots(const Program& program) {
  std::vector<SlotId> slots = program.inputs;
  slots.push_back(program.fault_word);
  return slots;
}

absl::StatusOr<int64_t> RunBytes(const Program& program, std::span<const int64_t> symbols) {
  constexpr int kUploads = -1;
  constexpr int kDownloads = -2;
  ArenaSizes arenas;
  Binding binding(program, symbols);
  ABSL_ASSIGN_OR_RETURN(const Layout uploads, binding.LayOutInRow(UploadedSlots(program)));
  arenas[kUploads] = Arena::BytesFor(uploads);
  for (const Stage& stage : program.stages) {
    absl::Status status = MeasureStage(program, stage, symbols, arenas);
    const absl::StatusOr<Layout> downloads = binding.LayOutDownloads(stage.fetched);
    status.Update(downloads.status());
    if (status.ok()) {
      arenas[kDownloads] = std::max(arenas[kDownloads], Arena::BytesFor(*downloads));
    } else if (&stage == &program.stages.front() && stage.host_nodes.empty()) {
      return status;  // Anywhere else an example may be to blame, and only a run can tell.
    }
  }
  int64_t total = kCounterBytes;
  for (const auto& [arena, bytes] : arenas) total += bytes;
  return total;
}

}  // namespace inferd
