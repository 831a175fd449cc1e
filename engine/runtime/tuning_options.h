#ifndef INFERD_ENGINE_RUNTIME_TUNING_OPTIONS_H_
#define INFERD_ENGINE_RUNTIME_TUNING_OPTIONS_H_

#include <cstddef>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "engine/kernels/generate.h"

namespace inferd {

// One tiling of one step, as the tuner timed it.
struct TuningRecord {
  std::string kernel;
  std::string origin;  // A user's text.
  std::string shapes;
  int job = 0;   // Records with the same number, from one compilation, competed with each other.
  int rank = 0;  // By the cost model, from 0.
  Tiling tiling;
  absl::StatusOr<absl::Duration> time;
  bool chosen = false;
};

// For those who work on kernels. The defaults are right for serving.
struct TuningOptions {
  size_t candidates = 6;  // How many of a step's proposed tilings are tried.

  // Compile the candidates into the cache and time none, as when the device is too busy for timings
  // to mean anything.
  bool compile_only = false;

  // If set, it gets each timing, and steps that were tuned before are timed again.
  std::function<void(const TuningRecord&)> log;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_TUNING_OPTIONS_H_
