// Runs at load time, which warm a model and test what its config claims.

#ifndef INFERD_SERVER_MODELS_TRIALS_H_
#define INFERD_SERVER_MODELS_TRIALS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/graph/tensor.h"
#include "engine/runtime/model.h"
#include "server/base/mutex.h"
#include "server/batching/padding.h"

namespace inferd::server {

Tensor ZeroTensor(DType dtype, Dims dims);

// The model's example sizes, with `rows` rows if it has a batch axis.
std::vector<Dims> ExampleWithRows(const Model& model, int64_t rows);

// Whether every input and output has a first axis, and that of the inputs varies.
bool MayHaveBatchAxis(const Signature& signature);

class Trials {
 public:
  // `tolerance` bounds the relative L2 difference between results that are to be the same.
  Trials(Model* model, Session* session, Clock::duration timeout, double tolerance)
      : model_(*model), session_(*session), timeout_(timeout), tolerance_(tolerance) {}

  // The outputs own their bytes.
  absl::StatusOr<std::vector<Tensor>> Run(std::span<const Tensor> inputs);

  // Runs one item of zeros. It is no error if the model refuses those.
  absl::Status Warm();

  // FailedPrecondition if rows give other results together than alone.
  absl::Status CheckMerging();

  // Finds the axes that padding changes. FailedPrecondition if it changes any result.
  absl::StatusOr<Padding> CheckPadding();

 private:
  std::vector<Tensor> RandomInputs(const std::vector<Dims>& dims, uint64_t seed) const;

  // Runs the parts as one batch of sizes `dims`.
  absl::StatusOr<std::vector<Tensor>> RunTogether(std::span<const std::vector<Tensor>> parts,
                                                  const std::vector<Dims>& dims);
  absl::Status Compare(size_t output, const Tensor& together, const Tensor& alone) const;

  Model& model_;
  Session& session_;
  const Clock::duration timeout_;
  const double tolerance_;
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_MODELS_TRIALS_H_
