#ifndef INFERD_ENGINE_RUNTIME_COMPILE_H_
#define INFERD_ENGINE_RUNTIME_COMPILE_H_

#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "engine/runtime/context.h"
#include "engine/runtime/program.h"
#include "engine/runtime/samples.h"
#include "engine/runtime/tuner.h"
#include "engine/runtime/weights.h"

namespace inferd {

struct CompileOptions {
  std::vector<Sample> samples;  // At least one. Each gives every task a size class.
  TuningBudget tuning;

  // Take this one of the proposed tilings, or else the last, whatever tuning would say.
  std::optional<size_t> tiling;
};

// Gives a planned program its kernels and its weights. Errors are as for WeightStore::Load().
absl::Status CompileProgram(DeviceContext& context, WeightStore& weights,
                            const CompileOptions& options, Program& program);

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_COMPILE_H_
