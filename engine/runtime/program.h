// A graph made ready to run at any sizes that meet its guards.

#ifndef INFERD_ENGINE_RUNTIME_PROGRAM_H_
#define INFERD_ENGINE_RUNTIME_PROGRAM_H_

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "backends/device.h"
#include "engine/graph/expr.h"
#include "engine/graph/graph.h"
#include "engine/kernels/generate.h"
#include "engine/passes/schedule.h"

namespace inferd {

// Positions in Program::sizes and Program::slots.
using SizeId = int;
using SlotId = int;

// Something that needs device memory.
struct Slot {
  Stored value;  // The node is null for the fault word and for scratch.
  SizeId elements = 0;
  int scratch_of = -1;  // The task whose kernel gives its size, in place of `elements`.

  // The tasks that write it and last read it.
  int first = 0;
  int last = 0;

  bool at_load = false;            // A constant, or computed from constants alone.
  bool is_weight = false;          // One of those that runs read.
  std::shared_ptr<Buffer> weight;  // Its memory, once loaded, which other weights share.
  size_t weight_offset = 0;
};

// A compiled Launch.
struct TaskKernel {
  std::shared_ptr<const Kernel> kernel;
  std::string name;
  Tiling tiling;
  std::vector<SizeId> scalars;
  SizeId groups = 0;
  bool uses_faults = false;
  std::optional<SizeId> scratch_bytes;
  int num_buffers = 0;  // A linked kernel takes more than the task needs.
};

// The logarithms of a task's `measures`. Tasks that are near in these want the same tiling.
using Scale = std::array<float, 3>;

struct SizeClass {
  Scale scale{};
  int kernel = 0;  // In Task::kernels.
};

struct Program;

// A step with its memory and its kernels.
struct Task {
  const Step* step = nullptr;
  std::vector<SlotId> inputs;
  std::vector<SlotId> outputs;

  // For a kernel.
  SlotId scratch = 0;
  std::array<SizeId, 3> measures{};  // Arithmetic, and elements out of and into the anchor.
  std::vector<SizeId> extents;       // Of its loops, which count in 32 bits.
  std::vector<TaskKernel> kernels;
  std::vector<SizeClass> classes;

  // For a loop. Trips write each carried value to its two spares by turns.
  std::unique_ptr<Program> body;
  std::vector<std::array<SlotId, 2>> spares;

  bool has_kernel() const { return step->kind != Step::kRuntime; }
};

// Slots that are laid out together in one of a session's arenas.
struct Region {
  int arena = 0;
  std::vector<SlotId> slots;
};

// Tasks whose sizes are all known when the first starts. Between stages the host waits for the
// device: the first task of each later stage is a ReadSize or a Host.
struct Stage {
  int begin = 0;
  int end = 0;

  // What the host evaluates before the stage, in order: ReadSize nodes that need nothing from the
  // device, and the nodes behind them.
  std::vector<Value> host_nodes;

  std::vector<Region> regions;
  std::vector<SlotId> fetched;  // What the host gets afterwards.
};

struct ProgramOptions {
  Target target;
  bool fp16 = false;
  bool tf32 = false;
  bool split_fp32_products = false;
  bool chains = false;  // Whether to link the kernels for sizes at which launches dominate.
};

// PlanProgram() makes one without a device, and CompileProgram() adds kernels and weights. It is
// constant from then on.
struct Program {
  ProgramOptions options;
  Graph graph;
  Schedule schedule;

  std::vector<Slot> slots;
  std::vector<SlotId> inputs;
  std::vector<SlotId> outputs;
  std::vector<Task> load_tasks;
  std::vector<Task> tasks;
  std::vector<Stage> stages;

  // Each expression that a run needs, once, so that it is evaluated once.
  std::vector<Expr> sizes;
  absl::flat_hash_map<Expr, SizeId> size_ids;
  SizeId Intern(const Expr& size);

  // The rest is for the outermost program only.
  SlotId fault_word = 0;
  std::vector<int> reads;                         // The symbols that it reads, in order.
  std::vector<const Guard*> input_guards;         // Those that the inputs' sizes decide.
  std::vector<std::vector<const Guard*>> guards;  // The others, by their last symbol to be known.
};

absl::StatusOr<std::unique_ptr<Program>> PlanProgram(const Graph& graph,
                                                     const ProgramOptions& options);

// Visits the program and the bodies of its loops.
void ForEachProgram(Program& program, absl::FunctionRef<void(Program&)> visit);

// The symbol that an input's size is, or null for a constant.
const Atom* AsSymbol(const Expr& size);

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_PROGRAM_H_
