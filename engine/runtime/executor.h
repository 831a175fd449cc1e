#ifndef INFERD_ENGINE_RUNTIME_EXECUTOR_H_
#define INFERD_ENGINE_RUNTIME_EXECUTOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "engine/graph/tensor.h"
#include "engine/runtime/context.h"
#include "engine/runtime/program.h"

namespace inferd {

// One launch of a kernel in a timed run.
struct TimedLaunch {
  const Program* program = nullptr;  // A loop's body, if it is in one.
  const Task* task = nullptr;
  std::vector<int64_t> symbols;
  absl::Duration time;
};

struct RunMode {
  // How long the device may take before it counts as hung.
  absl::Duration patience = absl::Minutes(2);

  // For measuring. Leaves the inputs on the device from the run before, which must have had the
  // same program and sizes, and leaves the outputs there.
  bool resident = false;
  bool wait = true;  // If false, a resident run may still be going when the call returns.
  std::vector<TimedLaunch>* launches = nullptr;  // If not null, gets each launch with its time.
};

struct RunResult {
  enum Kind {
    kDone,
    kBrokeGuard,  // The last of `reads` needs another program.
    kOverflowed,  // The inputs need a program that does not store fp16.
  };
  Kind kind = kDone;
  std::vector<Tensor> outputs;  // In pinned memory, until the next call.
  std::vector<int64_t> reads;   // The values of the ReadSize nodes that were reached.
};

// Runs compiled programs, one at a time, on a queue and in memory of its own. What it records for a
// run it keeps, so that the same sizes again cost a lookup.
class Executor {
 public:
  static absl::StatusOr<std::unique_ptr<Executor>> Create(DeviceContext* context);

  // If the device is hung, the memory that it may be using lasts as long as the context.
  ~Executor();

  // Reserves memory for a run at these sizes, and returns where each input goes.
  // FailedPrecondition if the program is not for them.
  absl::StatusOr<std::vector<std::span<std::byte>>> Stage(
      const std::shared_ptr<const Program>& program, std::span<const Dims> dims);

  // What Stage() last returned, as tensors.
  std::span<const Tensor> inputs() const;

  // Runs on the staged inputs. The program may be any that is for their sizes.
  absl::StatusOr<RunResult> Run(const std::shared_ptr<const Program>& program, const RunMode& mode);

  absl::Status Wait();  // For runs that did not.

  int64_t bytes() const;

 private:
  struct State;
  explicit Executor(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_EXECUTOR_H_
