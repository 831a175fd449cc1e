// The one implementation of Model and Session, with what a profiler needs beside.

#ifndef INFERD_ENGINE_RUNTIME_COMPILED_MODEL_H_
#define INFERD_ENGINE_RUNTIME_COMPILED_MODEL_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/runtime/accelerator.h"
#include "engine/runtime/executor.h"
#include "engine/runtime/model.h"
#include "engine/runtime/variants.h"

namespace inferd {

class CompiledSession final : public Session {
 public:
  CompiledSession(Variants* variants, std::unique_ptr<Executor> executor);

  absl::StatusOr<std::vector<std::span<std::byte>>> Stage(std::span<const Dims> dims) override;
  absl::StatusOr<std::vector<Tensor>> Run(absl::Time deadline) override;
  int64_t device_bytes() const override { return executor_->bytes(); }

  Executor& executor() { return *executor_; }

  // The one that finished the last run.
  const std::shared_ptr<const Program>& program() const { return finisher_; }

 private:
  Variants* const variants_;
  const std::unique_ptr<Executor> executor_;
  std::vector<Dims> dims_;
  std::shared_ptr<const Variant> staged_;
  std::shared_ptr<const Program> finisher_;
};

// Stages the inputs and runs. The outputs own their bytes.
absl::StatusOr<std::vector<Tensor>> RunOnce(Session& session, std::span<const Tensor> inputs,
                                            absl::Time deadline);

class CompiledModel final : public Model {
 public:
  static absl::StatusOr<std::unique_ptr<CompiledModel>> Load(const std::filesystem::path& file,
                                                             Accelerator* accelerator,
                                                             const ModelOptions& options);

  const Signature& signature() const override { return variants_->signature(); }
  int64_t weight_bytes() const override { return variants_->weight_bytes(); }
  std::vector<Dims> example_dims() const override { return example_dims_; }
  const BatchVerdict& batching() const override { return batching_; }
  absl::StatusOr<Fit> Prepare(std::span<const Dims> dims) override;
  bool IsPrepared(std::span<const Dims> dims) const override;
  absl::StatusOr<std::unique_ptr<Session>> NewSession() override { return NewCompiledSession(); }

  absl::StatusOr<std::unique_ptr<CompiledSession>> NewCompiledSession();

 private:
  CompiledModel(Accelerator* accelerator, std::unique_ptr<Variants> variants,
                const Variant* example);

  Accelerator* const accelerator_;
  const std::unique_ptr<Variants> variants_;
  std::vector<Dims> example_dims_;
  BatchVerdict batching_;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_COMPILED_MODEL_H_
