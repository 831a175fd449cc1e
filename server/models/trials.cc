#include "server/models/trials.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "engine/graph/trial_data.h"
#include "server/base/text.h"
#include "server/base/thread_pool.h"
#include "server/batching/lane.h"
#include "server/batching/staging.h"

namespace inferd::server {

Tensor ZeroTensor(DType dtype, Dims dims) {
  std::vector<std::byte> bytes(ElementCount(dims) * SizeOf(dtype));
  return Tensor::FromBytes(dtype, std::move(dims), std::move(bytes));
}

bool MayHaveBatchAxis(const Signature& signature) {
  const auto varies = [](const TensorSpec& spec) {
    return !spec.dims.empty() && spec.dims[0] == -1;
  };
  const auto has_axis = [](const TensorSpec& spec) { return !spec.dims.empty(); };
  return !signature.inputs.empty() && std::ranges::all_of(signature.inputs, varies) &&
         std::ranges::all_of(signature.outputs, has_axis);
}

std::vector<Dims> ExampleWithRows(const Model& model, int64_t rows) {
  std::vector<Dims> dims = model.example_dims();
  if (MayHaveBatchAxis(model.signature()) && model.batching().kind != BatchVerdict::kNoBatchAxis) {
    for (Dims& input : dims) input[0] = rows;
  }
  return dims;
}

absl::StatusOr<std::vector<Tensor>> Trials::Run(std::span<const Tensor> inputs) {
  std::vector<Dims> dims;
  for (const Tensor& input : inputs) dims.push_back(input.dims);
  const std::vector<Tensor> part(inputs.begin(), inputs.end());
  return RunTogether({&part, 1}, dims);
}

absl::StatusOr<std::vector<Tensor>> Trials::RunTogether(std::span<const std::vector<Tensor>> parts,
                                                        const std::vector<Dims>& dims) {
  ThreadPool no_helpers(0);
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::span<std::byte>> staging, session_.Stage(dims));
  ABSL_RETURN_IF_ERROR(
      FillStaging(std::vector<Part>(parts.begin(), parts.end()), dims, staging, no_helpers));
  ABSL_ASSIGN_OR_RETURN(std::vector<Tensor> outputs,
                        session_.Run(absl::Now() + absl::FromChrono(timeout_)));
  for (Tensor& output : outputs) {
    output =
        Tensor::FromBytes(output.dtype, output.dims, {output.bytes.begin(), output.bytes.end()});
  }
  return outputs;
}

absl::Status Trials::Warm() {
  const std::vector<TensorSpec>& specs = model_.signature().inputs;
  const std::vector<Dims> dims = ExampleWithRows(model_, 1);
  if (dims.size() != specs.size()) return absl::OkStatus();
  absl::Status status = session_.Stage(dims).status();  // Before the host holds anything so large.
  if (status.ok()) {
    std::vector<Tensor> inputs;
    for (size_t i = 0; i < specs.size(); ++i) inputs.push_back(ZeroTensor(specs[i].dtype, dims[i]));
    status = Run(inputs).status();
  }
  return absl::IsInvalidArgument(status) ? absl::OkStatus() : status;
}

std::vector<Tensor> Trials::RandomInputs(const std::vector<Dims>& dims, uint64_t seed) const {
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < dims.size(); ++i) {
    inputs.push_back(RandomTensor(model_.signature().inputs[i].dtype, dims[i], seed << 32 | i));
  }
  return inputs;
}

absl::Status Trials::Compare(size_t output, const Tensor& together, const Tensor& alone) const {
  const std::string name = Quoted(model_.signature().outputs[output].name);
  if (together.dims != alone.dims) {
    return absl::FailedPreconditionError(absl::StrCat("output ", name, " comes out as ",
                                                      ShapeText(together.dims), " and not ",
                                                      ShapeText(alone.dims)));
  }
  const double difference = RelativeDifference(together, alone);
  if (difference <= (IsFloat(alone.dtype) ? tolerance_ : 0)) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("output ", name, " changes, by a relative error of ", difference));
}

absl::Status Trials::CheckMerging() {
  constexpr int kRows = 3;
  const std::vector<Dims> dims = ExampleWithRows(model_, 1);
  if (dims.empty()) return absl::FailedPreconditionError("no input sizes are known to try");
  std::vector<std::vector<Tensor>> rows;
  for (int row = 0; row < kRows; ++row) rows.push_back(RandomInputs(dims, row));
  ABSL_ASSIGN_OR_RETURN(const std::vector<Tensor> together,
                        RunTogether(rows, ExampleWithRows(model_, kRows)));
  for (int row = 0; row < kRows; ++row) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<Tensor> alone, Run(rows[row]));
    for (size_t i = 0; i < alone.size(); ++i) {
      const bool has_rows = !together[i].dims.empty() && together[i].dims[0] == kRows;
      if (!has_rows) return absl::FailedPreconditionError("an output has no batch axis");
      ABSL_RETURN_IF_ERROR(Compare(i, SliceRows(together[i], row, 1), alone[i]));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Padding> Trials::CheckPadding() {
  constexpr std::array<int64_t, 3> kLengths = {6, 13, 23};
  const Signature& signature = model_.signature();
  Padding padding{.output_axes = std::vector<std::vector<size_t>>(signature.outputs.size())};
  for (size_t i = 0; i < signature.inputs.size(); ++i) {
    const Dims& dims = signature.inputs[i].dims;
    if (dims.size() > 1 && dims[1] == -1) padding.inputs.push_back(i);
  }
  std::vector<Dims> dims = ExampleWithRows(model_, 1);
  if (padding.inputs.empty()) return absl::FailedPreconditionError("no input varies along axis 1");
  if (dims.empty()) return absl::FailedPreconditionError("no input sizes are known to try");

  std::vector<std::vector<Tensor>> rows;
  std::vector<std::vector<Tensor>> alone;
  for (const int64_t length : kLengths) {
    padding.SetLength(dims, length);
    rows.push_back(RandomInputs(dims, length));
    ABSL_ASSIGN_OR_RETURN(alone.emplace_back(), Run(rows.back()));
  }
  for (Dims& input : dims) input[0] = kLengths.size();
  ABSL_ASSIGN_OR_RETURN(const std::vector<Tensor> together, RunTogether(rows, dims));

  for (size_t i = 0; i < together.size(); ++i) {
    const Dims& padded = together[i].dims;
    if (padded.empty() || padded[0] != std::ssize(kLengths)) {
      return absl::FailedPreconditionError("an output has no batch axis");
    }
    for (size_t axis = 1; axis < std::min(padded.size(), alone[0][i].dims.size()); ++axis) {
      if (padded[axis] == kLengths.back() && alone[0][i].dims[axis] == kLengths[0]) {
        padding.output_axes[i].push_back(axis);
      }
    }
    for (int row = 0; row < std::ssize(kLengths); ++row) {
      const Tensor trimmed = padding.Trim(i, SliceRows(together[i], row, 1), kLengths[row]);
      ABSL_RETURN_IF_ERROR(Compare(i, trimmed, alone[row][i]));
    }
  }
  return padding;
}

}  // namespace inferd::server
