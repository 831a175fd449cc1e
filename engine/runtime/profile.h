// Where a model's time goes.

#ifndef INFERD_ENGINE_RUNTIME_PROFILE_H_
#define INFERD_ENGINE_RUNTIME_PROFILE_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "backends/kernel_source.h"
#include "engine/graph/tensor.h"
#include "engine/runtime/compiled_model.h"

namespace inferd {

// One step. Its figures are sums over its launches, of which it has several only inside a loop.
struct KernelProfile {
  KernelSource source;
  std::string origin;  // A user's text.
  std::string shapes;
  std::string tiling;
  int64_t groups = 0;  // Of the first launch.
  int64_t launches = 0;
  absl::Duration time;  // On the device.
  int64_t flops = 0;
  int64_t bytes = 0;  // Of its operands and results, each counted once.
  bool multiplies_halves = false;
};

// Times are medians by the host's clock.
struct Profile {
  absl::Duration engine;         // From launch to completion, with the tensors on the device.
  absl::Duration back_to_back;   // For each of many such runs, launched without waiting.
  absl::Duration request;        // From Session::Stage() to the outputs in pinned memory.
  absl::Duration first_request;  // The same the first time, which allocates and records.
  absl::Duration prepare;        // Compiling a variant, if the sizes needed one.
  int64_t session_bytes = 0;
  int64_t live_bytes =
      0;  // The most that the tensors in use at one step take: a floor for any plan.
  std::vector<KernelProfile> kernels;  // In the order of their first launch.
  std::vector<Tensor> outputs;
};

// Takes up to `runs` measurements of each kind, and fewer if they are slow.
absl::StatusOr<Profile> ProfileModel(CompiledModel& model, std::span<const Tensor> inputs,
                                     int runs);

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_PROFILE_H_
