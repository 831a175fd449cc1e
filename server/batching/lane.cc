#include "server/batching/lane.h"

#include <algorithm>
#include <chrono>
#include <string_view>
#include <thread>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "server/base/text.h"

namespace inferd::server {
namespace {

constexpr auto kMemoryPatience = std::chrono::seconds(20);
constexpr auto kMemoryPollInterval = std::chrono::milliseconds(5);

// What one message of either protocol can carry.
constexpr size_t kMaxJoinedOutputBytes = (size_t{2} << 30) - (size_t{1} << 20);

// Sending this many replies, or bytes of them, takes longer than waking a helper.
constexpr size_t kRepliesPerThread = 8;
constexpr size_t kReplyBytesPerThread = size_t{1} << 20;

bool HaveRows(std::span<const Tensor> outputs, int64_t rows) {
  return std::ranges::all_of(outputs, [&](const Tensor& output) {
    return !output.dims.empty() && output.dims[0] == rows;
  });
}

std::vector<Dims> WithRows(std::vector<Dims> dims, int64_t rows) {
  for (Dims& input : dims) input[0] = rows;
  return dims;
}

absl::Status TooLarge(std::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat("the inputs are too large for the device: ", why));
}

// The outputs of a request that runs in pieces.
class JoinedOutputs {
 public:
  explicit JoinedOutputs(int64_t rows) : rows_(rows) {}

  absl::Status Append(std::span<const Tensor> piece, int64_t rows) {
    if (!HaveRows(piece, rows)) return absl::InternalError("an output lost its batch axis");
    if (outputs_.empty()) {
      ABSL_RETURN_IF_ERROR(Reserve(piece, rows));
    }
    for (size_t i = 0; i < piece.size(); ++i) {
      if (!std::ranges::equal(std::span(piece[i].dims).subspan(1),
                              std::span(outputs_[i].dims).subspan(1))) {
        return absl::InternalError("an output's shape differs between rows");
      }
      bytes_[i].insert(bytes_[i].end(), piece[i].bytes.begin(), piece[i].bytes.end());
    }
    return absl::OkStatus();
  }

  std::vector<Tensor> Take() && {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      outputs_[i] = Tensor::FromBytes(outputs_[i].dtype, outputs_[i].dims, std::move(bytes_[i]));
    }
    return std::move(outputs_);
  }

 private:
  absl::Status Reserve(std::span<const Tensor> piece, int64_t rows) {
    size_t row_bytes = 0;
    for (const Tensor& output : piece) row_bytes += output.bytes.size() / rows;
    if (row_bytes > kMaxJoinedOutputBytes / rows_) {
      return absl::InvalidArgumentError(
          absl::StrCat("the outputs for ", rows_, " rows would exceed 2 GiB; send fewer rows"));
    }
    for (const Tensor& output : piece) {
      outputs_.push_back({.dtype = output.dtype, .dims = output.dims});
      outputs_.back().dims[0] = rows_;
      bytes_.emplace_back().reserve(output.bytes.size() / rows * rows_);
    }
    return absl::OkStatus();
  }

  const int64_t rows_;
  std::vector<Tensor> outputs_;
  std::vector<std::vector<std::byte>> bytes_;
};

}  // namespace

Lane::Lane(Context context, std::unique_ptr<Session> session)
    : context_(std::move(context)),
      policy_(*context_.policy),
      session_(std::move(session)),
      device_bytes_(session_ ? session_->device_bytes() : 0) {}

void Lane::DropSession() {
  if (!fault_.ok()) return;  // Destroying it could block for as long as the device hangs.
  session_.reset();
  device_bytes_ = 0;
}

void Lane::Run(std::span<Job> jobs, absl::FunctionRef<void()> device_done) {
  if (jobs.size() == 1) {
    Timing timing{.queue = Clock::now() - jobs[0].arrival};
    Outputs outputs = RunAlone(jobs[0], timing);
    device_done();
    if (outputs.ok()) context_.statistics->RecordBatch(jobs[0].rows, timing);
    jobs[0].Finish(std::move(outputs), timing);
  } else if (!RunMerged(jobs, device_done)) {
    Run(jobs.first(jobs.size() / 2), [] {});
    Run(jobs.subspan(jobs.size() / 2), device_done);
  }
}

bool Lane::RunMerged(std::span<Job> jobs, absl::FunctionRef<void()> device_done) {
  const Clock::time_point start = Clock::now();
  std::vector<Part> parts;
  std::vector<int64_t> first_rows;
  std::vector<int64_t> lengths;
  int64_t rows = 0;
  for (const Job& job : jobs) {
    if (!job.Lapsed(start).ok()) return false;
    parts.emplace_back(job.inputs);
    first_rows.push_back(rows);
    lengths.push_back(policy_.padding ? policy_.padding->Length(job.inputs) : 0);
    rows += job.rows;
  }
  std::vector<Dims> dims = WithRows(jobs[0].InputDims(), rows);
  const auto [shortest, longest] = std::ranges::minmax(lengths);
  const bool padded = shortest != longest;
  if (padded) policy_.padding->SetLength(dims, longest);
  if (!fault_.ok() || !context_.is_prepared(dims) || !Suits(dims)) return false;

  Timing timing;
  const Outputs outputs = Execute(parts, dims, /*patient=*/false, timing);
  if (!outputs.ok() || !HaveRows(*outputs, rows)) return false;
  size_t output_bytes = 0;
  for (size_t i = 0; i < outputs->size(); ++i) {
    if (padded && !policy_.padding->Matches(i, (*outputs)[i], longest)) return false;
    output_bytes += (*outputs)[i].bytes.size();
  }
  const Clock::time_point computed = Clock::now();
  device_done();
  context_.statistics->RecordBatch(rows, timing);

  const size_t helpers = jobs.size() / kRepliesPerThread + output_bytes / kReplyBytesPerThread;
  context_.helpers->ParallelFor(jobs.size(), helpers, [&](size_t j) {
    std::vector<Tensor> own;
    own.reserve(outputs->size());
    for (size_t i = 0; i < outputs->size(); ++i) {
      own.push_back(SliceRows((*outputs)[i], first_rows[j], jobs[j].rows));
      if (padded) own.back() = policy_.padding->Trim(i, own.back(), lengths[j]);
    }
    jobs[j].Finish(std::move(own), {.queue = start - jobs[j].arrival,
                                    .input = timing.input,
                                    .infer = timing.infer,
                                    .output = Clock::now() - computed});
  });
  return true;
}

Lane::Outputs Lane::RunAlone(const Job& job, Timing& timing) {
  ABSL_RETURN_IF_ERROR(job.Lapsed(Clock::now()));
  ABSL_RETURN_IF_ERROR(fault_);
  const std::vector<Dims> dims = job.InputDims();
  const absl::StatusOr<Model::Fit> fit = Prepare(dims);
  bool divisible = job.has_rows && job.rows > 1 && policy_.merging != BatchPolicy::kNever;
  if (!fit.ok()) {
    if (!absl::IsResourceExhausted(fit.status())) return fit.status();
    return divisible ? RunInPieces(job, timing) : TooLarge(fit.status().message());
  }
  divisible = divisible && policy_.Allows(fit->batching);
  if (divisible && fit->device_bytes > policy_.max_batch_bytes) return RunInPieces(job, timing);
  if (fit->device_bytes > policy_.max_request_bytes) {
    return TooLarge(absl::StrCat("they need ", BytesText(fit->device_bytes),
                                 ", and the memory budget leaves ",
                                 BytesText(policy_.max_request_bytes)));
  }
  const Part part = job.inputs;
  Outputs outputs = Execute({&part, 1}, dims, /*patient=*/!divisible, timing);
  if (divisible && absl::IsResourceExhausted(outputs.status())) return RunInPieces(job, timing);
  return outputs;
}

Lane::Outputs Lane::RunInPieces(const Job& job, Timing& timing) {
  JoinedOutputs joined(job.rows);
  int64_t piece_rows = (job.rows + 1) / 2;
  for (int64_t done = 0; done < job.rows;) {
    if (job.cancelled != nullptr && *job.cancelled) return job.Lapsed(Clock::now());
    const int64_t rows = std::min(piece_rows, job.rows - done);
    const std::vector<Dims> dims = WithRows(job.InputDims(), rows);
    if (rows > 1 && !Suits(dims)) {
      piece_rows = (rows + 1) / 2;
      continue;
    }
    if (rows == 1) {
      const absl::StatusOr<Model::Fit> fit = Prepare(dims);
      if (absl::IsResourceExhausted(fit.status())) return TooLarge(fit.status().message());
      ABSL_RETURN_IF_ERROR(fit.status());
      // A verdict at one row may be void. Then that of the example sizes must speak for it.
      const bool independent =
          policy_.Allows(fit->batching) || (fit->batching == BatchVerdict::kNoBatchAxis &&
                                            policy_.Allows(context_.model->batching().kind));
      if (!independent || fit->device_bytes > policy_.max_request_bytes) {
        return TooLarge("they need more than the memory budget leaves");
      }
    }
    std::vector<Tensor> inputs;
    inputs.reserve(job.inputs.size());
    for (const Tensor& input : job.inputs) inputs.push_back(SliceRows(input, done, rows));
    const Part part = inputs;
    const Outputs outputs = Execute({&part, 1}, dims, /*patient=*/rows == 1, timing);
    if (rows > 1 && absl::IsResourceExhausted(outputs.status())) {
      piece_rows = (rows + 1) / 2;
      continue;
    }
    ABSL_RETURN_IF_ERROR(outputs.status());
    ABSL_RETURN_IF_ERROR(joined.Append(*outputs, rows));
    done += rows;
  }
  return std::move(joined).Take();
}

absl::StatusOr<Model::Fit> Lane::Prepare(const std::vector<Dims>& dims) {
  absl::StatusOr<Model::Fit> fit = context_.model->Prepare(dims);
  // Most likely the sizes could never fit. But a new variant needs a little memory of its own.
  if (absl::IsResourceExhausted(fit.status()) && !context_.model->IsPrepared(dims) &&
      context_.reclaim() == Room::kFreed) {
    return context_.model->Prepare(dims);
  }
  return fit;
}

bool Lane::Suits(const std::vector<Dims>& dims) {
  const absl::StatusOr<Model::Fit> fit = context_.model->Prepare(dims);
  return fit.ok() && policy_.Allows(fit->batching) && fit->device_bytes <= policy_.max_batch_bytes;
}

Lane::Outputs Lane::Execute(std::span<const Part> parts, const std::vector<Dims>& dims,
                            bool patient, Timing& timing) {
  const Clock::time_point give_up = Clock::now() + kMemoryPatience;
  while (true) {
    Outputs outputs = Attempt(parts, dims, timing);
    if (IsDeviceFault(outputs.status())) {
      fault_ = absl::UnavailableError(
          absl::StrCat("the device failed and is being reset: ", outputs.status().message()));
      context_.on_fault(fault_);
      return fault_;
    }
    device_bytes_ = session_ ? session_->device_bytes() : 0;
    if (!absl::IsResourceExhausted(outputs.status())) return outputs;

    // What the session holds may be what another waiting lane needs, or stand in its own way.
    DropSession();
    const Room room = context_.reclaim();
    if (Clock::now() >= give_up) return outputs;
    if (room == Room::kFreed) continue;
    if (!patient) return outputs;
    patient = room == Room::kInUse;  // If nobody else holds any, one more try settles it.
    std::this_thread::sleep_for(kMemoryPollInterval);
  }
}

Lane::Outputs Lane::Attempt(std::span<const Part> parts, const std::vector<Dims>& dims,
                            Timing& timing) {
  const Clock::time_point start = Clock::now();
  if (session_ == nullptr) {
    ABSL_ASSIGN_OR_RETURN(session_, context_.model->NewSession());
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::span<std::byte>> staging, session_->Stage(dims));
  ABSL_RETURN_IF_ERROR(FillStaging(parts, dims, staging, *context_.helpers));
  const Clock::time_point staged = Clock::now();
  Outputs outputs = session_->Run(absl::Now() + absl::FromChrono(policy_.device_timeout));
  timing.input += staged - start;
  timing.infer += Clock::now() - staged;
  return outputs;
}

}  // namespace inferd::server
