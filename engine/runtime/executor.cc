#include "engine/runtime/executor.h"

#include <cstring>
#include <optional>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "engine/runtime/binding.h"
#include "engine/runtime/interpreter.h"
#include "engine/runtime/symbols.h"
#include "engine/runtime/workspace.h"

namespace inferd {
namespace {

absl::StatusOr<Symbols> Bind(const Program& program, std::span<const Dims> dims) {
  std::optional<Symbols> symbols = Symbols::Bind(program, dims);
  if (!symbols) return absl::FailedPreconditionError("the inputs' sizes break a guard");
  return *std::move(symbols);
}

absl::Status CheckNotHung(const Stream& stream) {
  return stream.hung() ? absl::DeadlineExceededError("the device is hung") : absl::OkStatus();
}

}  // namespace

struct Executor::State {
  DeviceContext* context = nullptr;
  std::shared_ptr<const Program> last_run;  // Which the device may still be reading.
  std::unique_ptr<Workspace> workspace;
  bool staged = false;
  std::vector<Dims> dims;
  std::vector<Tensor> inputs;
};

absl::StatusOr<std::unique_ptr<Executor>> Executor::Create(DeviceContext* context) {
  auto state = std::make_unique<State>();
  state->context = context;
  ABSL_ASSIGN_OR_RETURN(state->workspace, Workspace::Create(context));
  return absl::WrapUnique(new Executor(std::move(state)));
}

Executor::Executor(std::unique_ptr<State> state) : state_(std::move(state)) {}

Executor::~Executor() {
  Stream& stream = state_->workspace->stream();
  if (stream.hung()) stream.set_patience(absl::Milliseconds(100));
  if (absl::IsDeadlineExceeded(stream.Wait())) {
    state_->context->Abandon(std::shared_ptr<State>(std::move(state_)));
  }
}

absl::StatusOr<std::vector<std::span<std::byte>>> Executor::Stage(
    const std::shared_ptr<const Program>& program, std::span<const Dims> dims) {
  Workspace& workspace = *state_->workspace;
  state_->staged = false;
  ABSL_RETURN_IF_ERROR(CheckNotHung(workspace.stream()));
  ABSL_ASSIGN_OR_RETURN(const Symbols symbols, Bind(*program, dims));
  state_->dims.assign(dims.begin(), dims.end());
  state_->inputs.resize(dims.size());
  for (size_t i = 0; i < dims.size(); ++i) {
    state_->inputs[i] = {.dtype = program->graph.inputs[i]->dtype, .dims = dims[i]};
  }

  Binding binding(*program, symbols.values());
  const inferd::Stage& first = program->stages.front();
  const bool recorded = workspace.Find(StageKey(*program, 0, state_->inputs, {}, false)) != nullptr;
  if (!recorded && first.host_nodes.empty()) {
    for (const Region& region : first.regions) {
      ABSL_ASSIGN_OR_RETURN(const Layout layout, binding.LayOut(region));
      ABSL_RETURN_IF_ERROR(workspace.Reserve(workspace.arena(region.arena), layout));
    }
    ABSL_ASSIGN_OR_RETURN(const Layout downloads, binding.LayOutDownloads(first.fetched));
    ABSL_RETURN_IF_ERROR(workspace.Reserve(workspace.downloads(), downloads));
  }
  ABSL_ASSIGN_OR_RETURN(const Layout layout, binding.LayOutInRow(UploadedSlots(*program)));
  ABSL_RETURN_IF_ERROR(workspace.Reserve(workspace.inputs(), layout));

  std::vector<std::span<std::byte>> places;
  for (size_t i = 0; i < dims.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(const int64_t bytes, binding.Bytes(program->inputs[i]));
    state_->inputs[i].bytes =
        places.emplace_back(workspace.inputs().Data(layout.offsets[i]), bytes);
  }
  std::memset(workspace.inputs().Data(layout.offsets.back()), 0, sizeof(uint32_t));  // No faults.
  state_->staged = true;
  return places;
}

std::span<const Tensor> Executor::inputs() const { return state_->inputs; }

absl::StatusOr<RunResult> Executor::Run(const std::shared_ptr<const Program>& program,
                                        const RunMode& mode) {
  ABSL_RETURN_IF_ERROR(CheckNotHung(state_->workspace->stream()));
  if (!state_->staged) return absl::FailedPreconditionError("no inputs are staged");
  ABSL_ASSIGN_OR_RETURN(Symbols symbols, Bind(*program, state_->dims));
  if (state_->last_run != program) state_->last_run = program;
  return Interpret(program, std::move(symbols), state_->inputs, mode, *state_->workspace);
}

absl::Status Executor::Wait() { return state_->workspace->stream().Wait(); }

int64_t Executor::bytes() const { return state_->workspace->bytes(); }

}  // namespace inferd
