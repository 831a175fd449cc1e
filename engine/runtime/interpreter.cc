#include "engine/runtime/interpreter.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "engine/runtime/binding.h"

namespace inferd {
namespace {

// Bounds the host memory that a long loop takes.
constexpr size_t kMostPendingCommands = 8192;

// One pass through a program: the whole run, or one trip of a loop.
struct Frame {
  Frame(const Program& running, const Symbols& symbols)
      : program(running), binding(running, symbols.values()), places(running.slots.size()) {
    for (size_t id = 0; id < places.size(); ++id) {
      places[id] = {program.slots[id].weight.get(), program.slots[id].weight_offset};
    }
  }

  const Program& program;
  Binding binding;
  std::vector<BufferOffset> places;            // By slot.
  std::span<const BufferOffset> destinations;  // For a body's outputs. Null for those not wanted.
  Symbols::HostValues host_values;
  Layout host_results;  // Of the Host node that starts the current stage.
};

bool IsAligned(BufferOffset place) { return place.offset % kBufferAlignment == 0; }

bool SamePlace(BufferOffset a, BufferOffset b) {
  return a.buffer == b.buffer && a.offset == b.offset;
}

class Interpreter {
 public:
  Interpreter(const std::shared_ptr<const Program>& program, Symbols symbols,
              std::span<const Tensor> inputs, const RunMode& mode, Workspace& workspace)
      : program_(program),
        symbols_(std::move(symbols)),
        inputs_(inputs),
        mode_(mode),
        workspace_(workspace),
        stream_(workspace.stream()),
        deadline_(absl::Now() + mode.patience) {}

  absl::StatusOr<RunResult> Run() {
    std::vector<absl::Duration> times;
    stream_.set_patience(mode_.patience);
    stream_.set_timer(mode_.launches != nullptr ? &times : nullptr);
    Frame frame(*program_, symbols_);
    absl::Status status;
    for (size_t s = 0; s < program_->stages.size() && status.ok(); ++s) {
      status = RunOutermostStage(frame, s);
    }
    stream_.Discard();
    stream_.set_timer(nullptr);

    RunResult result{.reads = symbols_.reads()};
    if (overflowed_) {
      result.kind = RunResult::kOverflowed;
    } else if (symbols_.needs_other_program()) {
      result.kind = RunResult::kBrokeGuard;
    } else if (!status.ok()) {
      return status;
    } else if (!mode_.resident) {
      result.outputs = std::move(fetched_);
      for (size_t i = 0; i < result.outputs.size(); ++i) {
        result.outputs[i].dims =
            EvaluateShape(program_->graph.outputs[i]->shape, symbols_.values());
      }
    }
    if (mode_.launches != nullptr && status.ok()) {
      for (auto& [command, launch] : timed_) {
        launch.time = times[command];
        mode_.launches->push_back(std::move(launch));
      }
    }
    return result;
  }

 private:
  absl::Status RunOutermostStage(Frame& frame, size_t number) {
    const Stage& stage = program_->stages[number];
    const bool fetches = !mode_.resident || number + 1 < program_->stages.size();
    ABSL_RETURN_IF_ERROR(DoHostWork(frame, number));
    ABSL_ASSIGN_OR_RETURN(const Layout downloads, ReserveDownloads(frame, stage.fetched));

    Workspace::Key key = StageKey(*program_, number, inputs_, symbols_.reads(), mode_.resident);
    if (const auto* recorded = mode_.launches == nullptr ? workspace_.Find(key) : nullptr) {
      ABSL_RETURN_IF_ERROR(stream_.Submit(recorded->recording));
      frame.places = recorded->places;
      fixtures_ = {frame.places[program_->fault_word], workspace_.counters()};
      if (fetches || mode_.wait) {
        ABSL_RETURN_IF_ERROR(stream_.Wait());
      }
    } else {
      ABSL_RETURN_IF_ERROR(Place(frame, stage));
      fixtures_ = {frame.places[program_->fault_word], workspace_.counters()};
      const int64_t flushes = stream_.flushes();
      if (number == 0 && !mode_.resident) {
        ABSL_RETURN_IF_ERROR(AddInputs(frame));
      }
      ABSL_RETURN_IF_ERROR(AddTasks(frame, stage));
      if (fetches) {
        ABSL_RETURN_IF_ERROR(AddDownloads(frame, stage.fetched, downloads));
      }
      const bool in_one_piece = stream_.flushes() == flushes;
      ABSL_ASSIGN_OR_RETURN(std::shared_ptr<const Recording> recording, stream_.Flush());
      if (in_one_piece && recording != nullptr) {
        workspace_.Keep(std::move(key), {program_, std::move(recording), frame.places});
      }
    }
    return fetches ? Receive(frame, stage.fetched, downloads) : absl::OkStatus();
  }

  // What the host must do before a stage's sizes and commands are known.
  absl::Status DoHostWork(Frame& frame, size_t number) {
    const Stage& stage = frame.program.stages[number];
    if (number > 0) {
      const Task& task = frame.program.tasks[stage.begin];
      if (const auto* read = task.step->anchor->As<op::ReadSize>()) {
        ABSL_RETURN_IF_ERROR(symbols_.Define(read->symbol, fetched_[0].IntAt(0)));
      } else {
        ABSL_RETURN_IF_ERROR(RunHostNode(frame, task));
      }
    }
    return symbols_.ReadOnHost(stage, inputs_, frame.host_values);
  }

  absl::Status RunHostNode(Frame& frame, const Task& task) {
    ABSL_ASSIGN_OR_RETURN(frame.host_results, frame.binding.LayOutInRow(task.outputs));
    ABSL_RETURN_IF_ERROR(workspace_.Reserve(workspace_.host_results(), frame.host_results));
    ABSL_ASSIGN_OR_RETURN(const std::vector<Tensor> results,
                          task.step->anchor->As<op::Host>()->run(fetched_));
    for (size_t i = 0; i < task.outputs.size(); ++i) {
      const Value node = task.step->outputs[i].node;
      const std::span<const std::byte> bytes = results.at(node->As<op::Result>()->index).bytes;
      ABSL_ASSIGN_OR_RETURN(const int64_t room, frame.binding.Bytes(task.outputs[i]));
      if (std::ssize(bytes) > room) {
        return absl::InternalError(absl::StrCat("node ", node->origin, " overran its result"));
      }
      std::byte* to = workspace_.host_results().Data(frame.host_results.offsets[i]);
      std::fill(std::ranges::copy(bytes, to).out, to + room, std::byte{0});
    }
    return absl::OkStatus();
  }

  absl::Status Place(Frame& frame, const Stage& stage) {
    for (const Region& region : stage.regions) {
      ABSL_ASSIGN_OR_RETURN(const Layout layout, frame.binding.LayOut(region));
      Arena& arena = workspace_.arena(region.arena);
      ABSL_RETURN_IF_ERROR(workspace_.Reserve(arena, layout));
      for (size_t i = 0; i < region.slots.size(); ++i) {
        frame.places[region.slots[i]] = arena.At(layout.offsets[i]);
      }
    }
    // A body's kernels write straight to where its loop wants their results, if they can.
    for (size_t i = 0; i < frame.destinations.size(); ++i) {
      const BufferOffset destination = frame.destinations[i];
      const SlotId id = frame.program.outputs[i];
      const std::vector<SlotId>& kept = stage.regions.back().slots;
      if (destination.buffer != nullptr && IsAligned(destination) &&
          std::ranges::find(kept, id) != kept.end()) {
        frame.places[id] = destination;
      }
    }
    return absl::OkStatus();
  }

  absl::Status AddUploads(Frame& frame, const Arena& pinned, const Layout& layout,
                          std::span<const SlotId> slots) {
    for (size_t i = 0; i < slots.size(); ++i) {
      ABSL_ASSIGN_OR_RETURN(const int64_t bytes, frame.binding.Bytes(slots[i]));
      stream_.AddTransfer(pinned.At(layout.offsets[i]), frame.places[slots[i]], bytes);
    }
    return absl::OkStatus();
  }

  absl::Status AddInputs(Frame& frame) {
    const std::vector<SlotId> slots = UploadedSlots(*program_);
    ABSL_ASSIGN_OR_RETURN(const Layout layout, frame.binding.LayOutInRow(slots));
    return AddUploads(frame, workspace_.inputs(), layout, slots);
  }

  absl::Status AddTasks(Frame& frame, const Stage& stage) {
    for (const Task& task :
         std::span(frame.program.tasks).subspan(stage.begin, stage.end - stage.begin)) {
      if (task.has_kernel()) {
        const int64_t launched = stream_.dispatches();
        ABSL_RETURN_IF_ERROR(frame.binding.AddCommands(task, frame.places, fixtures_, stream_));
        if (mode_.launches != nullptr && stream_.dispatches() > launched) {
          const std::span<const int64_t> symbols = symbols_.values();
          timed_.push_back(
              {stream_.next_time() - 1, {&frame.program, &task, {symbols.begin(), symbols.end()}}});
        }
      } else if (task.body != nullptr) {
        ABSL_RETURN_IF_ERROR(AddLoop(frame, task));
      } else if (task.step->anchor->Is<op::Host>()) {
        ABSL_RETURN_IF_ERROR(
            AddUploads(frame, workspace_.host_results(), frame.host_results, task.outputs));
      }
    }
    return absl::OkStatus();
  }

  // The fault word comes along with every download, ahead of the slots.
  absl::StatusOr<Layout> ReserveDownloads(Frame& frame, std::span<const SlotId> slots) {
    ABSL_ASSIGN_OR_RETURN(Layout layout, frame.binding.LayOutDownloads(slots));
    ABSL_RETURN_IF_ERROR(workspace_.Reserve(workspace_.downloads(), layout));
    return layout;
  }

  absl::Status AddDownloads(Frame& frame, std::span<const SlotId> slots, const Layout& layout) {
    const Arena& pinned = workspace_.downloads();
    stream_.AddTransfer(fixtures_.fault_word, pinned.At(0), sizeof(uint32_t));
    for (size_t i = 0; i < slots.size(); ++i) {
      ABSL_ASSIGN_OR_RETURN(const int64_t bytes, frame.binding.Bytes(slots[i]));
      stream_.AddTransfer(frame.places[slots[i]], pinned.At(layout.offsets[i + 1]), bytes);
    }
    return absl::OkStatus();
  }

  // Checks the fault word, and points `fetched_` at what came with it.
  absl::Status Receive(Frame& frame, std::span<const SlotId> slots, const Layout& layout) {
    const Arena& pinned = workspace_.downloads();
    uint32_t faults = 0;
    std::memcpy(&faults, pinned.Data(0), sizeof(faults));
    if (absl::Status status = FaultStatus(*program_, faults); !status.ok()) {
      overflowed_ = absl::IsOutOfRange(status);
      return status;
    }
    fetched_.clear();
    for (size_t i = 0; i < slots.size(); ++i) {
      const Stored& value = frame.program.slots[slots[i]].value;
      ABSL_ASSIGN_OR_RETURN(const int64_t bytes, frame.binding.Bytes(slots[i]));
      fetched_.push_back(
          {.dtype = value.dtype,
           .dims = EvaluateShape(value.node->shape, symbols_.values()),
           .bytes = {pinned.Data(layout.offsets[i + 1]), static_cast<size_t>(bytes)}});
    }
    return absl::OkStatus();
  }

  // A round trip from inside a loop.
  absl::Status Fetch(Frame& frame, std::span<const SlotId> slots) {
    ABSL_ASSIGN_OR_RETURN(const Layout layout, ReserveDownloads(frame, slots));
    ABSL_RETURN_IF_ERROR(AddDownloads(frame, slots, layout));
    ABSL_RETURN_IF_ERROR(stream_.Flush().status());
    return Receive(frame, slots, layout);
  }

  absl::Status AddLoop(Frame& frame, const Task& task) {
    const Value node = task.step->anchor;
    const op::Loop& loop = *node->As<op::Loop>();
    const Program& body = *task.body;
    const int64_t trips = loop.trips.Evaluate(symbols_.values());
    if (!loop.stop_when_false && trips > trips_left_) return TooManyTrips(node);

    std::vector<BufferOffset> arguments;
    for (const SlotId id : task.inputs) arguments.push_back(frame.places[id]);
    std::vector<BufferOffset> destinations(body.outputs.size());
    for (int64_t trip = 0; trip < trips; ++trip) {
      Frame inner(body, symbols_);
      for (size_t i = 0; i < arguments.size(); ++i) inner.places[body.inputs[i]] = arguments[i];
      if (loop.stop_when_false) {
        ABSL_RETURN_IF_ERROR(Fetch(inner, std::span(body.inputs).first(1)));
        if (fetched_[0].IntAt(0) == 0) break;
      } else if (stream_.pending() > kMostPendingCommands) {
        ABSL_RETURN_IF_ERROR(Fetch(inner, {}));
      }
      if (trips_left_-- == 0) return TooManyTrips(node);
      if (absl::Now() > deadline_) {
        return absl::InvalidArgumentError(absl::StrCat("node ", node->origin,
                                                       " is still looping after ",
                                                       absl::FormatDuration(mode_.patience)));
      }
      ABSL_RETURN_IF_ERROR(symbols_.Define(loop.counter, trip));

      for (int i = 0; i < loop.carried; ++i)
        destinations[i] = frame.places[task.spares[i][trip % 2]];
      for (size_t i = 0; i < task.outputs.size(); ++i) {
        const int result = task.step->outputs[i].node->As<op::Result>()->index;
        if (result < loop.carried) continue;
        ABSL_ASSIGN_OR_RETURN(const int64_t bytes, frame.binding.Bytes(task.outputs[i]));
        destinations[result] = frame.places[task.outputs[i]];
        destinations[result].offset += bytes / trips * trip;
        // A recurrent state is often stacked too, and the next trip can read it from the stack.
        for (int j = 0; j < loop.carried && IsAligned(destinations[result]); ++j) {
          if (body.outputs[j] == body.outputs[result]) destinations[j] = destinations[result];
        }
      }
      inner.destinations = destinations;
      ABSL_RETURN_IF_ERROR(AddTrip(inner));
      std::copy_n(destinations.begin(), loop.carried, arguments.begin());
    }
    for (size_t i = 0; i < task.outputs.size(); ++i) {
      const int result = task.step->outputs[i].node->As<op::Result>()->index;
      if (result >= loop.carried) continue;
      ABSL_ASSIGN_OR_RETURN(const int64_t bytes, frame.binding.Bytes(task.outputs[i]));
      stream_.AddCopy(arguments[result], frame.places[task.outputs[i]], bytes);
    }
    return absl::OkStatus();
  }

  absl::Status AddTrip(Frame& frame) {
    const Program& body = frame.program;
    for (size_t s = 0; s < body.stages.size(); ++s) {
      if (s > 0) {
        ABSL_RETURN_IF_ERROR(Fetch(frame, body.stages[s - 1].fetched));
      }
      ABSL_RETURN_IF_ERROR(DoHostWork(frame, s));
      ABSL_RETURN_IF_ERROR(Place(frame, body.stages[s]));
      ABSL_RETURN_IF_ERROR(AddTasks(frame, body.stages[s]));
    }
    for (size_t i = 0; i < body.outputs.size(); ++i) {
      const BufferOffset from = frame.places[body.outputs[i]];
      const BufferOffset to = frame.destinations[i];
      if (to.buffer == nullptr || SamePlace(from, to)) continue;
      ABSL_ASSIGN_OR_RETURN(const int64_t bytes, frame.binding.Bytes(body.outputs[i]));
      stream_.AddCopy(from, to, bytes);
    }
    return absl::OkStatus();
  }

  static absl::Status TooManyTrips(Value loop) {
    return absl::InvalidArgumentError(absl::StrCat(
        "node ", loop->origin, " loops past the limit of ", kMaxLoopTrips, " trips in a run"));
  }

  const std::shared_ptr<const Program>& program_;
  Symbols symbols_;
  const std::span<const Tensor> inputs_;
  const RunMode& mode_;
  Workspace& workspace_;
  Stream& stream_;
  const absl::Time deadline_;

  Fixtures fixtures_;
  std::vector<Tensor> fetched_;  // In the download staging.
  int64_t trips_left_ = kMaxLoopTrips;
  bool overflowed_ = false;
  std::vector<std::pair<size_t, TimedLaunch>> timed_;  // Each with its command's position.
};

}  // namespace

absl::StatusOr<RunResult> Interpret(const std::shared_ptr<const Program>& program, Symbols symbols,
                                    std::span<const Tensor> inputs, const RunMode& mode,
                                    Workspace& workspace) {
  return Interpreter(program, std::move(symbols), inputs, mode, workspace).Run();
}

Workspace::Key StageKey(const Program& program, size_t stage, std::span<const Tensor> inputs,
                        std::span<const int64_t> reads, bool resident) {
  // The address is unique for as long as the key is, since a recording holds its program.
  Workspace::Key key = {reinterpret_cast<intptr_t>(&program), static_cast<int64_t>(stage),
                        static_cast<int64_t>(resident)};
  for (const Tensor& input : inputs) key.insert(key.end(), input.dims.begin(), input.dims.end());
  key.insert(key.end(), reads.begin(), reads.end());
  return key;
}

}  // namespace inferd
