#include "engine/runtime/test_bench.h"

#include <algorithm>
#include <cstring>
#include <random>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "engine/runtime/memory_plan.h"

namespace inferd {
namespace {

constexpr int64_t kNoiseBytes = 4 << 20;
constexpr int64_t kColdBytes = 128 << 20;  // Over twice the largest cache of a GPU's.
constexpr int64_t kMostBytes = int64_t{2} << 30;
constexpr int kChainLength = 3;

// Numbers of moderate size, whether they are read as fp16, bf16 or fp32. Zeros would flatter
// kernels, since a GPU that draws less power runs faster.
void FillWithNoise(Buffer& buffer) {
  std::minstd_rand random;  // NOLINT(cert-msc51-cpp)
  for (size_t i = 0; i < buffer.size(); i += sizeof(uint16_t)) {
    const auto bits = static_cast<uint16_t>(0x3800 | (random() & 0x83ff));
    std::memcpy(buffer.data() + i, &bits, sizeof(bits));
  }
}

// Sets the grid and the scalars.
absl::StatusOr<Dispatch> Prepare(const Candidate& candidate, std::span<const int64_t> symbols) {
  Dispatch dispatch{.kernel = candidate.kernel.get()};
  bool fits = true;
  const auto evaluate = [&](const Expr& e) {
    const int64_t value = e.Evaluate(symbols);
    fits = fits && std::in_range<int32_t>(value);
    return static_cast<int32_t>(value);
  };
  dispatch.groups = evaluate(candidate.launch.groups);
  for (const Expr& scalar : candidate.launch.scalars) dispatch.scalars.push_back(evaluate(scalar));
  if (!fits) return absl::ResourceExhaustedError("a size does not fit 32 bits");
  return dispatch;
}

}  // namespace

absl::StatusOr<Candidate> MakeCandidate(DeviceContext& context, const Program& program,
                                        const Task& task, const Tiling& tiling) {
  Candidate candidate;
  ABSL_ASSIGN_OR_RETURN(candidate.launch, Generate(*task.step, tiling, program.options.target));
  const KernelSource* source = &candidate.launch.source;
  ABSL_ASSIGN_OR_RETURN(candidate.kernel, std::move(context.kernels.Get({&source, 1}).front()));
  return candidate;
}

TestBench::TestBench(DeviceContext* context, std::unique_ptr<Stream> stream)
    : cold_(&context->allocator, Memory::kDevice),
      inputs_(&context->allocator, Memory::kDevice),
      outputs_(&context->allocator, Memory::kDevice),
      stream_(std::move(stream)) {}

absl::StatusOr<std::unique_ptr<TestBench>> TestBench::Create(DeviceContext* context) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, Stream::Create(context->device));
  auto bench = absl::WrapUnique(new TestBench(context, std::move(stream)));
  ABSL_ASSIGN_OR_RETURN(bench->noise_, context->allocator.Allocate(kNoiseBytes, Memory::kPinned));
  ABSL_ASSIGN_OR_RETURN(bench->fixture_memory_, AllocateZeros(context->allocator, *bench->stream_,
                                                              kCounterBytes + kBufferAlignment));
  FillWithNoise(*bench->noise_);
  const int64_t max_buffer_bytes = context->device->info().max_buffer_bytes;
  const Block cold{std::min(kColdBytes, max_buffer_bytes / 2)};
  ABSL_ASSIGN_OR_RETURN(const Layout layout, PlanMemory({&cold, 1}, max_buffer_bytes));
  ABSL_RETURN_IF_ERROR(bench->ReserveNoise(bench->cold_, layout));
  return bench;
}

absl::Status TestBench::ReserveNoise(Arena& arena, const Layout& layout) {
  if (arena.Holds(layout)) return absl::OkStatus();
  ABSL_RETURN_IF_ERROR(arena.Reserve(layout));
  for (int64_t offset = 0; offset < arena.bytes();) {
    const BufferOffset to = arena.At(offset);
    const int64_t bytes = std::min<int64_t>(kNoiseBytes, to.buffer->size() - to.offset);
    stream_->AddCopy({noise_.get(), 0}, to, bytes);
    offset += bytes;
  }
  return stream_->Flush().status();
}

BufferOffset TestBench::NextColdPlace(int64_t bytes) {
  if (cold_offset_ + Aligned(bytes + 1) > cold_.bytes()) cold_offset_ = 0;
  return cold_.At(std::exchange(cold_offset_, cold_offset_ + Aligned(bytes)));
}

absl::StatusOr<absl::Duration> TestBench::TimeReplays() {
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const Recording> recording, stream_->Flush());
  absl::Duration best = absl::InfiniteDuration();
  for (int round = 0; round < 5; ++round) {
    const absl::Time start = absl::Now();
    ABSL_RETURN_IF_ERROR(stream_->Submit(recording));
    ABSL_RETURN_IF_ERROR(stream_->Wait());
    best = std::min(best, absl::Now() - start);
  }
  return best;
}

absl::StatusOr<std::vector<absl::Duration>> TestBench::Time(
    const Program& program, const Task& task, std::span<const int64_t> symbols,
    std::span<const Candidate* const> candidates) {
  Binding binding(program, symbols);
  ABSL_RETURN_IF_ERROR(binding.CheckExtents(task));
  ABSL_ASSIGN_OR_RETURN(const Layout inputs, binding.LayOutInRow(task.inputs));
  std::vector<Block> written(task.outputs.size() + 1);  // The last is scratch.
  for (size_t i = 0; i < task.outputs.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(written[i].bytes, binding.Bytes(task.outputs[i]));
  }
  std::vector<Dispatch> dispatches;
  for (const Candidate* candidate : candidates) {
    const int64_t scratch = candidate->launch.scratch_bytes.Evaluate(symbols);
    written.back().bytes = std::clamp(scratch, written.back().bytes, kMostBytes + 1);
    ABSL_ASSIGN_OR_RETURN(dispatches.emplace_back(), Prepare(*candidate, symbols));
  }
  ABSL_ASSIGN_OR_RETURN(const Layout outputs,
                        PlanMemory(written, program.options.target.device.max_buffer_bytes));
  if (inputs.bytes + outputs.bytes > kMostBytes) {
    return absl::ResourceExhaustedError("too large to be worth timing");
  }
  ABSL_RETURN_IF_ERROR(ReserveNoise(inputs_, inputs));
  ABSL_RETURN_IF_ERROR(outputs_.Reserve(outputs));

  const Fixtures fixtures{.fault_word = {fixture_memory_.get(), kCounterBytes},
                          .counters = {fixture_memory_.get(), 0}};
  const BufferOffset scratch = outputs_.At(outputs.offsets.back());
  const auto launch = [&](size_t candidate) {
    Dispatch dispatch = dispatches[candidate];
    for (size_t i = 0; i < task.inputs.size(); ++i) {
      const int64_t bytes = binding.Bytes(task.inputs[i]).value_or(0);
      const bool cold = program.slots[task.inputs[i]].at_load && bytes < cold_.bytes();
      dispatch.buffers.push_back(cold ? NextColdPlace(bytes) : inputs_.At(inputs.offsets[i]));
    }
    for (size_t i = 0; i < task.outputs.size(); ++i) {
      dispatch.buffers.push_back(outputs_.At(outputs.offsets[i]));
    }
    const Launch& how = candidates[candidate]->launch;
    fixtures.AppendTo(dispatch.buffers, how.uses_faults, HasScratch(how) ? &scratch : nullptr);
    stream_->Add(std::move(dispatch));
  };
  if (candidates.front()->launch.source.chained) {
    // Launching would hide their differences, so each runs as a chain of itself, by the host's
    // clock.
    constexpr int kLinks = 32;
    std::vector<absl::Duration> times;
    for (size_t i = 0; i < candidates.size(); ++i) {
      for (int link = 0; link < kLinks; ++link) launch(i);
      ABSL_ASSIGN_OR_RETURN(const absl::Duration time, TimeReplays());
      times.push_back(time / kLinks);
    }
    return times;
  }
  // Candidates take turns, so that a clock that drifts favours none.
  const auto run_rounds = [&](int rounds,
                              int chain) -> absl::StatusOr<std::vector<absl::Duration>> {
    for (size_t i = 0; i < rounds * candidates.size() * chain; ++i) {
      launch(i / chain % candidates.size());
    }
    std::vector<absl::Duration> times;
    stream_->set_timer(&times);
    const absl::Status status = stream_->Flush().status();
    stream_->set_timer(nullptr);
    ABSL_RETURN_IF_ERROR(status);

    std::vector<std::vector<absl::Duration>> by_candidate(candidates.size());
    for (size_t i = 0; i < times.size(); ++i) {
      by_candidate[i / chain % candidates.size()].push_back(times[i]);
    }
    std::vector<absl::Duration> medians;
    for (std::vector<absl::Duration>& own : by_candidate) {
      std::ranges::sort(own);
      medians.push_back(own[own.size() / 2]);
    }
    return medians;
  };
  ABSL_ASSIGN_OR_RETURN(const std::vector<absl::Duration> warm_up, run_rounds(1, 1));
  const bool lengthy = std::ranges::min(warm_up) > absl::Milliseconds(1);
  return lengthy ? run_rounds(1, 1) : run_rounds(3, kChainLength);
}

}  // namespace inferd
