// One run of a program: turns its stages and loops into commands, and does the host's part.

#ifndef INFERD_ENGINE_RUNTIME_INTERPRETER_H_
#define INFERD_ENGINE_RUNTIME_INTERPRETER_H_

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/tensor.h"
#include "engine/runtime/executor.h"
#include "engine/runtime/program.h"
#include "engine/runtime/symbols.h"
#include "engine/runtime/workspace.h"

namespace inferd {

// For all the loops of one run together.
inline constexpr int64_t kMaxLoopTrips = 1'000'000;

// `inputs` lie in the workspace's input staging, laid out as UploadedSlots(), and `symbols` are
// bound to their sizes.
absl::StatusOr<RunResult> Interpret(const std::shared_ptr<const Program>& program, Symbols symbols,
                                    std::span<const Tensor> inputs, const RunMode& mode,
                                    Workspace& workspace);

// The key under which Interpret() keeps a stage's recording.
Workspace::Key StageKey(const Program& program, size_t stage, std::span<const Tensor> inputs,
                        std::span<const int64_t> reads, bool resident);

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_INTERPRETER_H_
