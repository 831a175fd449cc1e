#include "tests/support/run_graph.h"

#include <algorithm>
#include <deque>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/runtime/compile.h"
#include "engine/runtime/context.h"
#include "engine/runtime/executor.h"
#include "engine/runtime/program.h"
#include "engine/runtime/symbols.h"
#include "engine/runtime/variants.h"
#include "tests/support/test_device.h"

namespace inferd {
namespace {

struct TestRig {
  std::unique_ptr<Device> device = OpenTestDevice();
  DeviceContext context{device.get(), "", nullptr};

  // Their kernels are held, so that a test that runs a graph at many sizes compiles it once.
  std::deque<std::shared_ptr<const Program>> recent;
};

TestRig& Rig() {
  // Never destroyed: at exit, the driver may be gone first.
  static auto* const rig = new TestRig;
  return *rig;
}

void Report(Program& outermost, std::span<const int64_t> symbols, RunReport& report) {
  report = {};
  ForEachProgram(outermost, [&](Program& program) {
    for (const Task& task : program.tasks) {
      if (!task.has_kernel()) continue;
      report.kernels.push_back(task.kernels.front().name);
      const auto tilings = ProposeTilings(*task.step, program.options.target, symbols);
      report.most_tilings = std::max(report.most_tilings, static_cast<int>(tilings.size()));
    }
  });
}

}  // namespace

const DeviceInfo& RunGraphDevice() { return Rig().device->info(); }

absl::StatusOr<std::vector<Tensor>> RunGraph(const Graph& graph, std::span<const Tensor> inputs,
                                             const RunOptions& options) {
  TestRig& rig = Rig();
  Target target{rig.device->info(), options.unit};
  if (options.shrink) options.shrink(target.device);
  ProgramOptions how = OptionsFor(target, options.fp16   ? Precision::kFp16
                                          : options.tf32 ? Precision::kTf32
                                                         : Precision::kModel);
  how.split_fp32_products = options.split_fp32_products.value_or(how.split_fp32_products);
  how.chains = options.chains;
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<Program> program, PlanProgram(graph, how));

  std::vector<Dims> dims;
  for (const Tensor& input : inputs) dims.push_back(input.dims);
  const std::optional<Symbols> symbols = Symbols::Bind(*program, dims);
  if (!symbols) return absl::FailedPreconditionError("the inputs' sizes break a guard");
  const Sample sample{{symbols->values().begin(), symbols->values().end()}};
  WeightStore weights;
  ABSL_RETURN_IF_ERROR(CompileProgram(rig.context, weights,
                                      {.samples = {sample}, .tiling = options.tiling}, *program));
  if (options.report != nullptr) Report(*program, sample.symbols, *options.report);
  constexpr size_t kMostRecent = 16;
  rig.recent.push_back(program);
  if (rig.recent.size() > kMostRecent) rig.recent.pop_front();

  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Executor> executor, Executor::Create(&rig.context));
  ABSL_ASSIGN_OR_RETURN(const auto places, executor->Stage(program, dims));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].dtype != graph.inputs[i]->dtype || inputs[i].bytes.size() != places[i].size()) {
      return absl::InvalidArgumentError(absl::StrCat("input ", i, " has the wrong type"));
    }
    std::ranges::copy(inputs[i].bytes, places[i].begin());
  }
  ABSL_ASSIGN_OR_RETURN(RunResult result, executor->Run(program, {.patience = absl::Minutes(10)}));
  if (result.kind == RunResult::kBrokeGuard) {
    return absl::FailedPreconditionError("a size that was read breaks a guard");
  }
  if (result.kind == RunResult::kOverflowed) return absl::OutOfRangeError("a value overflows fp16");
  for (Tensor& output : result.outputs) {
    output =
        Tensor::FromBytes(output.dtype, output.dims, {output.bytes.begin(), output.bytes.end()});
  }
  return std::move(result.outputs);
}

}  // namespace inferd
