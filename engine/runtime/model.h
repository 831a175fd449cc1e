// The engine as the server sees it: a file in, tensors in, tensors out.

#ifndef INFERD_ENGINE_RUNTIME_MODEL_H_
#define INFERD_ENGINE_RUNTIME_MODEL_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "engine/graph/signature.h"
#include "engine/graph/tensor.h"
#include "engine/passes/batch_proof.h"
#include "engine/runtime/accelerator.h"
#include "engine/runtime/tuning_options.h"

namespace inferd {

enum class Precision { kModel, kTf32, kFp16 };

struct ModelOptions {
  Precision precision = Precision::kModel;
  absl::Duration tune_time = absl::ZeroDuration();
  TuningOptions tuning;

  // Input sizes to compile and tune for at load, beside those that the engine picks.
  std::vector<std::vector<Dims>> tuning_shapes;

  // How many compilations of the model, each under its own guards, may be resident.
  int max_variants = 32;
};

// One batch in flight: a queue, pinned staging and room for activations. One thread at a time may
// use it. Must not outlive its model.
class Session {
 public:
  virtual ~Session() = default;

  // Readies a run on inputs of these sizes, and returns the pinned memory to fill for each. May
  // compile. InvalidArgument if the model cannot take the sizes; ResourceExhausted without memory.
  virtual absl::StatusOr<std::vector<std::span<std::byte>>> Stage(std::span<const Dims> dims) = 0;

  // Runs on the staged inputs. The outputs lie in pinned memory, and are valid until the next call.
  // InvalidArgument if the data is at fault, as with an index out of range, and Unavailable if the
  // device is lost. After DeadlineExceeded the device is hung, and the session is of no more use.
  // Where sizes depend on the data it may compile, which does not count against the deadline, or be
  // ResourceExhausted. The inputs stay staged, so a failed run may be tried again.
  virtual absl::StatusOr<std::vector<Tensor>> Run(absl::Time deadline) = 0;

  // Its share of Accelerator::allocated_bytes(). It grows with the largest run, and never shrinks.
  virtual int64_t device_bytes() const = 0;
};

// A model compiled for one accelerator, with its weights there. Thread-safe.
class Model {
 public:
  static absl::StatusOr<std::unique_ptr<Model>> Load(const std::filesystem::path& file,
                                                     Accelerator* accelerator,
                                                     const ModelOptions& options);
  virtual ~Model() = default;

  virtual const Signature& signature() const = 0;
  virtual int64_t weight_bytes() const = 0;

  // Input sizes that the model is known to take. Empty if load found none.
  virtual std::vector<Dims> example_dims() const = 0;

  // The verdict for example_dims().
  virtual const BatchVerdict& batching() const = 0;

  struct Fit {
    int64_t device_bytes = 0;  // What a session needs for the run, staging included.
    BatchVerdict::Kind batching = BatchVerdict::kNoBatchAxis;  // The verdict at these sizes.
  };

  // Compiles what inputs of these sizes need, if anything, without holding up other callers.
  // Errors are as for Session::Stage().
  virtual absl::StatusOr<Fit> Prepare(std::span<const Dims> dims) = 0;

  // Whether Prepare() would return at once.
  virtual bool IsPrepared(std::span<const Dims> dims) const = 0;

  virtual absl::StatusOr<std::unique_ptr<Session>> NewSession() = 0;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_MODEL_H_
