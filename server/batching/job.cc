#include "server/batching/job.h"

#include <utility>

namespace inferd::server {

absl::Status Job::Lapsed(Clock::time_point now) const {
  if (now >= deadline) return absl::DeadlineExceededError("the deadline passed in the queue");
  if (cancelled != nullptr && *cancelled) return absl::CancelledError("the request was cancelled");
  if (now >= timeout) return absl::UnavailableError("Request timeout expired");
  return absl::OkStatus();
}

void Job::Finish(absl::StatusOr<std::vector<Tensor>> outputs, const Timing& timing) {
  inputs.clear();
  std::exchange(done, nullptr)(std::move(outputs), timing);
}

std::vector<Dims> Job::InputDims() const {
  std::vector<Dims> dims;
  dims.reserve(inputs.size());
  for (const Tensor& input : inputs) dims.push_back(input.dims);
  return dims;
}

int64_t Job::InputBytes() const {
  int64_t bytes = 0;
  for (const Tensor& input : inputs) bytes += std::ssize(input.bytes);
  return bytes;
}

}  // namespace inferd::server
