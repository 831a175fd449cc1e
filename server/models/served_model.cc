#include "server/models/served_model.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/base/text.h"
#include "server/models/scheduling.h"
#include "server/models/trials.h"

namespace inferd::server {
namespace {

constexpr absl::Duration kGpuTuneTime = absl::Seconds(4);

// Whether the status is a verdict on the model, as against trouble with the device.
bool IsVerdict(const absl::Status& status) {
  return !IsDeviceFault(status) && !absl::IsResourceExhausted(status);
}

class Loader {
 public:
  explicit Loader(const LoadRequest& request) : request_(request) {}

  absl::StatusOr<std::unique_ptr<ServedModel>> Load() {
    const Clock::time_point start = Clock::now();
    ABSL_ASSIGN_OR_RETURN(file_,
                          request_.folder.ModelFile(request_.version, request_.config.filename));
    ABSL_RETURN_IF_ERROR(LoadReplicas());
    ABSL_ASSIGN_OR_RETURN(interface_, BuildInterface(request_.config, model().signature(),
                                                     DefaultBatchSize(), IsProven()));
    ABSL_RETURN_IF_ERROR(ReadLabels(request_.folder, file_, interface_));
    ABSL_RETURN_IF_ERROR(ApplyScheduling(request_.config, interface_, policy_));
    ABSL_RETURN_IF_ERROR(Warm());
    ABSL_ASSIGN_OR_RETURN(std::string batching, ChooseMerging());
    if (request_.config.pad_to_longest) {
      ABSL_RETURN_IF_ERROR(EnablePadding(batching));
    }

    Batcher::Context context = request_.context;
    context.statistics = request_.statistics.get();
    return std::make_unique<ServedModel>(ServedModel{
        .name = request_.folder.name,
        .version = request_.version,
        .interface = std::move(interface_),
        .batching = std::move(batching),
        .load_time = Clock::now() - start,
        .statistics = request_.statistics,
        .batcher = std::make_unique<Batcher>(std::move(replicas_), policy_, std::move(context))});
  }

  int device() const { return device_; }  // The one last worked on.

 private:
  Model& model() { return *replicas_[0].model; }

  absl::Status LoadReplicas() {
    ABSL_ASSIGN_OR_RETURN(const std::vector<int> devices,
                          ChooseDevices(request_.config, request_.hosts.size()));
    const ModelDefaults& defaults = request_.defaults;
    policy_.lanes = defaults.lanes;
    policy_.max_queue_size = defaults.max_queue_size;
    for (const int device : devices) {
      device_ = device;
      Host& host = *request_.hosts[device];
      const HostStatus status = host.status();
      ModelOptions options = defaults.EngineOptions(request_.config, status.is_cpu);
      // Timing kernels beside live requests would slow those, and keep wrong choices for good.
      if (!defaults.tune_time && host.load().IsServing()) options.tune_time = absl::ZeroDuration();
      Replica replica{.device = device, .device_load = &host.load()};
      ABSL_ASSIGN_OR_RETURN(replica.model, host.Load(file_, options));
      ABSL_ASSIGN_OR_RETURN(replica.session, replica.model->NewSession());

      const int64_t room = status.budget_bytes - replica.model->weight_bytes();
      policy_.max_request_bytes = std::min(policy_.max_request_bytes, room);
      policy_.device_timeout =
          defaults.device_timeout.value_or(std::chrono::minutes(status.is_cpu ? 30 : 1));
      rounds_ = options.precision != Precision::kModel;
      replicas_.push_back(std::move(replica));
    }
    // Every lane can run a full batch, with as much again left for other models.
    policy_.max_batch_bytes = policy_.max_request_bytes / (2 * policy_.lanes);
    return absl::OkStatus();
  }

  // With no sizes to try at load, each batch gets its own verdict.
  bool IsProven() {
    return model().batching().kind == BatchVerdict::kIndependent || model().example_dims().empty();
  }

  // Triton's clients take a variable first axis for the batch, whether or not requests merge.
  int64_t DefaultBatchSize() {
    const bool untried = model().example_dims().empty();
    if (!MayHaveBatchAxis(model().signature())) return 0;
    if (model().batching().kind == BatchVerdict::kNoBatchAxis && !untried) return 0;
    const auto varies = [](const TensorSpec& spec) { return spec.dims[0] == -1; };
    if (!IsProven() && !std::ranges::all_of(model().signature().outputs, varies)) return 0;
    const int64_t most = request_.defaults.max_batch_size;
    if (untried || most == 0) return most;
    const std::vector<Dims> dims = model().example_dims();
    const absl::StatusOr<Model::Fit> fit = model().Prepare(dims);
    if (!fit.ok()) return most;
    const int64_t row_bytes =
        std::max<int64_t>(fit->device_bytes / std::max<int64_t>(dims[0][0], 1), 1);
    const auto fitting =
        static_cast<uint64_t>(std::max<int64_t>(policy_.max_batch_bytes / row_bytes, 1));
    return std::min(most, static_cast<int64_t>(std::bit_floor(fitting)));
  }

  Trials TrialsOn(Replica& replica) {
    device_ = replica.device;
    const auto is_half = [](const TensorSpec& spec) {
      return spec.dtype == DType::kF16 || spec.dtype == DType::kBF16;
    };
    const bool coarse = rounds_ || std::ranges::any_of(model().signature().outputs, is_half);
    return {replica.model.get(), replica.session.get(), policy_.device_timeout,
            coarse ? 1e-2 : 1e-4};
  }

  absl::Status Warm() {
    ABSL_ASSIGN_OR_RETURN(const std::vector<WarmupSample> samples,
                          ReadWarmup(interface_, request_.folder, file_));
    for (Replica& replica : replicas_) {
      Trials trials = TrialsOn(replica);
      ABSL_RETURN_IF_ERROR(trials.Warm());
      for (const WarmupSample& sample : samples) {
        for (int run = 0; run < sample.count; ++run) {
          ABSL_RETURN_IF_ERROR(trials.Run(sample.inputs).status()).SetPrepend()
              << "model_warmup " << Quoted(sample.name) << ": ";
        }
      }
    }
    return absl::OkStatus();
  }

  // Returns the choice in words.
  absl::StatusOr<std::string> ChooseMerging() {
    const BatchVerdict& verdict = model().batching();
    const bool proven = IsProven();
    const bool trusted =
        verdict.kind == BatchVerdict::kUnproven && AsksForBatching(request_.config);
    if (!proven && !trusted) return "off: " + verdict.reason;
    if (!MayHaveBatchAxis(model().signature())) return "off: the model has no batch axis";
    if (interface_.max_batch_size == 0) return "off: max_batch_size is 0";
    const std::string limit = absl::StrCat("up to ", interface_.max_batch_size);
    if (proven) {
      policy_.merging = BatchPolicy::kIfProven;
      return limit;
    }
    if (const absl::Status status = TrialsOn(replicas_[0]).CheckMerging(); !status.ok()) {
      if (!IsVerdict(status)) return status;
      return absl::StrCat("off: in a trial of merged rows, ", status.message());
    }
    policy_.merging = BatchPolicy::kUnlessDisproven;
    return absl::StrCat(limit, ", by trial and not by proof: ", verdict.reason);
  }

  absl::Status EnablePadding(std::string& batching) {
    absl::StatusOr<Padding> padding = absl::FailedPreconditionError("batching is " + batching);
    if (policy_.merging != BatchPolicy::kNever) padding = TrialsOn(replicas_[0]).CheckPadding();
    if (!padding.ok()) {
      if (!IsVerdict(padding.status())) return padding.status();
      return absl::InvalidArgumentError(
          absl::StrCat("config: ", kPaddingParameter,
                       " does not suit this model: ", padding.status().message()));
    }
    policy_.padding = *std::move(padding);
    batching += ", padded to the longest";
    return absl::OkStatus();
  }

  const LoadRequest& request_;
  std::filesystem::path file_;
  std::vector<Replica> replicas_;
  Interface interface_;
  BatchPolicy policy_;
  bool rounds_ = false;  // Whether it computes in less than its own precision.
  int device_ = 0;
};

}  // namespace

ModelOptions ModelDefaults::EngineOptions(const Config& config, bool on_cpu) const {
  return {.precision = config.precision.value_or(precision),
          .tune_time = tune_time.value_or(on_cpu ? absl::ZeroDuration() : kGpuTuneTime)};
}

absl::StatusOr<std::vector<int>> ChooseDevices(const Config& config, size_t device_count) {
  for (const int device : config.devices) {
    if (device < 0 || static_cast<size_t>(device) >= device_count) {
      return absl::InvalidArgumentError(absl::StrCat("config: instance_group names gpu ", device,
                                                     ", but --device lists only ", device_count,
                                                     ", and they count from 0"));
    }
  }
  if (!config.devices.empty()) return std::vector(config.devices.begin(), config.devices.end());
  std::vector<int> all(device_count);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

absl::StatusOr<std::unique_ptr<ServedModel>> LoadModel(const LoadRequest& request) {
  Loader loader(request);
  absl::StatusOr<std::unique_ptr<ServedModel>> model = loader.Load();
  if (IsDeviceFault(model.status())) request.context.on_fault(loader.device(), model.status());
  return model;
}

}  // namespace inferd::server
