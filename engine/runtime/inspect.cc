#include "engine/runtime/inspect.h"

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "engine/kernels/generate.h"
#include "engine/onnx/onnx_model.h"
#include "engine/runtime/binding.h"
#include "engine/runtime/describe.h"
#include "engine/runtime/program.h"
#include "engine/runtime/samples.h"
#include "engine/runtime/symbols.h"
#include "engine/runtime/variants.h"

namespace inferd {
namespace {

DeviceInfo TypicalGpu() {
  return {.has_fp64 = true,
          .compute_units = 64,
          .memory_bytes = int64_t{16} << 30,
          .max_buffer_bytes = int64_t{4} << 30,
          .max_buffers = 31,
          .max_threads = 1024,
          .max_shared_bytes = 32 << 10,
          .subgroup_size = 32,
          .max_groups_per_axis = 65535};
}

absl::Status InspectProgram(const Program& program, std::span<const int64_t> symbols,
                            Inspection::Plan& plan) {
  Binding binding(program, symbols);
  for (SlotId id = 0; id < std::ssize(program.slots); ++id) {
    if (!program.slots[id].is_weight) continue;
    ABSL_ASSIGN_OR_RETURN(const int64_t bytes, binding.Bytes(id));
    plan.weight_bytes += Aligned(bytes);
  }
  const Target& target = program.options.target;
  for (const auto* tasks : {&program.load_tasks, &program.tasks}) {
    for (const Task& task : *tasks) {
      if (!task.has_kernel()) continue;
      const Step& step = *task.step;
      const auto launch = Generate(step, ProposeTilings(step, target, symbols).front(), target);
      if (!launch.ok()) return BlameStep(step, launch.status());
    }
  }
  plan.kernels += static_cast<int>(std::ranges::count_if(program.tasks, &Task::has_kernel));
  plan.needs_fp64 |= std::ranges::any_of(
      program.slots, [](const Slot& slot) { return slot.value.dtype == DType::kF64; });
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Inspection> InspectModel(const std::filesystem::path& file, Precision precision) {
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<OnnxModel> model, OnnxModel::Load(file));
  Inspection inspection{model->signature()};
  const absl::StatusOr<Graph> graph = model->LowerWithGuessedSizes();
  if (absl::IsFailedPrecondition(graph.status())) return inspection;
  ABSL_RETURN_IF_ERROR(graph.status());
  if (graph->outputs.empty()) return inspection;
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Program> program,
                        PlanProgram(*graph, OptionsFor({TypicalGpu()}, precision)));

  // The memory for a batch of one is what a reader can multiply.
  const std::vector<Dims> lone = DimsAtBatch(*graph, 1);
  const Sample sample = ChooseSamples(*program, {&lone, 1}, /*spread=*/false).front();
  Inspection::Plan plan{InputDims(*graph, sample.symbols), ProveBatching(*graph)};
  ABSL_ASSIGN_OR_RETURN(plan.run_bytes, RunBytes(*program, sample.symbols));
  absl::Status status;
  ForEachProgram(*program,
                 [&](Program& each) { status.Update(InspectProgram(each, sample.symbols, plan)); });
  ABSL_RETURN_IF_ERROR(status);
  inspection.plan = std::move(plan);
  return inspection;
}

}  // namespace inferd
