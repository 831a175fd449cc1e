#include "engine/runtime/compiled_model.h"

#include <algorithm>
#include <string>
#include <system_error>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "engine/onnx/onnx_model.h"
#include "engine/runtime/context.h"
#include "engine/runtime/split_check.h"
#include "engine/runtime/underflow.h"

namespace inferd {
namespace {

// Names a model well enough for a list of the shapes it has served: a wrong list costs only time.
std::string IdentityOf(const std::filesystem::path& file) {
  std::error_code ignored;
  return absl::StrCat(std::filesystem::absolute(file, ignored).lexically_normal().string(), "\n",
                      std::filesystem::file_size(file, ignored));
}

// Tells retrained weights from the old, though they have the same size.
std::string VersionOf(const std::filesystem::path& file) {
  std::error_code ignored;
  const auto written = std::filesystem::last_write_time(file, ignored);
  return absl::StrCat(IdentityOf(file), "\n", written.time_since_epoch().count());
}

// Some models overflow fp16 on every input. Those mostly skip the attempt, but keep trying it now
// and then, so that a spell of odd inputs does not slow a model for good.
bool SkipsFp16(const Variant& variant) {
  constexpr uint32_t kLongStreak = 4;
  constexpr uint32_t kRetryPeriod = 32;
  return variant.overflow_streak >= kLongStreak && ++variant.overflow_streak % kRetryPeriod != 0;
}

// CPU drivers put off most of their compiling until a kernel's first launch, which can then take
// minutes with nothing hung.
absl::Duration PatienceFor(const Variant& variant, absl::Duration asked) {
  const bool may_compile = variant.program->options.target.device.is_cpu && !variant.has_run;
  return may_compile ? asked + absl::Minutes(20) : asked;
}

}  // namespace

CompiledSession::CompiledSession(Variants* variants, std::unique_ptr<Executor> executor)
    : variants_(variants), executor_(std::move(executor)) {}

absl::StatusOr<std::vector<std::span<std::byte>>> CompiledSession::Stage(
    std::span<const Dims> dims) {
  staged_ = nullptr;
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<const Variant> variant, variants_->Get({dims}));
  ABSL_ASSIGN_OR_RETURN(auto places, executor_->Stage(variant->program, dims));
  dims_.assign(dims.begin(), dims.end());
  staged_ = std::move(variant);
  return places;
}

absl::StatusOr<std::vector<Tensor>> CompiledSession::Run(absl::Time deadline) {
  if (staged_ == nullptr) return absl::FailedPreconditionError("no inputs are staged");
  const absl::Duration patience = deadline - absl::Now();
  std::shared_ptr<const Variant> variant = staged_;
  std::vector<int64_t> reads;
  bool without_fp16 =
      SkipsFp16(*variant) ||
      (variant->program->options.fp16 && std::ranges::any_of(executor_->inputs(), UnderflowsFp16));

  // Each attempt normally gets further than the last. It may not where two programs round a value
  // that decides a size differently.
  constexpr int kMostSetbacks = 4;
  for (int attempt = 0, setbacks = 0; setbacks <= kMostSetbacks; ++attempt) {
    if (attempt > 0 || without_fp16) {
      ABSL_ASSIGN_OR_RETURN(variant,
                            variants_->Get({dims_, reads, without_fp16, executor_->inputs()}));
    }
    ABSL_ASSIGN_OR_RETURN(RunResult result,
                          executor_->Run(variant->program, {PatienceFor(*variant, patience)}));
    if (!variant->has_run && result.kind != RunResult::kBrokeGuard) variant->has_run = true;
    switch (result.kind) {
      case RunResult::kDone:
        if (variant->overflow_streak != 0) variant->overflow_streak = 0;
        finisher_ = variant->program;
        return std::move(result.outputs);
      case RunResult::kOverflowed:
        ++variant->overflow_streak;
        without_fp16 = true;
        break;
      case RunResult::kBrokeGuard:
        if (result.reads.size() <= reads.size()) ++setbacks;
        reads = std::move(result.reads);
        break;
    }
  }
  return absl::InternalError("the sizes that depend on this input's data do not settle");
}

absl::StatusOr<std::vector<Tensor>> RunOnce(Session& session, std::span<const Tensor> inputs,
                                            absl::Time deadline) {
  std::vector<Dims> dims;
  for (const Tensor& input : inputs) dims.push_back(input.dims);
  ABSL_ASSIGN_OR_RETURN(const auto places, session.Stage(dims));
  for (size_t i = 0; i < inputs.size(); ++i) std::ranges::copy(inputs[i].bytes, places[i].begin());
  ABSL_ASSIGN_OR_RETURN(std::vector<Tensor> outputs, session.Run(deadline));
  for (Tensor& output : outputs) {
    output =
        Tensor::FromBytes(output.dtype, output.dims, {output.bytes.begin(), output.bytes.end()});
  }
  return outputs;
}

absl::StatusOr<std::unique_ptr<Model>> Model::Load(const std::filesystem::path& file,
                                                   Accelerator* accelerator,
                                                   const ModelOptions& options) {
  return CompiledModel::Load(file, accelerator, options);
}

absl::StatusOr<std::unique_ptr<CompiledModel>> CompiledModel::Load(
    const std::filesystem::path& file, Accelerator* accelerator, const ModelOptions& options) {
  SplitCheck check(accelerator, VersionOf(file));
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<OnnxModel> onnx, OnnxModel::Load(file));
  const auto load = [&](Variants::Mode mode) -> absl::StatusOr<std::unique_ptr<CompiledModel>> {
    auto variants = std::make_unique<Variants>(onnx, IdentityOf(file), accelerator, options, mode);
    ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const Variant> example, variants->Load());
    return absl::WrapUnique(new CompiledModel(accelerator, std::move(variants), example.get()));
  };
  ABSL_RETURN_IF_ERROR(check.Begin(onnx, options.precision));
  if (!check.failed()) {
    ABSL_ASSIGN_OR_RETURN(std::unique_ptr<CompiledModel> model, load(Variants::kFastest));
    ABSL_RETURN_IF_ERROR(check.Finish(*model->variants_));
    if (!check.failed()) return model;
  }
  accelerator->context().warn(absl::StrCat(
      file.string(), " magnifies rounding, so its fp32 products do not use the matrix unit"));
  return load(Variants::kUnsplit);
}

CompiledModel::CompiledModel(Accelerator* accelerator, std::unique_ptr<Variants> variants,
                             const Variant* example)
    : accelerator_(accelerator),
      variants_(std::move(variants)),
      batching_{BatchVerdict::kUnproven, "no input sizes that it takes are known yet"} {
  if (example == nullptr) return;
  example_dims_ = example->example.input_dims;
  batching_ = example->batching;
}

absl::StatusOr<Model::Fit> CompiledModel::Prepare(std::span<const Dims> dims) {
  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const Variant> variant, variants_->Get({dims}));
  ABSL_ASSIGN_OR_RETURN(const int64_t bytes, variant->BytesFor(dims));
  if (variant->program->reads.empty()) {  // Otherwise it is only an estimate.
    ABSL_RETURN_IF_ERROR(accelerator_->context().allocator.CheckPossible(bytes));
  }
  return Fit{bytes, variant->batching.kind};
}

bool CompiledModel::IsPrepared(std::span<const Dims> dims) const {
  return variants_->Find({dims}) != nullptr;
}

absl::StatusOr<std::unique_ptr<CompiledSession>> CompiledModel::NewCompiledSession() {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Executor> executor,
                        Executor::Create(&accelerator_->context()));
  return std::make_unique<CompiledSession>(variants_.get(), std::move(executor));
}

}  // namespace inferd
