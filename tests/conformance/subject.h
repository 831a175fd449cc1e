// A loaded model, on the reference evaluator or on a device.

#ifndef INFERD_TESTS_CONFORMANCE_SUBJECT_H_
#define INFERD_TESTS_CONFORMANCE_SUBJECT_H_

#include <filesystem>
#include <functional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/tensor.h"
#include "engine/passes/batch_proof.h"

namespace inferd {

struct Subject {
  // The outputs are valid until the next call.
  std::function<absl::StatusOr<std::vector<Tensor>>(std::span<const Tensor>)> run;
  BatchVerdict batching;
};

using Loader = absl::StatusOr<Subject> (*)(const std::filesystem::path& model);

absl::StatusOr<Subject> LoadOnEvaluator(const std::filesystem::path& model);

// As the server would. All models share one device, and so the kernels that it has compiled.
absl::StatusOr<Subject> LoadOnTestDevice(const std::filesystem::path& model);

}  // namespace inferd

#endif  // INFERD_TESTS_CONFORMANCE_SUBJECT_H_
