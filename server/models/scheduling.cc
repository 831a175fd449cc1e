#include "server/models/scheduling.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/trial_data.h"
#include "proto/model_config.pb.h"
#include "server/base/text.h"
#include "server/base/time.h"
#include "server/models/trials.h"

namespace inferd::server {
namespace {

constexpr int64_t kMaxWarmupBytes = int64_t{1} << 30;  // Of all samples together.
constexpr uint32_t kMaxWarmupRuns = 1000;

QueuePolicy ToQueuePolicy(const inference::ModelQueuePolicy& policy) {
  return {.max_size = policy.max_queue_size(),
          .timeout = Microseconds(policy.default_timeout_microseconds()),
          .demote = policy.timeout_action() == inference::ModelQueuePolicy::DELAY};
}

// The file holds one item, which every row repeats, or all rows.
absl::StatusOr<Tensor> ReadSample(const std::filesystem::path& file, DType dtype, Dims dims,
                                  int64_t rows) {
  const int64_t size = ElementCount(dims) * SizeOf(dtype);
  ABSL_ASSIGN_OR_RETURN(const std::string contents, ReadFile(file, size));
  if (std::ssize(contents) != size && std::ssize(contents) * rows != size) {
    return absl::InvalidArgumentError(absl::StrCat(Quoted(file.string()), " has ", contents.size(),
                                                   " bytes, and one item needs ", size / rows));
  }
  const std::span<const std::byte> item = std::as_bytes(std::span(contents));
  std::vector<std::byte> bytes;
  while (std::ssize(bytes) < size) bytes.insert(bytes.end(), item.begin(), item.end());
  return Tensor::FromBytes(dtype, std::move(dims), std::move(bytes));
}

}  // namespace

bool AsksForBatching(const Config& config) { return config.message->has_dynamic_batching(); }

absl::Status ApplyScheduling(const Config& config, const Interface& interface,
                             BatchPolicy& policy) {
  const inference::ModelDynamicBatching& batching = config.message->dynamic_batching();
  policy.max_rows = std::max<int64_t>(interface.max_batch_size, 1);
  for (const int32_t rows : batching.preferred_batch_size()) {
    if (rows <= 0 || (interface.limits_requests && rows > policy.max_rows)) {
      return absl::InvalidArgumentError(absl::StrCat("config: preferred_batch_size ", rows,
                                                     " is not between 1 and max_batch_size"));
    }
    policy.preferred_rows.push_back(rows);
  }
  policy.max_delay = Microseconds(batching.max_queue_delay_microseconds());

  policy.priority_levels = batching.priority_levels();
  if (policy.priority_levels > 0) {
    policy.default_priority = batching.default_priority_level();
    if (policy.default_priority == 0 || policy.default_priority > policy.priority_levels) {
      return absl::InvalidArgumentError(
          "config: default_priority_level is not between 1 and priority_levels");
    }
  }
  policy.default_queue = ToQueuePolicy(batching.default_queue_policy());
  policy.max_queue_size = std::max(policy.max_queue_size, policy.default_queue.max_size);
  for (const auto& [level, queue] : batching.priority_queue_policy()) {
    if (level == 0 || level > policy.priority_levels) {
      return absl::InvalidArgumentError(absl::StrCat("config: priority_queue_policy ", level,
                                                     " is not between 1 and priority_levels"));
    }
    policy.queues[level] = ToQueuePolicy(queue);
  }
  // The extra lane fills its staging while the others compute.
  if (config.instances > 0) policy.lanes = config.instances + 1;
  return absl::OkStatus();
}

absl::StatusOr<std::vector<WarmupSample>> ReadWarmup(const Interface& interface,
                                                     const ModelFolder& folder,
                                                     const std::filesystem::path& model_file) {
  std::vector<WarmupSample> samples;
  int64_t room = kMaxWarmupBytes;
  for (const inference::ModelWarmup& warmup : interface.config->model_warmup()) {
    WarmupSample sample{.name = std::string(warmup.name()),
                        .inputs = std::vector<Tensor>(interface.inputs.size()),
                        .count = static_cast<int>(std::clamp(warmup.count(), 1U, kMaxWarmupRuns))};
    const int64_t rows = interface.max_batch_size > 0 ? std::max(warmup.batch_size(), 1U) : 1;
    for (const Port& port : interface.inputs) {
      const auto invalid = [&](const auto&... pieces) {
        return absl::InvalidArgumentError(absl::StrCat("config: model_warmup ", Quoted(sample.name),
                                                       ": input ", Quoted(port.name), " ",
                                                       pieces...));
      };
      const auto found = warmup.inputs().find(port.name);
      if (found == warmup.inputs().end()) return invalid("is missing");
      const inference::ModelWarmup::Input& input = found->second;
      Dims dims(input.dims().begin(), input.dims().end());
      if (interface.max_batch_size > 0) dims.insert(dims.begin(), rows);
      if (!Matches(port.dims, dims) || std::ranges::any_of(dims, [](int64_t n) { return n < 0; })) {
        return invalid("has shape ", ShapeText(dims), ", but the model takes ",
                       ShapeText(port.dims));
      }
      if (ElementCount(dims) > room / SizeOf(port.dtype)) {
        return invalid("takes the samples past ", BytesText(kMaxWarmupBytes));
      }
      room -= ElementCount(dims) * SizeOf(port.dtype);

      Tensor& tensor = sample.inputs[port.index];
      if (input.has_input_data_file()) {
        ABSL_ASSIGN_OR_RETURN(
            const std::filesystem::path file,
            folder.Resolve(std::filesystem::path("warmup") / input.input_data_file(), model_file));
        ABSL_ASSIGN_OR_RETURN(tensor, ReadSample(file, port.dtype, port.ToModel(dims), rows));
      } else {
        tensor = input.random_data() ? RandomTensor(port.dtype, port.ToModel(dims), port.index)
                                     : ZeroTensor(port.dtype, port.ToModel(dims));
      }
    }
    samples.push_back(std::move(sample));
  }
  return samples;
}

}  // namespace inferd::server
