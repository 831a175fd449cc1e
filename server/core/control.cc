#include "server/core/control.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <numeric>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/base/text.h"
#include "server/core/version.h"

namespace inferd::server::control {
namespace {

// Calls `start` with a callback, and waits for what that is given.
template <typename Result, typename Start>
Result Await(Start start) {
  std::promise<Result> promise;
  std::future<Result> future = promise.get_future();
  start([promise = std::move(promise)](Result result) mutable {
    promise.set_value(std::move(result));
  });
  return future.get();
}

template <typename Request>
absl::StatusOr<ModelCache::Handle> Acquire(Core& core, const Request& request) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<int64_t> version, ParseVersion(request.version()));
  return Await<absl::StatusOr<ModelCache::Handle>>([&](ModelCache::Acquired acquired) {
    core.models().Acquire(request.name(), version, kNever, std::move(acquired));
  });
}

absl::Status CheckRepositoryName(std::string_view name) {
  if (name.empty()) return absl::OkStatus();
  return absl::UnimplementedError("'repository_name' specification is not supported");
}

void Describe(const Port& port, ModelMetadataResponse::TensorMetadata* tensor) {
  tensor->set_name(port.name);
  tensor->set_datatype(DTypeName(port.dtype));
  tensor->mutable_shape()->Add(port.dims.begin(), port.dims.end());
}

void SetDuration(int64_t count, Clock::duration time, StatisticDuration* duration) {
  duration->set_count(count);
  // Rounded as a double is, or JSON would give a long-running total as a string.
  const auto nanoseconds = static_cast<double>(std::chrono::nanoseconds(time).count());
  duration->set_ns(static_cast<uint64_t>(nanoseconds));
}

template <typename Message>
void SetCompute(int64_t count, const Timing& timing, Message* message) {
  SetDuration(count, timing.input, message->mutable_compute_input());
  SetDuration(count, timing.infer, message->mutable_compute_infer());
  SetDuration(count, timing.output, message->mutable_compute_output());
}

void Describe(const ModelCache::Report& report, ModelStatistics* model) {
  const Statistics::Totals totals = report.statistics->totals();
  model->set_name(report.name);
  model->set_version(absl::StrCat(report.version));
  model->set_last_inference(totals.last_inference_ms);
  model->set_inference_count(totals.rows);
  model->set_execution_count(totals.executions);

  InferStatistics* requests = model->mutable_inference_stats();
  SetDuration(totals.successes, totals.success_time, requests->mutable_success());
  SetDuration(std::reduce(totals.failures.begin(), totals.failures.end()), totals.failure_time,
              requests->mutable_fail());
  SetDuration(totals.successes, totals.timing.queue, requests->mutable_queue());
  SetCompute(totals.successes, totals.timing, requests);
  requests->mutable_cache_hit();  // perf_analyzer needs them, though always zero.
  requests->mutable_cache_miss();

  for (const auto& [rows, batches] : totals.batches) {
    InferBatchStatistics* batch = model->add_batch_stats();
    batch->set_batch_size(rows);
    SetCompute(batches.count, batches.timing, batch);
  }
  for (int64_t device = 0; device < std::ssize(report.device_bytes); ++device) {
    if (report.device_bytes[device] == 0) continue;
    MemoryUsage* usage = model->add_memory_usage();
    usage->set_type("GPU");
    usage->set_id(device);
    usage->set_byte_size(report.device_bytes[device]);
  }
}

}  // namespace

absl::StatusOr<ServerMetadataResponse> Call(Core& core, const ServerMetadataRequest& /*request*/) {
  ServerMetadataResponse response;
  response.set_name(core.options().name);
  response.set_version(Version());
  for (const char* extension : {"classification", "model_repository", "schedule_policy",
                                "model_configuration", "binary_tensor_data", "statistics"}) {
    response.add_extensions(extension);
  }
  if (core.shared_memory().allowed()) response.add_extensions("system_shared_memory");
  for (const Host* host : core.models().hosts()) {
    const HostStatus status = host->status();
    ServerMetadataResponse::Device* device = response.add_devices();
    device->set_name(Printable(status.name));
    device->set_backend(status.backend);
    device->set_memory_total_bytes(status.total_bytes);
    device->set_memory_used_bytes(status.used_bytes);
  }
  return response;
}

absl::StatusOr<ModelReadyResponse> Call(Core& core, const ModelReadyRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<int64_t> version, ParseVersion(request.version()));
  ModelReadyResponse response;
  response.set_ready(core.models().IsReady(request.name(), version));
  return response;
}

absl::StatusOr<ModelMetadataResponse> Call(Core& core, const ModelMetadataRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const ModelCache::Handle model, Acquire(core, request));
  ModelMetadataResponse response;
  response.set_name(model->name);
  const std::vector<int64_t> versions = request.version().empty()
                                            ? core.models().Versions(model->name)
                                            : std::vector<int64_t>{model->version};
  for (const int64_t version : versions) response.add_versions(absl::StrCat(version));
  response.set_platform(model->interface.config->platform());
  for (const Port& port : model->interface.inputs) Describe(port, response.add_inputs());
  for (const Port& port : model->interface.outputs) Describe(port, response.add_outputs());
  (*response.mutable_properties())["batching"] = Printable(model->batching);
  return response;
}

absl::StatusOr<ModelConfigResponse> Call(Core& core, const ModelConfigRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const ModelCache::Handle model, Acquire(core, request));
  ModelConfigResponse response;
  *response.mutable_config() = *model->interface.config;
  return response;
}

absl::StatusOr<ModelStatisticsResponse> Call(Core& core, const ModelStatisticsRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const std::optional<int64_t> version, ParseVersion(request.version()));
  const bool wants_all = request.name().empty();
  ModelStatisticsResponse response;
  const auto collect = [&] {
    for (const ModelCache::Report& report : core.models().Reports()) {
      if (wants_all ||
          (report.name == request.name() && version.value_or(report.version) == report.version)) {
        Describe(report, response.add_model_stats());
      }
    }
  };
  collect();
  if (!wants_all && response.model_stats().empty()) {
    ABSL_RETURN_IF_ERROR(Acquire(core, request).status());  // It loads the model or says why not.
    collect();
  }
  return response;
}

absl::StatusOr<RepositoryIndexResponse> Call(Core& core, const RepositoryIndexRequest& request) {
  ABSL_RETURN_IF_ERROR(CheckRepositoryName(request.repository_name()));
  ABSL_ASSIGN_OR_RETURN(const std::vector<ModelCache::IndexEntry> index, core.models().Index());
  RepositoryIndexResponse response;
  for (const ModelCache::IndexEntry& entry : index) {
    if (request.ready() && entry.state != "READY") continue;
    RepositoryIndexResponse::ModelIndex* model = response.add_models();
    model->set_name(Printable(entry.name));
    if (entry.version) model->set_version(absl::StrCat(*entry.version));
    model->set_state(entry.state);
    model->set_reason(Printable(entry.reason));
  }
  return response;
}

absl::StatusOr<RepositoryModelLoadResponse> Call(Core& core,
                                                 const RepositoryModelLoadRequest& request) {
  ABSL_RETURN_IF_ERROR(CheckRepositoryName(request.repository_name()));
  std::optional<std::string> config;
  for (const auto& [key, value] : request.parameters()) {
    if (key.starts_with("file:")) {
      return absl::UnimplementedError("inferd takes no uploads; put the files in the repository");
    }
    if (key != "config" || !value.has_string_param()) {
      return BadRequest("unexpected load parameter ", Quoted(key),
                        ": only a string 'config' is known");
    }
    config = value.string_param();
  }
  ABSL_RETURN_IF_ERROR(Await<absl::Status>([&](ModelCache::Done done) {
    core.models().Load(request.model_name(), std::move(config), std::move(done));
  }));
  return RepositoryModelLoadResponse();
}

absl::StatusOr<RepositoryModelUnloadResponse> Call(Core& core,
                                                   const RepositoryModelUnloadRequest& request) {
  ABSL_RETURN_IF_ERROR(CheckRepositoryName(request.repository_name()));
  ABSL_RETURN_IF_ERROR(Await<absl::Status>(
      [&](ModelCache::Done done) { core.models().Unload(request.model_name(), std::move(done)); }));
  return RepositoryModelUnloadResponse();
}

absl::StatusOr<SystemSharedMemoryStatusResponse> Call(
    Core& core, const SystemSharedMemoryStatusRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<SharedMemory::Region> regions,
                        core.shared_memory().List(request.name()));
  SystemSharedMemoryStatusResponse response;
  for (const SharedMemory::Region& region : regions) {
    SystemSharedMemoryStatusResponse::RegionStatus& status =
        (*response.mutable_regions())[region.name];
    status.set_name(region.name);
    status.set_key(region.key);
    status.set_offset(region.offset);
    status.set_byte_size(region.size);
  }
  return response;
}

absl::StatusOr<SystemSharedMemoryRegisterResponse> Call(
    Core& core, const SystemSharedMemoryRegisterRequest& request) {
  ABSL_RETURN_IF_ERROR(core.shared_memory().Register({.name = std::string(request.name()),
                                                      .key = std::string(request.key()),
                                                      .offset = request.offset(),
                                                      .size = request.byte_size()}));
  return SystemSharedMemoryRegisterResponse();
}

absl::StatusOr<SystemSharedMemoryUnregisterResponse> Call(
    Core& core, const SystemSharedMemoryUnregisterRequest& request) {
  ABSL_RETURN_IF_ERROR(core.shared_memory().Unregister(request.name()));
  return SystemSharedMemoryUnregisterResponse();
}

}  // namespace inferd::server::control
