#include "engine/runtime/profile.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "engine/runtime/binding.h"
#include "engine/runtime/describe.h"
#include "engine/runtime/symbols.h"

namespace inferd {
namespace {

constexpr absl::Duration kPatience = absl::Minutes(10);
constexpr absl::Duration kTimePerFigure = absl::Seconds(1);
constexpr absl::Duration kWarmUp = absl::Milliseconds(100);  // For the GPU's clock to rise.

using Work = absl::FunctionRef<absl::Status()>;

absl::StatusOr<absl::Duration> TimeOnce(Work work) {
  const auto start = std::chrono::steady_clock::now();
  ABSL_RETURN_IF_ERROR(work());
  return absl::FromChrono(std::chrono::steady_clock::now() - start);
}

absl::Duration Median(std::vector<absl::Duration> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

// At least once.
absl::StatusOr<absl::Duration> MedianTime(int runs, absl::Duration limit, Work work) {
  std::vector<absl::Duration> times;
  absl::Duration total;
  do {
    ABSL_ASSIGN_OR_RETURN(times.emplace_back(), TimeOnce(work));
    total += times.back();
  } while (std::ssize(times) < runs && total < limit);
  return Median(std::move(times));
}

absl::Status AddLaunch(const TimedLaunch& launch, KernelProfile& profile) {
  const Task& task = *launch.task;
  const Step& step = *task.step;
  Binding binding(*launch.program, launch.symbols);
  if (profile.launches++ == 0) {
    const TaskKernel& kernel = binding.KernelOf(task);
    ABSL_ASSIGN_OR_RETURN(Launch generated,
                          Generate(step, kernel.tiling, launch.program->options.target));
    profile.source = std::move(generated.source);
    profile.origin = step.anchor->origin;
    profile.shapes = DescribeShapes(step, launch.symbols);
    profile.tiling = DescribeTiling(kernel.tiling);
    profile.groups = binding[kernel.groups];
    profile.multiplies_halves = (step.kind == Step::kMatMul || step.kind == Step::kAttention) &&
                                SizeOf(step.operand_type) == 2;
  }
  profile.time += launch.time;
  profile.flops += binding[task.measures[0]];
  for (const auto* slots : {&task.inputs, &task.outputs}) {
    for (const SlotId id : *slots) profile.bytes += binding.Bytes(id).value_or(0);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<KernelProfile>> TimeKernels(CompiledSession& session, int runs) {
  std::vector<TimedLaunch> launches;
  std::vector<std::vector<absl::Duration>> times;
  ABSL_RETURN_IF_ERROR(MedianTime(runs, kTimePerFigure, [&] {
                         launches.clear();
                         const auto result = session.executor().Run(
                             session.program(),
                             {.patience = kPatience, .resident = true, .launches = &launches});
                         times.resize(launches.size());
                         for (size_t i = 0; i < launches.size(); ++i) {
                           times[i].push_back(launches[i].time);
                         }
                         return result.status();
                       }).status());
  std::vector<KernelProfile> kernels;
  absl::flat_hash_map<const Task*, size_t> positions;
  for (size_t i = 0; i < launches.size(); ++i) {
    launches[i].time = Median(std::move(times[i]));
    const auto [it, is_new] = positions.try_emplace(launches[i].task, kernels.size());
    if (is_new) kernels.emplace_back();
    ABSL_RETURN_IF_ERROR(AddLaunch(launches[i], kernels[it->second]));
  }
  return kernels;
}

// Leaves out the bodies of loops, and takes sizes that depend on data from the example.
int64_t LiveBytes(const Program& program, std::span<const Dims> dims) {
  const std::optional<Symbols> symbols = Symbols::Foresee(program, dims);
  if (!symbols) return 0;
  Binding binding(program, symbols->values());
  std::map<int64_t, int64_t> change_at;
  for (const Stage& stage : program.stages) {
    for (const Region& region : stage.regions) {
      for (const SlotId id : region.slots) {
        const int64_t bytes = binding.Bytes(id).value_or(0);
        change_at[program.slots[id].first] += bytes;
        change_at[int64_t{program.slots[id].last} + 1] -= bytes;
      }
    }
  }
  int64_t live = 0;
  int64_t most = 0;
  for (const auto& [step, change] : change_at) most = std::max(most, live += change);
  return most;
}

absl::Status TimeEngine(CompiledSession& session, int runs, Profile& profile) {
  // Waiting with a deadline can add a command, which in service hides behind the outputs' copy.
  const auto run = [&](bool wait) {
    return session.executor()
        .Run(session.program(),
             {.patience = absl::InfiniteDuration(), .resident = true, .wait = wait})
        .status();
  };
  const auto run_and_wait = [&] { return run(true); };
  ABSL_RETURN_IF_ERROR(MedianTime(10 * runs, kWarmUp, run_and_wait).status());
  ABSL_ASSIGN_OR_RETURN(profile.engine, MedianTime(runs, kTimePerFigure, run_and_wait));

  constexpr int kTrains = 3;
  const int64_t length = std::clamp<int64_t>(kTimePerFigure / kTrains / profile.engine, 1, runs);
  const auto run_train = [&]() -> absl::Status {
    for (int64_t i = 0; i < length; ++i) ABSL_RETURN_IF_ERROR(run(false));
    return session.executor().Wait();
  };
  ABSL_ASSIGN_OR_RETURN(const absl::Duration train, MedianTime(kTrains, kTimePerFigure, run_train));
  profile.back_to_back = train / length;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Profile> ProfileModel(CompiledModel& model, std::span<const Tensor> inputs,
                                     int runs) {
  runs = std::max(runs, 1);
  std::vector<Dims> dims;
  for (const Tensor& input : inputs) dims.push_back(input.dims);
  Profile profile;
  ABSL_ASSIGN_OR_RETURN(profile.prepare, TimeOnce([&] { return model.Prepare(dims).status(); }));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<CompiledSession> session, model.NewCompiledSession());

  bool filled = false;
  std::vector<Tensor> outputs;
  const auto request = [&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const auto places, session->Stage(dims));
    for (size_t i = 0; i < inputs.size() && !filled; ++i) {
      if (inputs[i].bytes.size() != places[i].size()) {
        return absl::InvalidArgumentError("an input's bytes do not match its sizes");
      }
      std::ranges::copy(inputs[i].bytes, places[i].begin());
    }
    filled = true;
    ABSL_ASSIGN_OR_RETURN(outputs, session->Run(absl::Now() + kPatience));
    return absl::OkStatus();
  };
  ABSL_ASSIGN_OR_RETURN(profile.first_request, TimeOnce(request));
  ABSL_RETURN_IF_ERROR(TimeEngine(*session, runs, profile));
  ABSL_ASSIGN_OR_RETURN(profile.kernels, TimeKernels(*session, std::min(runs, 15)));
  ABSL_ASSIGN_OR_RETURN(profile.request, MedianTime(runs, kTimePerFigure, request));
  for (const Tensor& output : outputs) {
    profile.outputs.push_back(
        Tensor::FromBytes(output.dtype, output.dims, {output.bytes.begin(), output.bytes.end()}));
  }
  profile.session_bytes = session->device_bytes();
  profile.live_bytes = LiveBytes(*session->program(), dims);
  return profile;
}

}  // namespace inferd
