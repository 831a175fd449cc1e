#include "engine/runtime/probes.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "engine/graph/builder.h"
#include "engine/runtime/compile.h"
#include "engine/runtime/executor.h"
#include "engine/runtime/kernel_cache.h"
#include "engine/runtime/parallel.h"
#include "engine/runtime/program.h"
#include "engine/runtime/symbols.h"
#include "engine/runtime/test_bench.h"

namespace inferd {
namespace {

constexpr std::string_view kVerdictKind = "unit";

using Planned = absl::StatusOr<std::unique_ptr<Program>>;

Planned PlanProduct(const Target& target, DType operands, DType result, int64_t rows,
                    int64_t size) {
  Sizes sizes;
  GraphBuilder builder(&sizes);
  const Value a = builder.Input(operands, {rows, size});
  const Value b = builder.Input(operands, {size, size});
  const Value product = builder.Add(op::MatMul{}, {a, b}, result, {rows, size});
  ABSL_ASSIGN_OR_RETURN(const Graph graph, builder.Finish({product}));
  return PlanProgram(
      graph, {.target = target, .tf32 = operands == DType::kF32 && target.MultipliesBf16AndTf32()});
}

Planned PlanStreaming(const Target& target, int64_t elements) {
  Sizes sizes;
  GraphBuilder builder(&sizes);
  const Value negated = builder.Map(Fn::kNeg, {builder.Input(DType::kF32, {elements})});
  ABSL_ASSIGN_OR_RETURN(const Graph graph, builder.Finish({negated}));
  return PlanProgram(graph, {target});
}

// One product on one unit. All multiply the same small integers, which every type holds exactly and
// for which every order of summing gives the same bits.
struct Trial {
  DType operands;
  std::shared_ptr<Program> program;
  absl::Status compiled;
  std::vector<std::byte> result;
  absl::Duration time = absl::InfiniteDuration();
};

// Its rows end inside a tile, and its sums are too large for fp16 to hold exactly.
absl::StatusOr<Trial> PlanTrial(const Target& target, DType operands) {
  const int64_t size = target.device.is_cpu ? 128 : 1024;
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Program> program,
                        PlanProduct(target, operands, DType::kF32, 2 * size - 7, size));
  return Trial{operands, std::move(program)};
}

// Plain arithmetic first, then the unit on each type that it takes.
absl::StatusOr<std::vector<Trial>> PlanTrials(const Target& target) {
  std::vector<Trial> trials;
  ABSL_ASSIGN_OR_RETURN(trials.emplace_back(), PlanTrial({target.device}, DType::kF16));
  for (const DType operands : {DType::kF16, DType::kBF16, DType::kF32}) {
    if (operands != DType::kF16 && !target.MultipliesBf16AndTf32()) continue;
    ABSL_ASSIGN_OR_RETURN(trials.emplace_back(), PlanTrial(target, operands));
  }
  return trials;
}

absl::Status Run(DeviceContext& context, Trial& trial) {
  ABSL_RETURN_IF_ERROR(trial.compiled);
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Executor> executor, Executor::Create(&context));
  const std::vector<Dims> dims = InputDims(trial.program->graph, {});
  ABSL_ASSIGN_OR_RETURN(const auto places, executor->Stage(trial.program, dims));
  std::minstd_rand random;  // NOLINT(cert-msc51-cpp)
  for (size_t i = 0; i < dims.size(); ++i) {
    std::vector<int64_t> values(ElementCount(dims[i]));
    for (int64_t& value : values) value = static_cast<int64_t>(random() % 32) - 8;
    std::ranges::copy(Tensor::FromInts(trial.operands, dims[i], values).bytes, places[i].begin());
  }

  constexpr int kRuns = 5;
  for (int run = 0; run < kRuns; ++run) {
    std::vector<TimedLaunch> launches;
    ABSL_ASSIGN_OR_RETURN(const RunResult result,
                          executor->Run(trial.program, {.launches = &launches}));
    trial.result.assign(result.outputs[0].bytes.begin(), result.outputs[0].bytes.end());
    absl::Duration time;
    for (const TimedLaunch& launch : launches) time += launch.time;
    trial.time = std::min(trial.time, time);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Judge(DeviceContext& context, std::span<Trial> trials) {
  ParallelFor(trials.size(), [&](size_t i) {
    Program& program = *trials[i].program;
    WeightStore weights;
    trials[i].compiled = CompileProgram(
        context, weights, {.samples = {ExampleSample(program)}, .tiling = 0}, program);
  });
  Trial& plain = trials.front();
  ABSL_RETURN_IF_ERROR(Run(context, plain));
  for (Trial& fast : trials.subspan(1)) {
    const absl::Status status = Run(context, fast);
    if (IsDeviceFailure(status) || absl::IsResourceExhausted(status)) return status;
    if (!status.ok()) return absl::StrCat("its kernel failed: ", status.message());
    if (fast.result != plain.result) {
      return absl::StrCat("its product of ", DTypeName(fast.operands), " matrices is wrong");
    }
    // In this trial tf32 converts its operands as it goes, so its time says little.
    if (fast.operands != DType::kF32 && fast.time >= plain.time) {
      return absl::StrCat("it took ", absl::FormatDuration(fast.time),
                          " where plain arithmetic took ", absl::FormatDuration(plain.time));
    }
  }
  return "";
}

// A verdict is on some kernels, so it is keyed by their text.
std::string VerdictKey(std::span<const Trial> trials) {
  std::string key;
  for (const Trial& trial : trials) {
    const Target& target = trial.program->options.target;
    for (const Task& task : trial.program->tasks) {
      const auto launch = Generate(*task.step, ProposeTilings(*task.step, target, {})[0], target);
      key += launch.ok() ? DigestOf(launch->source) : launch.status().ToString();
    }
  }
  return key;
}

// The time of the program's tasks, each with the fastest of its first few tilings.
absl::StatusOr<double> BestSeconds(DeviceContext& context, TestBench& bench,
                                   const Planned& planned) {
  ABSL_RETURN_IF_ERROR(planned.status());
  const Program& program = **planned;
  const Target& target = program.options.target;
  absl::Duration total;
  for (const Task& task : program.tasks) {
    std::vector<Tiling> tilings = ProposeTilings(*task.step, target, {});
    tilings.resize(std::min<size_t>(tilings.size(), target.device.is_cpu ? 1 : 3));
    absl::Duration best = absl::InfiniteDuration();
    for (const Tiling& tiling : tilings) {
      const absl::StatusOr<Candidate> candidate = MakeCandidate(context, program, task, tiling);
      if (!candidate.ok() && best < absl::InfiniteDuration()) continue;
      ABSL_RETURN_IF_ERROR(candidate.status());
      const Candidate* only = &*candidate;
      ABSL_ASSIGN_OR_RETURN(const auto times, bench.Time(program, task, {}, {&only, 1}));
      best = std::min(best, times.front());
    }
    total += best;
  }
  return absl::ToDoubleSeconds(total);
}

}  // namespace

absl::StatusOr<std::string> CheckMatrixUnit(DeviceContext& context, MatrixUnit unit) {
  ABSL_ASSIGN_OR_RETURN(std::vector<Trial> trials, PlanTrials({context.device->info(), unit}));
  const std::string key = VerdictKey(std::span(trials).subspan(1));
  if (std::optional<std::string> known = context.disk.Get(kVerdictKind, key)) return *known;
  ABSL_ASSIGN_OR_RETURN(std::string objection, Judge(context, trials));
  context.Remember(kVerdictKind, key, objection);
  return objection;
}

absl::StatusOr<Ceilings> MeasureCeilings(DeviceContext& context, MatrixUnit unit) {
  const DeviceInfo& device = context.device->info();
  const int64_t bytes =
      std::min<int64_t>(device.is_cpu ? 32 << 20 : 256 << 20, device.max_buffer_bytes / 2);
  const int64_t size = device.is_cpu ? 256 : 4096;
  const auto flops = static_cast<double>(2 * size * size * size);
  const Target plain{device, MatrixUnit::kFma};

  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<TestBench> bench, TestBench::Create(&context));
  ABSL_ASSIGN_OR_RETURN(const double streaming,
                        BestSeconds(context, *bench, PlanStreaming(plain, bytes / 4)));
  ABSL_ASSIGN_OR_RETURN(
      const double fp32,
      BestSeconds(context, *bench, PlanProduct(plain, DType::kF32, DType::kF32, size, size)));
  ABSL_ASSIGN_OR_RETURN(const double fp16, BestSeconds(context, *bench,
                                                       PlanProduct({device, unit}, DType::kF16,
                                                                   DType::kF16, size, size)));
  return Ceilings{2 * static_cast<double>(bytes) / streaming, flops / fp32, flops / fp16};
}

}  // namespace inferd
