#include "engine/runtime/split_check.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "engine/graph/trial_data.h"
#include "engine/runtime/compiled_model.h"
#include "engine/runtime/context.h"
#include "engine/runtime/executor.h"
#include "engine/runtime/program.h"
#include "engine/runtime/symbols.h"

namespace inferd {
namespace {

constexpr std::string_view kKind = "split";
constexpr std::string_view kFailed = "failed";

// Half of what fp32 promises, since real inputs may fare worse than generated ones.
constexpr double kTolerance = 5e-5;

bool HasSplitProducts(const Graph& graph, const ProgramOptions& options) {
  const absl::StatusOr<std::unique_ptr<Program>> program = PlanProgram(graph, options);
  bool found = false;
  if (!program.ok()) return found;
  ForEachProgram(**program, [&](const Program& each) {
    found |= std::ranges::contains(each.schedule.steps, DType::kBF16, &Step::operand_type);
  });
  return found;
}

// Integers that come one to a row are mostly lengths, and at 0 or 1 leave the model little to do.
std::vector<Tensor> MakeInputs(const Graph& graph, bool with_lengths) {
  constexpr double kLength = 16;
  std::vector<Tensor> inputs;
  for (const Dims& dims : InputDims(graph, graph.examples)) {
    const DType dtype = graph.inputs[inputs.size()]->dtype;
    const bool is_length = with_lengths && dims.size() <= 1 && IsSignedInteger(dtype);
    inputs.push_back(
        is_length ? Tensor::FromDoubles(dtype, dims, std::vector(ElementCount(dims), kLength))
                  : RandomTensor(dtype, dims, inputs.size()));
  }
  return inputs;
}

absl::StatusOr<std::vector<Tensor>> Run(Accelerator& accelerator, Variants& variants,
                                        std::span<const Tensor> inputs) {
  ABSL_ASSIGN_OR_RETURN(auto executor, Executor::Create(&accelerator.context()));
  CompiledSession session(&variants, std::move(executor));
  return RunOnce(session, inputs, absl::Now() + RunMode().patience);
}

}  // namespace

absl::Status SplitCheck::Begin(const std::shared_ptr<OnnxModel>& model, Precision precision) {
  const ProgramOptions options =
      OptionsFor({accelerator_->info(), accelerator_->unit()}, precision);
  if (!options.split_fp32_products || precision != Precision::kModel) return absl::OkStatus();
  if (const std::optional<std::string> verdict = accelerator_->context().disk.Get(kKind, key_)) {
    failed_ = *verdict == kFailed;
    return absl::OkStatus();
  }
  const absl::StatusOr<Graph> graph = model->LowerWithGuessedSizes();
  if (graph.ok() && HasSplitProducts(*graph, options)) {
    Variants whole(model, key_, accelerator_, {}, Variants::kReference);
    for (const bool with_lengths : {true, false}) {
      std::vector<Tensor> inputs = MakeInputs(*graph, with_lengths);
      absl::StatusOr<std::vector<Tensor>> outputs = Run(*accelerator_, whole, inputs);
      if (IsDeviceFailure(outputs.status())) return outputs.status();
      // With more memory the next load may judge it.
      if (absl::IsResourceExhausted(outputs.status())) return absl::OkStatus();
      if (!outputs.ok()) continue;
      reference_ = {std::move(inputs), *std::move(outputs)};
      return absl::OkStatus();
    }
  }
  Conclude(false);
  return absl::OkStatus();
}

absl::Status SplitCheck::Finish(Variants& split) {
  if (!reference_) return absl::OkStatus();
  const absl::StatusOr<std::vector<Tensor>> outputs = Run(*accelerator_, split, reference_->inputs);
  if (IsDeviceFailure(outputs.status())) return outputs.status();
  if (absl::IsResourceExhausted(outputs.status())) return absl::OkStatus();
  bool agree = outputs.ok();
  for (size_t i = 0; agree && i < outputs->size(); ++i) {
    const Tensor& output = (*outputs)[i];
    const Tensor& expected = reference_->outputs[i];
    // Any rounding at all can change an index, a count or the last place of a narrow float.
    if (!IsFloat(output.dtype) || SizeOf(output.dtype) < 4 || output.dims != expected.dims)
      continue;
    agree = RelativeDifference(output, expected) <= kTolerance;
  }
  Conclude(!agree);
  return absl::OkStatus();
}

void SplitCheck::Conclude(bool failed) {
  failed_ = failed;
  reference_.reset();
  accelerator_->context().Remember(kKind, key_, failed ? kFailed : "passed");
}

}  // namespace inferd
