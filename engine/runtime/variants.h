// The programs of one model, each for the inputs that meet its guards.

#ifndef INFERD_ENGINE_RUNTIME_VARIANTS_H_
#define INFERD_ENGINE_RUNTIME_VARIANTS_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "engine/onnx/onnx_model.h"
#include "engine/passes/batch_proof.h"
#include "engine/runtime/accelerator.h"
#include "engine/runtime/model.h"
#include "engine/runtime/program.h"
#include "engine/runtime/tuner.h"
#include "engine/runtime/weights.h"

namespace inferd {

// What a variant must suit.
struct Need {
  std::span<const Dims> dims;
  std::span<const int64_t> reads;  // As Example::read_sizes.
  bool without_fp16 = false;       // For inputs that overflowed.
  std::span<const Tensor> inputs;  // If they are known. They only save compiles.
};

struct Variant {
  Example example;
  bool is_fallback = false;  // Built for a Need that was `without_fp16`.
  BatchVerdict batching;
  std::shared_ptr<const Program> program;

  mutable std::atomic<bool> has_run = false;
  mutable std::atomic<uint32_t> overflow_streak = 0;

  // Whether lowering stopped at a size that it had to guess, so that no run can finish.
  bool is_dead_end() const { return program->graph.outputs.empty(); }

  // RunBytes() for sizes that it suits. Quick for those that it has seen lately.
  absl::StatusOr<int64_t> BytesFor(std::span<const Dims> dims) const;

 private:
  mutable Mutex mutex_;
  mutable absl::flat_hash_map<std::vector<int64_t>, int64_t> known_bytes_ ABSL_GUARDED_BY(mutex_);
};

ProgramOptions OptionsFor(const Target& target, Precision precision);

// Thread-safe. Variants are built one at a time, which holds up only those who need a new one.
class Variants {
 public:
  enum Mode {
    kFastest,
    kUnsplit,    // Never splits fp32 products.
    kReference,  // The same, with as few kernels as one run needs.
  };

  // `identity` names the model in the cache folder.
  Variants(std::shared_ptr<OnnxModel> model, std::string identity, Accelerator* accelerator,
           const ModelOptions& options, Mode mode);

  // Builds and tunes those for guessed sizes, for the options' shapes, and that served last time.
  // Returns one for the model's example, or null if it has none.
  absl::StatusOr<std::shared_ptr<const Variant>> Load();

  // The most recently used that suits, or null.
  std::shared_ptr<const Variant> Find(const Need& need) const;

  // Builds one if none suits.
  absl::StatusOr<std::shared_ptr<const Variant>> Get(const Need& need);

  const Signature& signature() const { return model_->signature(); }
  int64_t weight_bytes() const { return weights_.bytes(); }

 private:
  using Built = absl::StatusOr<std::shared_ptr<const Variant>>;

  Built FindOrBuild(Need need, const TuningBudget& tuning)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(build_mutex_);
  absl::StatusOr<Graph> Lower(const Example& example) ABSL_EXCLUSIVE_LOCKS_REQUIRED(build_mutex_);
  Built Finish(const Graph& graph, std::unique_ptr<Program> program, Example example,
               bool is_fallback, const TuningBudget& tuning)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(build_mutex_);
  absl::StatusOr<std::unique_ptr<Program>> Plan(const Graph& graph, bool without_fp16) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(build_mutex_);
  void Insert(std::shared_ptr<const Variant> variant);
  void Save() const;

  const std::shared_ptr<OnnxModel> model_;
  const std::string identity_;
  Accelerator* const accelerator_;
  const ModelOptions options_;
  const Mode mode_;
  WeightStore weights_;

  Mutex build_mutex_;
  bool weights_fit_fp16_ ABSL_GUARDED_BY(build_mutex_) = true;
  absl::flat_hash_map<std::string, absl::Status> refusals_ ABSL_GUARDED_BY(build_mutex_);

  mutable Mutex mutex_;
  // The most recently used first.
  mutable std::vector<std::shared_ptr<const Variant>> variants_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_VARIANTS_H_
