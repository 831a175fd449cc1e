#include "backends/opencl/queue.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "backends/common.h"
#include "backends/opencl/api.h"
#include "backends/opencl/chain.h"
#include "backends/opencl/program.h"

namespace inferd::opencl {
namespace {

struct Launch {
  Owned<cl_kernel> kernel;
  size_t total_threads = 0;
  size_t group_threads = 0;
};

using Step = std::variant<Launch, Copy>;

struct OpenClRecording final : Recording {
  void Add(Owned<cl_kernel> kernel, size_t threads, size_t groups) {
    steps.emplace_back(Launch{std::move(kernel), threads * groups, threads});
  }

  std::vector<Step> steps;
};

cl_int Enqueue(cl_command_queue queue, const Step& step, cl_event* event) {
  const cl_icd_dispatch& api = Api(queue);
  if (const auto* launch = std::get_if<Launch>(&step)) {
    return api.clEnqueueNDRangeKernel(queue, launch->kernel.get(), 1, nullptr,
                                      &launch->total_threads, &launch->group_threads, 0, nullptr,
                                      event);
  }
  // A pinned buffer stays mapped, so it takes part through its pointer, which drivers recognise.
  const auto& copy = std::get<Copy>(step);
  auto& from = static_cast<OpenClBuffer&>(*copy.from.buffer);
  auto& to = static_cast<OpenClBuffer&>(*copy.to.buffer);
  if (from.data() != nullptr) {
    return api.clEnqueueWriteBuffer(queue, to.handle(), CL_FALSE, copy.to.offset, copy.bytes,
                                    from.data() + copy.from.offset, 0, nullptr, event);
  }
  if (to.data() != nullptr) {
    return api.clEnqueueReadBuffer(queue, from.handle(), CL_FALSE, copy.from.offset, copy.bytes,
                                   to.data() + copy.to.offset, 0, nullptr, event);
  }
  return api.clEnqueueCopyBuffer(queue, from.handle(), to.handle(), copy.from.offset,
                                 copy.to.offset, copy.bytes, 0, nullptr, event);
}

absl::StatusOr<absl::Duration> Elapsed(cl_event event) {
  const auto query = Api(event).clGetEventProfilingInfo;
  int64_t start = 0;
  int64_t end = 0;
  cl_int code = query(event, CL_PROFILING_COMMAND_START, sizeof(start), &start, nullptr);
  if (code == CL_SUCCESS) code = query(event, CL_PROFILING_COMMAND_END, sizeof(end), &end, nullptr);
  ABSL_RETURN_IF_ERROR(Check(code, "read a command's time"));
  return absl::Nanoseconds(end - start);
}

// clFinish is the quickest way to wait, but takes no deadline, and events reach the host late. So a
// wait with a deadline queues a fence, which copies a zero byte over a flag in pinned memory, and
// calls clFinish once the flag falls. The flag is only a hint: the fence's event is polled as well.
class OpenClQueue final : public Queue {
 public:
  explicit OpenClQueue(Context& context) : context_(context) {}

  ~OpenClQueue() override {
    if (queue_ != nullptr) Api(queue_.get()).clFinish(queue_.get());
  }

  absl::Status Open() {
    ABSL_ASSIGN_OR_RETURN(queue_, context_.CreateQueue(0));
    ABSL_ASSIGN_OR_RETURN(flag_,
                          OpenClBuffer::Create(context_, Chain::kCounterBytes, Memory::kPinned));
    std::fill_n(flag_->data(), flag_->size(), std::byte{0});
    for (std::unique_ptr<OpenClBuffer>* zeros : {&zero_, &chain_counters_}) {
      ABSL_ASSIGN_OR_RETURN(*zeros, OpenClBuffer::Create(context_, flag_->size(), Memory::kDevice));
      ABSL_RETURN_IF_ERROR(
          Note(Enqueue(queue_.get(), Copy{{flag_.get()}, {zeros->get()}, flag_->size()}, nullptr)));
    }
    return Finish();
  }

  absl::StatusOr<std::unique_ptr<Recording>> Record(std::span<const Command> commands) override {
    return Prepare(commands, /*join=*/true);
  }

  absl::Status Submit(const Recording& recording) override {
    ABSL_RETURN_IF_ERROR(lost_);
    cl_command_queue queue = queue_.get();
    unfenced_ = true;
    context_.traffic.NoteLaunch();
    for (const Step& step : static_cast<const OpenClRecording&>(recording).steps) {
      const cl_int code = Enqueue(queue, step, nullptr);
      if (code == CL_SUCCESS) continue;
      // The caller may now free the buffers. If the queue still drains, only this launch was bad.
      ABSL_RETURN_IF_ERROR(Finish());
      return Check(code, "launch a command");
    }
    return Note(Api(queue).clFlush(queue));
  }

  absl::Status Wait(absl::Time deadline) override {
    ABSL_RETURN_IF_ERROR(lost_);
    if (deadline == absl::InfiniteFuture()) return Finish();
    if (fence_ == nullptr && !unfenced_) return absl::OkStatus();
    if (fence_ != nullptr && unfenced_) {
      // A wait that timed out left its fence, which must land before the flag is used again.
      ABSL_RETURN_IF_ERROR(AwaitFence(deadline));
      cl_event event = fence_.get();
      ABSL_RETURN_IF_ERROR(Note(Api(event).clWaitForEvents(1, &event)));
      fence_.reset();
    }
    if (fence_ == nullptr) {
      ABSL_RETURN_IF_ERROR(EnqueueFence());
    }
    ABSL_RETURN_IF_ERROR(AwaitFence(deadline));
    return Finish();
  }

  absl::StatusOr<std::vector<absl::Duration>> Time(std::span<const Command> commands) override {
    ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Recording> recording,
                          Prepare(commands, /*join=*/false));
    // Profiling slows every launch, so it has a queue of its own.
    if (timed_queue_ == nullptr) {
      ABSL_ASSIGN_OR_RETURN(timed_queue_, context_.CreateQueue(CL_QUEUE_PROFILING_ENABLE));
    }
    ABSL_RETURN_IF_ERROR(Finish());
    cl_command_queue queue = timed_queue_.get();
    std::vector<Owned<cl_event>> events;
    cl_int code = CL_SUCCESS;
    for (const Step& step : static_cast<const OpenClRecording&>(*recording).steps) {
      cl_event event = nullptr;
      code = Enqueue(queue, step, &event);
      if (code != CL_SUCCESS) break;
      events.emplace_back(event);
    }
    ABSL_RETURN_IF_ERROR(Note(Api(queue).clFinish(queue)));
    ABSL_RETURN_IF_ERROR(Check(code, "launch a command"));

    std::vector<absl::Duration> times(commands.size());
    auto event = events.begin();
    for (size_t i = 0; i < commands.size(); ++i) {
      if (IsEmpty(commands[i])) continue;
      ABSL_ASSIGN_OR_RETURN(times[i], Elapsed((event++)->get()));
    }
    return times;
  }

 private:
  // With `join`, dispatches of a chained kernel that follow each other become one step.
  absl::StatusOr<std::unique_ptr<Recording>> Prepare(std::span<const Command> commands, bool join) {
    ABSL_RETURN_IF_ERROR(CheckCommands(commands));
    auto recording = std::make_unique<OpenClRecording>();
    std::optional<Chain> chain;
    for (const Command& command : commands) {
      if (IsEmpty(command)) continue;
      const auto* dispatch = std::get_if<Dispatch>(&command);
      if (chain && join && dispatch != nullptr && chain->Add(*dispatch)) continue;
      ABSL_RETURN_IF_ERROR(EndChain(chain, *recording));
      if (dispatch == nullptr) {
        recording->steps.emplace_back(std::get<Copy>(command));
      } else if (const auto& program = static_cast<const Program&>(*dispatch->kernel);
                 program.chained) {
        chain.emplace().Add(*dispatch);
      } else {
        ABSL_ASSIGN_OR_RETURN(Owned<cl_kernel> kernel, program.Bind(*dispatch));
        recording->Add(std::move(kernel), program.threads, dispatch->groups);
      }
    }
    ABSL_RETURN_IF_ERROR(EndChain(chain, *recording));
    return recording;
  }

  absl::Status EndChain(std::optional<Chain>& chain, OpenClRecording& recording) {
    if (!chain) return absl::OkStatus();
    const auto& program = static_cast<const Program&>(*chain->kernel());
    ABSL_ASSIGN_OR_RETURN(Owned<cl_kernel> kernel, program.Bind(*chain, chain_counters_->handle()));
    recording.Add(
        std::move(kernel), program.threads,
        std::min(chain->groups(), kChainGroupsPerUnit * context_.physical.info.compute_units));
    chain.reset();
    return absl::OkStatus();
  }

  volatile std::byte& flag() { return *flag_->data(); }

  // Once lost, always lost.
  absl::Status Note(cl_int code) {
    lost_.Update(CheckRunning(code));
    return lost_;
  }

  absl::Status Finish() {
    const cl_int code = Api(queue_.get()).clFinish(queue_.get());
    fence_.reset();
    unfenced_ = false;
    return Note(code);
  }

  absl::Status EnqueueFence() {
    flag() = std::byte{1};
    cl_event event = nullptr;
    ABSL_RETURN_IF_ERROR(
        Note(Enqueue(queue_.get(), Copy{{zero_.get()}, {flag_.get()}, 1}, &event)));
    fence_.reset(event);
    unfenced_ = false;
    return Note(Api(queue_.get()).clFlush(queue_.get()));
  }

  absl::Status AwaitFence(absl::Time deadline) {
    const auto landed = [&] { return flag() == std::byte{0}; };
    const absl::Time start = absl::Now();
    if (Spin(context_.physical.info, deadline, landed)) return absl::OkStatus();
    while (!landed()) {
      cl_int state = CL_QUEUED;  // Negative after a failure.
      const auto query = Api(fence_.get()).clGetEventInfo;
      ABSL_RETURN_IF_ERROR(Note(
          query(fence_.get(), CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof(state), &state, nullptr)));
      if (state <= CL_COMPLETE) return Note(state);
      const absl::Time now = absl::Now();
      if (now >= deadline) return StillRunningError();
      // Oversleeping then costs a few percent of the wait.
      const absl::Duration pause =
          std::clamp((now - start) / 32, absl::Microseconds(20), absl::Milliseconds(5));
      absl::SleepFor(std::min(pause, deadline - now));
    }
    return absl::OkStatus();
  }

  Context& context_;
  Owned<cl_command_queue> queue_;
  Owned<cl_command_queue> timed_queue_;
  std::unique_ptr<OpenClBuffer> zero_;
  std::unique_ptr<OpenClBuffer> chain_counters_;
  std::unique_ptr<OpenClBuffer> flag_;
  Owned<cl_event> fence_;
  bool unfenced_ = false;  // Work was submitted after the last fence.
  absl::Status lost_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Queue>> OpenQueue(Context& context) {
  auto queue = std::make_unique<OpenClQueue>(context);
  ABSL_RETURN_IF_ERROR(queue->Open());
  return queue;
}

}  // namespace inferd::opencl
