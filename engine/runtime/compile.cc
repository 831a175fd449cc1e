#include "engine/runtime/compile.h"

#include <algorithm>
#include <list>
#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "engine/kernels/generate.h"
#include "engine/kernels/link.h"
#include "engine/runtime/binding.h"
#include "engine/runtime/describe.h"
#include "engine/runtime/parallel.h"

namespace inferd {
namespace {

// A task on its way to kernels.
struct Draft {
  struct Generated {
    Tiling tiling;
    Launch launch;
  };

  Program* program = nullptr;
  Task* task = nullptr;
  bool at_load = false;
  std::vector<Choice> choices;
  std::list<Generated> generated;  // Stable, for `choices` to point into.

  absl::StatusOr<const Launch*> LaunchFor(const Tiling& tiling) {
    const auto known = std::ranges::find(generated, tiling, &Generated::tiling);
    if (known != generated.end()) return &known->launch;
    ABSL_ASSIGN_OR_RETURN(Launch launch, Generate(*task->step, tiling, program->options.target));
    return &generated.emplace_back(tiling, std::move(launch)).launch;
  }
};

std::vector<Draft> MakeDrafts(Program& outermost) {
  std::vector<Draft> drafts;
  ForEachProgram(outermost, [&](Program& program) {
    for (Task& task : program.tasks) {
      if (task.has_kernel()) drafts.push_back({&program, &task, false});
    }
    for (Task& task : program.load_tasks) drafts.push_back({&program, &task, true});
  });
  return drafts;
}

absl::Status ForEachDraft(std::span<Draft> drafts, absl::FunctionRef<absl::Status(Draft&)> work) {
  std::vector<absl::Status> statuses(drafts.size());
  ParallelFor(drafts.size(), [&](size_t i) { statuses[i] = work(drafts[i]); });
  for (size_t i = 0; i < drafts.size(); ++i) {
    if (!statuses[i].ok()) return BlameStep(*drafts[i].task->step, statuses[i]);
  }
  return absl::OkStatus();
}

absl::Status Propose(Draft& draft, const CompileOptions& options) {
  const Target& target = draft.program->options.target;
  for (const Sample& sample : options.samples) {
    Choice& choice = draft.choices.emplace_back(draft.program, draft.task, &sample);
    if (sample.chained && !draft.at_load) {
      choice.tilings = ProposeTilings(*draft.task->step, target.Chained(), sample.symbols);
    }
    if (choice.tilings.empty())
      choice.tilings = ProposeTilings(*draft.task->step, target, sample.symbols);
    choice.chosen = std::min(options.tiling.value_or(0), choice.tilings.size() - 1);
    if (!options.tiling && choice.tilings.size() > options.tuning.options.candidates) {
      choice.tilings.resize(std::max<size_t>(options.tuning.options.candidates, 1));
    }
    ABSL_ASSIGN_OR_RETURN(choice.first, draft.LaunchFor(choice.tilings[choice.chosen]));
    if (draft.at_load) break;  // Its sizes are fixed.
  }
  return absl::OkStatus();
}

// Leaves in `generated` the chosen tilings and no others.
absl::Status GenerateChosen(Draft& draft) {
  for (const Choice& choice : draft.choices) {
    ABSL_RETURN_IF_ERROR(draft.LaunchFor(choice.tilings[choice.chosen]).status());
  }
  std::erase_if(draft.generated, [&](const Draft::Generated& generated) {
    return std::ranges::none_of(draft.choices, [&](const Choice& choice) {
      return choice.tilings[choice.chosen] == generated.tiling;
    });
  });
  return absl::OkStatus();
}

// Makes the chained kernels entries of one, which becomes the source of each.
void LinkChained(std::span<Draft> drafts, KernelSource& linked) {
  std::vector<Draft::Generated*> chained;
  std::vector<const KernelSource*> parts;
  for (Draft& draft : drafts) {
    for (Draft::Generated& generated : draft.generated) {
      if (!generated.tiling.chained) continue;
      chained.push_back(&generated);
      parts.push_back(&generated.launch.source);
    }
  }
  if (parts.empty()) return;
  Linked result = Link(parts);
  linked = std::move(result.source);
  for (size_t i = 0; i < chained.size(); ++i) {
    Launch& launch = chained[i]->launch;
    launch.source.num_buffers = linked.num_buffers;
    launch.scalars.resize(linked.num_scalars);
    launch.scalars.back() = result.entries[i];
  }
}

TaskKernel Install(Program& program, const Draft::Generated& generated,
                   std::shared_ptr<const Kernel> compiled) {
  const Launch& launch = generated.launch;
  TaskKernel kernel{.kernel = std::move(compiled),
                    .name = launch.source.name,
                    .tiling = generated.tiling,
                    .groups = program.Intern(launch.groups),
                    .uses_faults = launch.uses_faults,
                    .num_buffers = launch.source.num_buffers};
  for (const Expr& scalar : launch.scalars) kernel.scalars.push_back(program.Intern(scalar));
  if (HasScratch(launch)) kernel.scratch_bytes = program.Intern(launch.scratch_bytes);
  return kernel;
}

absl::Status CompileKernels(DeviceContext& context, const CompileOptions& options,
                            Program& program) {
  std::vector<Draft> drafts = MakeDrafts(program);
  ABSL_RETURN_IF_ERROR(ForEachDraft(drafts, [&](Draft& d) { return Propose(d, options); }));

  std::vector<std::shared_ptr<const Kernel>> winners;
  if (!options.tiling && !program.options.target.device.is_cpu) {
    std::vector<Choice*> choices;
    for (Draft& draft : drafts) {
      if (draft.at_load) continue;
      for (Choice& choice : draft.choices) choices.push_back(&choice);
    }
    ABSL_ASSIGN_OR_RETURN(winners, Tune(context, choices, options.tuning));
    ABSL_RETURN_IF_ERROR(ForEachDraft(drafts, GenerateChosen));
  }

  KernelSource linked;
  LinkChained(drafts, linked);
  std::vector<const KernelSource*> sources;
  for (const Draft& draft : drafts) {
    for (const Draft::Generated& generated : draft.generated) {
      sources.push_back(generated.tiling.chained ? &linked : &generated.launch.source);
    }
  }
  const std::vector<KernelCache::Result> compiled = context.kernels.Get(sources);
  auto next = compiled.begin();
  for (const Draft& draft : drafts) {
    Task& task = *draft.task;
    task.kernels.clear();
    task.classes.clear();
    for (const Draft::Generated& generated : draft.generated) {
      if (!next->ok()) return BlameStep(*task.step, next->status());
      task.kernels.push_back(Install(*draft.program, generated, **next++));
    }
    if (task.kernels.size() == 1) continue;
    for (const Choice& choice : draft.choices) {
      const auto kernel =
          std::ranges::find(task.kernels, choice.tilings[choice.chosen], &TaskKernel::tiling);
      task.classes.push_back({Binding(*draft.program, choice.sample->symbols).ScaleOf(task),
                              static_cast<int>(kernel - task.kernels.begin())});
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CompileProgram(DeviceContext& context, WeightStore& weights,
                            const CompileOptions& options, Program& program) {
  ForEachProgram(program, [&](Program& each) { weights.Share(each); });
  CompileOptions chained = options;
  bool any_chained = false;
  for (Sample& sample : chained.samples) {
    any_chained |= sample.chained = program.options.chains && IsBoundByLaunches(program, sample);
  }
  absl::Status status = CompileKernels(context, chained, program);
  if (any_chained && absl::IsInternal(status)) {
    // A chain asks more of a compiler than its parts do, and only speed is lost without it.
    context.warn(absl::StrCat("cannot chain kernels: ", status.message()));
    status = CompileKernels(context, options, program);
  }
  ForEachProgram(program, [&](Program& each) {
    if (status.ok()) status = weights.Load(context, each);
  });
  return status;
}

}  // namespace inferd
