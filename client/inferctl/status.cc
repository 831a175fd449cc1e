#include "absl/status/status.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/client.h"
#include "client/endpoint.h"
#include "client/inferctl/commands.h"
#include "client/inferctl/inputs.h"
#include "client/inferctl/text.h"
#include "client/messages.h"
#include "client/wire/event_loop.h"
#include "client/wire/json_tensor.h"

namespace inferd::client {
namespace {

// What a server does not offer stays empty.
struct ModelStatus {
  ModelState state;
  ModelInfo info;
  std::optional<Statistics> statistics;
};

ModelStatus Inspect(Client& client, const ServerInfo& server, const ModelState& state) {
  ModelStatus status{state};
  if (state.state != "READY") return status;  // Asking could load it.
  status.info = client.GetModelInfo(state.model).value_or(ModelInfo());
  if (status.info.batching.empty() && server.Has("model_configuration")) {
    if (const absl::StatusOr<BatchingConfig> config = client.GetBatchingConfig(state.model);
        config.ok()) {
      status.info.batching =
          config->dynamic ? absl::StrCat("up to ", config->max_batch_size) : "off";
    }
  }
  if (server.Has("statistics")) {
    if (const auto statistics = client.GetStatistics(state.model); statistics.ok()) {
      status.statistics = *statistics;
    }
  }
  return status;
}

absl::StatusOr<std::vector<ModelState>> FindModels(Client& client, const ServerInfo& server,
                                                   const ModelRef& wanted) {
  std::vector<ModelState> models;
  if (server.Has("model_repository")) {
    ABSL_ASSIGN_OR_RETURN(models, client.ListModels());
  }
  if (wanted.name.empty()) return models;
  std::erase_if(models, [&](const ModelState& state) {
    return state.model.name != wanted.name ||
           (!wanted.version.empty() && state.model.version != wanted.version);
  });
  if (models.empty()) {
    ABSL_RETURN_IF_ERROR(client.GetModelInfo(wanted).status());
    ABSL_ASSIGN_OR_RETURN(const bool ready, client.IsReady(wanted));
    models.push_back({wanted, ready ? "READY" : "UNAVAILABLE"});
  }
  return models;
}

std::string DevicesText(const std::vector<DeviceInfo>& devices) {
  Table table = {{"device", "backend", "memory used", "of"}};
  for (const DeviceInfo& device : devices) {
    table.push_back({device.name, device.backend, ByteSize(device.memory_used_bytes),
                     ByteSize(device.memory_total_bytes)});
  }
  return "\n" + TableText(table);
}

std::string ModelsText(const std::vector<ModelStatus>& models) {
  Table table = {
      {"model", "version", "state", "memory", "requests", "failed", "mean batch", "batching"}};
  std::string reasons;
  for (const auto& [state, info, statistics] : models) {
    const Statistics totals = statistics.value_or(Statistics());
    const double mean_batch =
        static_cast<double>(totals.items) / std::max(static_cast<double>(totals.executions), 1.0);
    table.push_back({state.model.name, state.model.version,
                     state.state.empty() ? "not loaded" : state.state,
                     totals.memory_bytes > 0 ? ByteSize(totals.memory_bytes) : "-",
                     statistics ? absl::StrCat(totals.requests) : "-",
                     statistics ? absl::StrCat(totals.failures) : "-",
                     mean_batch > 0 ? Figure(mean_batch) : "-", info.batching});
    if (!state.reason.empty()) {
      absl::StrAppend(&reasons, Printable(state.model.name + ": " + state.reason), "\n");
    }
  }
  return absl::StrCat("\n", TableText(table), reasons.empty() ? "" : "\n", reasons);
}

std::string SignatureText(const ModelInfo& info) {
  std::string text;
  for (const TensorInfo& input : info.inputs) {
    absl::StrAppend(&text, "input   ", Printable(Describe(input)), "\n");
  }
  for (const TensorInfo& output : info.outputs) {
    absl::StrAppend(&text, "output  ", Printable(Describe(output)), "\n");
  }
  return text.empty() ? text : "\n" + text;
}

Json TensorsJson(const std::vector<TensorInfo>& tensors) {
  Json json = Json::array();
  for (const TensorInfo& tensor : tensors) {
    json.push_back(TensorToJson({tensor.name, tensor.type, tensor.shape}, false));
  }
  return json;
}

Json StatusJson(const ServerInfo& server, bool ready, const std::vector<ModelStatus>& models) {
  Json json = {{"name", server.name},      {"version", server.version},
               {"ready", ready},           {"extensions", server.extensions},
               {"devices", Json::array()}, {"models", Json::array()}};
  for (const DeviceInfo& device : server.devices) {
    json["devices"].push_back({{"name", device.name},
                               {"backend", device.backend},
                               {"memory_total_bytes", device.memory_total_bytes},
                               {"memory_used_bytes", device.memory_used_bytes}});
  }
  for (const auto& [state, info, statistics] : models) {
    Json& model = json["models"].emplace_back(Json{{"name", state.model.name},
                                                   {"version", state.model.version},
                                                   {"state", state.state},
                                                   {"reason", state.reason},
                                                   {"batching", info.batching},
                                                   {"inputs", TensorsJson(info.inputs)},
                                                   {"outputs", TensorsJson(info.outputs)}});
    if (!statistics) continue;
    model.update({{"requests", statistics->requests},
                  {"failures", statistics->failures},
                  {"items", statistics->items},
                  {"executions", statistics->executions},
                  {"memory_bytes", statistics->memory_bytes}});
  }
  return json;
}

}  // namespace

absl::StatusOr<bool> ShowStatus(const Endpoint& endpoint, const ModelRef& model, bool json) {
  ABSL_ASSIGN_OR_RETURN(Client client, Client::Create(endpoint));
  ABSL_ASSIGN_OR_RETURN(const ServerInfo server, client.GetServerInfo());
  ABSL_ASSIGN_OR_RETURN(const bool ready, client.IsReady());
  ABSL_ASSIGN_OR_RETURN(const std::vector<ModelState> states, FindModels(client, server, model));
  std::vector<ModelStatus> models;
  models.reserve(states.size());
  for (const ModelState& state : states) models.push_back(Inspect(client, server, state));

  if (json) {
    absl::PrintF("%s\n", JsonText(StatusJson(server, ready, models), 2));
  } else {
    absl::PrintF("%s at %s is %s\n%s%s%s", Printable(server.name + " " + server.version),
                 endpoint.Url(), ready ? "ready" : "not ready",
                 server.devices.empty() ? "" : DevicesText(server.devices),
                 models.empty() ? "" : ModelsText(models),
                 model.name.empty() ? "" : SignatureText(models.back().info));
  }
  if (model.name.empty()) return ready;
  return std::ranges::contains(states, "READY", &ModelState::state);
}

absl::StatusOr<bool> AwaitReady(const Endpoint& endpoint, const ModelRef& model, double seconds) {
  ABSL_ASSIGN_OR_RETURN(Client client, Client::Create(endpoint));
  const Clock::time_point deadline = After(Clock::now(), Seconds(seconds));
  while (true) {
    const absl::StatusOr<bool> ready =
        model.name.empty() ? client.IsReady() : client.IsReady(model);
    const bool may_change = ready.ok() ? !*ready : absl::IsUnavailable(ready.status());
    if (!may_change || Clock::now() >= deadline) {
      if (ready.ok()) absl::PrintF("%s\n", *ready ? "ready" : "not ready");
      return ready;
    }
    std::this_thread::sleep_for(Seconds(0.1));
  }
}

}  // namespace inferd::client
