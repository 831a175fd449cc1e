#include "engine/runtime/compile.h"

#include <algorithm>
#include <list>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "engine/kernels/generate.h"
#include "engine/kernels/link.h"
#include "engine/runtime/binding.h"
#include "engine/runtime/describe.h"
#include "engine/runtime/launch_cache.h"
#include "engine/runtime/parallel.h"

namespace inferd {
namespace {

// A task on its way to kernels.
struct Draft {
  struct Generated {
    Tiling tiling;
    Launch launch;
    const KernelSource* chain = nullptr;  // What runs in place of the launch's source.
  };

  LaunchCache* launches = nullptr;
  Program* program = nullptr;
  Task* task = nullptr;
  bool at_load = false;
  std::vector<Choice> choices;
  std::vector<std::pair<const Sample*, size_t>> followers;  // Each takes one of the choices.
  std::list<Generated> generated;                           // Stable, for `choices` to point into.

  absl::StatusOr<const Launch*> LaunchFor(const Tiling& tiling) {
    const auto known = std::ranges::find(generated, tiling, &Generated::tiling);
    if (known != generated.end()) return &known->launch;
    ABSL_ASSIGN_OR_RETURN(Launch launch, launches->Get(*task->step, tiling));
    return &generated.emplace_back(tiling, std::move(launch)).launch;
  }
};

std::vector<Draft> MakeDrafts(Program& outermost, LaunchCache* launches) {
  std::vector<Draft> drafts;
  ForEachProgram(outermost, [&](Program& program) {
    for (Task& task : program.tasks) {
      if (task.has_kernel()) drafts.push_back({launches, &program, &task, false});
    }
    for (Task& task : program.load_tasks) drafts.push_back({launches, &program, &task, true});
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

// Drivers compile slowly, so a minor sample makes do with an earlier one's tiling if it can.
void PreferKnownTiling(const Draft& draft, Choice& choice) {
  const auto is_known = [&](const Tiling& tiling) {
    return std::ranges::contains(draft.generated, tiling, &Draft::Generated::tiling);
  };
  if (const auto known = std::ranges::find_if(choice.tilings, is_known);
      known != choice.tilings.end()) {
    std::rotate(choice.tilings.begin(), known, known + 1);
  }
}

absl::Status Propose(Draft& draft, const CompileOptions& options) {
  const Target& target = draft.program->options.target;
  for (const Sample& sample : options.samples) {
    // Short steps differ little between tilings, and each one lengthens the chain's compile.
    const auto is_chained = [](const Choice& choice) { return choice.tilings.front().chained; };
    const auto earlier = std::ranges::find_if(draft.choices, is_chained);
    const bool chained = sample.chained.contains(draft.task);
    if (chained && sample.importance < 1 && earlier != draft.choices.end()) {
      draft.followers.emplace_back(&sample, earlier - draft.choices.begin());
      continue;
    }
    Choice& choice = draft.choices.emplace_back(draft.program, draft.task, &sample);
    if (chained) {
      choice.tilings = ProposeTilings(*draft.task->step, target.Chained(), sample.symbols);
    }
    if (choice.tilings.empty())
      choice.tilings = ProposeTilings(*draft.task->step, target, sample.symbols);
    if (sample.importance < 1) PreferKnownTiling(draft, choice);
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

// Makes the kernels entries of one, which it returns.
KernelSource LinkTogether(std::span<Draft::Generated* const> kernels) {
  std::vector<const KernelSource*> parts;
  for (const Draft::Generated* generated : kernels) parts.push_back(&generated->launch.source);
  Linked linked = Link(parts);
  for (size_t i = 0; i < kernels.size(); ++i) {
    Launch& launch = kernels[i]->launch;
    launch.source.num_buffers = linked.source.num_buffers;
    launch.scalars.resize(linked.source.num_scalars);
    launch.scalars.back() = linked.entries[i];
  }
  return std::move(linked.source);
}

// A compiler's time grows faster than its input, so a model with many kinds of step gets several
// chains, each for a stretch of it.
std::list<KernelSource> LinkChained(std::span<Draft> drafts) {
  constexpr size_t kMostEntries = 40;
  std::list<KernelSource> chains;
  std::vector<Draft::Generated*> stretch;
  absl::flat_hash_set<std::string_view> bodies;
  for (Draft& draft : drafts) {
    for (Draft::Generated& generated : draft.generated) {
      if (!generated.tiling.chained) continue;
      stretch.push_back(&generated);
      bodies.insert(generated.launch.source.body);
    }
    if (stretch.empty() || (bodies.size() < kMostEntries && &draft != &drafts.back())) continue;
    chains.push_back(LinkTogether(stretch));
    for (Draft::Generated* generated : stretch) generated->chain = &chains.back();
    stretch.clear();
    bodies.clear();
  }
  return chains;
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
  LaunchCache launches(&program.options.target);
  std::vector<Draft> drafts = MakeDrafts(program, &launches);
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

  const std::list<KernelSource> chains = LinkChained(drafts);
  std::vector<const KernelSource*> sources;
  for (const Draft& draft : drafts) {
    for (const Draft::Generated& generated : draft.generated) {
      sources.push_back(generated.chain != nullptr ? generated.chain : &generated.launch.source);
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
    const auto add_class = [&](const Sample& sample, const Choice& choice) {
      const auto kernel =
          std::ranges::find(task.kernels, choice.tilings[choice.chosen], &TaskKernel::tiling);
      task.classes.push_back({Binding(*draft.program, sample.symbols).ScaleOf(task),
                              static_cast<int>(kernel - task.kernels.begin())});
    };
    for (const Choice& choice : draft.choices) add_class(*choice.sample, choice);
    for (const auto& [sample, choice] : draft.followers) add_class(*sample, draft.choices[choice]);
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
    if (program.options.chains) sample.chained = FindLaunchBoundTasks(program, sample);
    any_chained |= !sample.chained.empty();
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
