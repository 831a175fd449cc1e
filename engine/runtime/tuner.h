// Chooses among a step's tilings by timing them.

#ifndef INFERD_ENGINE_RUNTIME_TUNER_H_
#define INFERD_ENGINE_RUNTIME_TUNER_H_

#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "backends/device.h"
#include "engine/kernels/generate.h"
#include "engine/runtime/context.h"
#include "engine/runtime/program.h"
#include "engine/runtime/samples.h"
#include "engine/runtime/tuning_options.h"

namespace inferd {

// Which tiling one task gets at one sample's sizes.
struct Choice {
  const Program* program = nullptr;
  const Task* task = nullptr;
  const Sample* sample = nullptr;
  std::vector<Tiling> tilings;  // As proposed.
  const Launch* first =
      nullptr;  // For tilings[0]. Choices that agree in this are decided together.
  size_t chosen = 0;
};

// Time to spend on tuning, which several programs may share.
struct TuningBudget {
  absl::Duration granted;
  absl::Time deadline = absl::InfinitePast();
  TuningOptions options;
};

// Sets each choice to what earlier tuning found, then times the rest, costliest first, until the
// deadline. Fails only if the device does. Returns the winners' kernels, for the caller to hold
// until it has its own references.
absl::StatusOr<std::vector<std::shared_ptr<const Kernel>>> Tune(DeviceContext& context,
                                                                std::span<Choice* const> choices,
                                                                const TuningBudget& budget);

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_TUNER_H_
