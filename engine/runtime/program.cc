#include "engine/runtime/program.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/passes/optimize.h"
#include "engine/runtime/memory_plan.h"

namespace inferd {
namespace {

// For each node id, whether the host can evaluate it at next to no cost.
std::vector<bool> FindHostValues(const Graph& graph, bool inputs_on_host) {
  constexpr int64_t kMostElements = 1024;
  std::vector<bool> on_host(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    if (node->Is<op::Loop>() || node->Is<op::Host>()) continue;
    if (node->Is<op::Input>() && !inputs_on_host) continue;
    const bool small = node->size().AsConstant().value_or(kMostElements + 1) <= kMostElements;
    on_host[node->id] = (small || node->Is<op::Constant>()) &&
                        std::ranges::all_of(node->inputs, [&](Value x) { return on_host[x->id]; });
  }
  return on_host;
}

bool IsAlwaysEmpty(const Step& step) {
  const auto is_empty = [](const Stored& output) { return output.node->size() == Expr(0); };
  return step.kind != Step::kRuntime && std::ranges::all_of(step.outputs, is_empty);
}

// Turns a program's schedule into its slots, tasks and stages.
class Planner {
 public:
  // `arenas` counts those given out so far, to this program and the ones around it.
  static absl::StatusOr<std::unique_ptr<Program>> Plan(const Graph& graph,
                                                       const ProgramOptions& options,
                                                       bool outermost, int* arenas) {
    auto program = std::make_unique<Program>();
    program->options = options;
    ABSL_ASSIGN_OR_RETURN(program->graph,
                          Optimize(graph, {.split_fp32_products = options.split_fp32_products,
                                           .fp16 = options.fp16,
                                           .tf32 = options.tf32,
                                           .fold_norms = options.target.SumsRows(),
                                           .in_loop = !outermost}));
    program->schedule =
        Fuse(program->graph, {.max_buffers = options.target.device.max_buffers,
                              .max_shared_bytes = options.target.device.max_shared_bytes,
                              .fp16 = options.fp16,
                              .tf32 = options.tf32,
                              .row_sums = options.target.SumsRows()});
    ABSL_RETURN_IF_ERROR(Planner(program.get(), outermost, arenas).Run());
    return program;
  }

 private:
  Planner(Program* program, bool outermost, int* arenas)
      : p_(*program),
        outermost_(outermost),
        arenas_(arenas),
        on_host_(FindHostValues(p_.graph, outermost)),
        evaluated_(p_.graph.nodes.size()) {}

  absl::Status Run() {
    const int work_arena = (*arenas_)++;
    for (const Value input : p_.graph.inputs) p_.inputs.push_back(Define({input, input->dtype}));
    if (outermost_) p_.fault_word = AddSlot({nullptr, DType::kU32}, 1);
    p_.stages.emplace_back();
    for (const Step* step : NeededSteps()) {
      if (IsHostRead(*step)) {
        AddHostRead(step->anchor);
      } else if (IsAlwaysEmpty(*step)) {
        for (const Stored& output : step->outputs) Define(output);
      } else {
        ABSL_RETURN_IF_ERROR(AddTask(*step));
      }
    }
    for (const Stored& output : p_.schedule.outputs) {
      ABSL_ASSIGN_OR_RETURN(p_.outputs.emplace_back(), Find(output));
      UseAtRunTime(p_.outputs.back(), kForever);
    }
    if (outermost_) p_.stages.back().fetched = p_.outputs;
    AssignRegions(work_arena);
    return absl::OkStatus();
  }

  bool IsHostRead(const Step& step) const {
    return step.kind == Step::kRuntime && step.anchor->Is<op::ReadSize>() &&
           on_host_[step.anchor->inputs[0]->id];
  }

  // Leaves out the steps that feed only what the host evaluates.
  std::vector<const Step*> NeededSteps() const {
    std::vector<bool> wanted(p_.graph.nodes.size());
    for (const Stored& output : p_.schedule.outputs) wanted[output.node->id] = true;
    std::vector<const Step*> steps;
    for (auto step = p_.schedule.steps.rbegin(); step != p_.schedule.steps.rend(); ++step) {
      const auto is_wanted = [&](const Stored& output) { return wanted[output.node->id]; };
      if (step->kind != Step::kRuntime && std::ranges::none_of(step->outputs, is_wanted)) continue;
      steps.push_back(&*step);
      if (IsHostRead(*step) || IsAlwaysEmpty(*step)) continue;
      for (const Stored& input : step->inputs) wanted[input.node->id] = true;
    }
    std::ranges::reverse(steps);
    return steps;
  }

  void AddHostRead(Value read) {
    std::vector<Value> nodes = {read};
    for (size_t i = 0; i < nodes.size(); ++i) {
      for (const Value input : nodes[i]->inputs) {
        if (!evaluated_[input->id]) nodes.push_back(input);
        evaluated_[input->id] = true;
      }
    }
    std::ranges::sort(nodes, {}, &Node::id);
    std::vector<Value>& host_nodes = p_.stages.back().host_nodes;
    host_nodes.insert(host_nodes.end(), nodes.begin(), nodes.end());
  }

  int now() const { return static_cast<int>(p_.tasks.size()); }

  SlotId AddSlot(const Stored& value, const Expr& elements) {
    p_.slots.push_back(
        {.value = value, .elements = p_.Intern(elements), .first = now(), .last = now()});
    return static_cast<SlotId>(p_.slots.size()) - 1;
  }

  SlotId Define(const Stored& value) {
    return slot_ids_[{value.node, value.dtype}] = AddSlot(value, value.node->size());
  }

  absl::StatusOr<SlotId> Find(const Stored& value) {
    if (const auto it = slot_ids_.find({value.node, value.dtype}); it != slot_ids_.end()) {
      return it->second;
    }
    if (!value.node->Is<op::Constant>() || value.dtype != value.node->dtype) {
      return absl::InternalError(
          absl::StrCat("no step computes a value that ", value.node->origin, " needs"));
    }
    const SlotId id = Define(value);
    p_.slots[id].at_load = true;
    return id;
  }

  void UseAtRunTime(SlotId id, int task) {
    Slot& slot = p_.slots[id];
    slot.last = task;
    slot.is_weight = slot.at_load;
  }

  absl::Status AddTask(const Step& step) {
    Task task{.step = &step};
    bool at_load = step.at_load && task.has_kernel();
    for (const Stored& input : step.inputs) {
      ABSL_ASSIGN_OR_RETURN(task.inputs.emplace_back(), Find(input));
      at_load = at_load && p_.slots[task.inputs.back()].at_load;
    }
    for (const Stored& output : step.outputs) {
      task.outputs.push_back(Define(output));
      p_.slots.back().at_load = at_load;
    }
    if (task.has_kernel()) {
      Measure(task);
      task.scratch = AddSlot({nullptr, DType::kU8}, 0);
      p_.slots.back().at_load = at_load;
      p_.slots.back().scratch_of = now();
    } else if (const auto* loop = step.anchor->As<op::Loop>()) {
      ABSL_ASSIGN_OR_RETURN(task.body, Plan(*loop->body, p_.options, false, arenas_));
      for (const Stored& carried : std::span(step.inputs).first(loop->carried)) {
        const Expr size = carried.node->size();
        task.spares.push_back({AddSlot(carried, size), AddSlot(carried, size)});
      }
    } else {
      p_.stages.back().fetched = task.inputs;
      p_.stages.push_back({.begin = now()});
    }

    if (at_load) {
      p_.load_tasks.push_back(std::move(task));
    } else {
      for (const SlotId input : task.inputs) UseAtRunTime(input, now());
      p_.tasks.push_back(std::move(task));
      p_.stages.back().end = now();
    }
    return absl::OkStatus();
  }

  void Measure(Task& task) {
    const Step& step = *task.step;
    const Value anchor = step.anchor;
    const Value source = anchor->inputs.empty() ? anchor : anchor->inputs[0];
    task.measures = {p_.Intern(CountFlops(step)), p_.Intern(anchor->size()),
                     p_.Intern(source->size())};
    task.extents = {task.measures[1]};
    int folded_axes = 0;
    if (const auto* reduce = anchor->As<op::Reduce>()) folded_axes = reduce->axes;
    if (const auto* product = anchor->As<op::MatMul>()) folded_axes = product->k;
    task.extents.push_back(p_.Intern(Product(std::span(source->shape).last(folded_axes))));
    if (anchor->Is<op::Scatter>()) task.extents.push_back(p_.Intern(anchor->inputs[1]->size()));
  }

  // What outlives its stage stays in an arena of that stage's own, so that a later stage can grow
  // the arena for the rest. The order puts all that is uploaded or fetched side by side.
  void AssignRegions(int work_arena) {
    const bool staged = p_.stages.size() > 1;
    std::vector<int> stage_of_task(p_.tasks.size() + 1);
    for (int s = 0; s < std::ssize(p_.stages); ++s) {
      Stage& stage = p_.stages[s];
      stage.regions.push_back({work_arena});
      if (staged) stage.regions.push_back({(*arenas_)++});
      std::fill(stage_of_task.begin() + stage.begin, stage_of_task.begin() + stage.end, s);
    }
    std::vector<bool> assigned(p_.slots.size());
    const auto assign = [&](SlotId id, Stage& stage) {
      Slot& slot = p_.slots[id];
      if (assigned[id] || slot.at_load) return;
      assigned[id] = true;
      if (slot.last >= stage.end) slot.last = kForever;
      (slot.last == kForever ? stage.regions.back() : stage.regions.front()).slots.push_back(id);
    };
    for (const SlotId input : p_.inputs) {
      p_.slots[input].last = kForever;
      assigned[input] = !outermost_;  // A body's inputs lie where its loop has them.
      assign(input, p_.stages.front());
    }
    if (outermost_) {
      p_.slots[p_.fault_word].last = kForever;
      assign(p_.fault_word, p_.stages.front());
    }
    const auto assign_at_birth = [&](SlotId id) {
      assign(id, p_.stages[stage_of_task[p_.slots[id].first]]);
    };
    for (const SlotId output : p_.outputs) assign_at_birth(output);
    for (SlotId id = 0; id < std::ssize(p_.slots); ++id) assign_at_birth(id);
  }

  Program& p_;
  const bool outermost_;
  int* const arenas_;
  const std::vector<bool> on_host_;
  std::vector<bool> evaluated_;  // By node id: whether it is among some stage's host nodes.
  absl::flat_hash_map<std::pair<Value, DType>, SlotId> slot_ids_;
};

// Appends the symbols that a run of `graph` gives values to, in that order.
void FindRunTimeSymbols(const Graph& graph, std::vector<int>& symbols) {
  for (const auto& node : graph.nodes) {
    if (const auto* read = node->As<op::ReadSize>()) symbols.push_back(read->symbol);
    if (const auto* loop = node->As<op::Loop>()) {
      symbols.push_back(loop->counter);
      FindRunTimeSymbols(*loop->body, symbols);
    }
  }
}

// Files each guard under the moment when it can first be checked.
void SortGuards(Program& program) {
  const Graph& graph = program.graph;
  constexpr int kAtStart = -1;
  std::vector<int> known_at(graph.examples.size(), kForever);
  for (const Value input : graph.inputs) {
    for (const Expr& size : input->shape) {
      if (const Atom* symbol = AsSymbol(size)) known_at[symbol->id] = kAtStart;
    }
  }
  std::vector<int> order;
  FindRunTimeSymbols(graph, order);
  for (int i = 0; i < std::ssize(order); ++i) known_at[order[i]] = i;

  program.guards.resize(graph.examples.size());
  for (const Guard& guard : graph.guards) {
    int moment = kAtStart;
    for (const int symbol : guard.value.Symbols()) moment = std::max(moment, known_at[symbol]);
    if (moment == kForever) continue;  // About a loop that nothing uses.
    (moment == kAtStart ? program.input_guards : program.guards[order[moment]]).push_back(&guard);
  }
  for (const auto& node : graph.nodes) {
    if (const auto* read = node->As<op::ReadSize>()) program.reads.push_back(read->symbol);
  }
}

}  // namespace

SizeId Program::Intern(const Expr& size) {
  const auto [it, is_new] = size_ids.try_emplace(size, static_cast<SizeId>(sizes.size()));
  if (is_new) sizes.push_back(size);
  return it->second;
}

absl::StatusOr<std::unique_ptr<Program>> PlanProgram(const Graph& graph,
                                                     const ProgramOptions& options) {
  int arenas = 0;
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Program> program,
                        Planner::Plan(graph, options, /*outermost=*/true, &arenas));
  SortGuards(*program);
  return program;
}

void ForEachProgram(Program& program, absl::FunctionRef<void(Program&)> visit) {
  visit(program);
  for (Task& task : program.tasks) {
    if (task.body != nullptr) ForEachProgram(*task.body, visit);
  }
}

const Atom* AsSymbol(const Expr& size) {
  const std::span<const Term> terms = size.terms();
  return terms.empty() ? nullptr : terms.front().factors.data();
}

}  // namespace inferd
