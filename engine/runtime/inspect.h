// What can be said of a model without a device.

#ifndef INFERD_ENGINE_RUNTIME_INSPECT_H_
#define INFERD_ENGINE_RUNTIME_INSPECT_H_

#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/signature.h"
#include "engine/graph/tensor.h"
#include "engine/passes/batch_proof.h"
#include "engine/runtime/model.h"

namespace inferd {

struct Inspection {
  // The model as compiled for a typical GPU, at sizes that it takes.
  struct Plan {
    std::vector<Dims> input_dims;
    BatchVerdict batching;
    int64_t weight_bytes = 0;
    int64_t run_bytes = 0;  // As Model::Fit::device_bytes.
    int kernels = 0;
    bool needs_fp64 = false;
  };

  Signature signature;
  std::optional<Plan> plan;  // Unset if only a real request can show what sizes it takes.
};

// Does all of Model::Load() that needs no driver, and fails where that would.
absl::StatusOr<Inspection> InspectModel(const std::filesystem::path& file, Precision precision);

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_INSPECT_H_
