#include "client/client.h"

#include <chrono>
#include <optional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/wire/channel.h"
#include "client/wire/codec.h"
#include "client/wire/event_loop.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/message.h"
#include "proto/grpc_service.pb.h"
#include "proto/model_config.pb.h"

namespace inferd::client {
namespace {

// One management call in both spellings. Either reply is read into the gRPC response message,
// whose fields the JSON bodies share.
struct Route {
  std::string_view rpc;
  std::string path;
  std::optional<std::string> post_body;
  std::string_view json_field;  // The response's field that the JSON body is, if not all of it.
};

template <typename Message>
Message About(const ModelRef& model) {
  Message message;
  message.set_name(model.name);
  message.set_version(model.version);
  return message;
}

template <typename Tensors>
absl::StatusOr<std::vector<TensorInfo>> ToTensorInfos(const Tensors& tensors) {
  std::vector<TensorInfo> infos;
  for (const auto& tensor : tensors) {
    ABSL_ASSIGN_OR_RETURN(const DataType type, ParseType(tensor.datatype()));
    infos.push_back({tensor.name(), type, {tensor.shape().begin(), tensor.shape().end()}});
  }
  return infos;
}

std::string RepositoryPath(std::string_view model, std::string_view action) {
  return absl::StrCat("/v2/repository/models/", EscapePathSegment(model), "/", action);
}

std::string RegionPath(std::string_view region, std::string_view action) {
  return absl::StrCat("/v2/systemsharedmemory/region/", EscapePathSegment(region), "/", action);
}

}  // namespace

class Client::Connection {
 public:
  explicit Connection(std::unique_ptr<EventLoop> loop) : loop_(std::move(loop)) {}

  bool is_grpc() const { return loop_->endpoint().protocol == Protocol::kGrpc; }

  Reply Exchange(Request request) {
    if (!channel_) channel_ = OpenChannel(*loop_);
    loop_->Poll();  // Notices a connection that the server closed while we were idle.
    std::optional<Reply> reply;
    channel_->Send(std::make_shared<const Request>(std::move(request)), [&](Reply received) {
      reply = std::move(received);
      loop_->Stop();
    });
    loop_->RunUntil(After(Clock::now(), loop_->endpoint().timeout));
    if (reply) return *std::move(reply);
    channel_.reset();
    return {.status = TimeoutError(loop_->endpoint())};
  }

  template <typename Response>
  absl::StatusOr<Response> Call(const Route& route, const google::protobuf::Message& request) {
    Response response;
    ABSL_RETURN_IF_ERROR(Call(route, request, response));
    return response;
  }

  // Over HTTP, the status code is the answer.
  template <typename Response>
  absl::StatusOr<bool> AskReady(const Route& route, const google::protobuf::Message& request) {
    if (is_grpc()) {
      ABSL_ASSIGN_OR_RETURN(const Response response, Call<Response>(route, request));
      return response.ready();
    }
    const Reply reply = Exchange({.path = route.path, .post = false});
    const bool denied =
        absl::IsUnauthenticated(reply.status) || absl::IsPermissionDenied(reply.status);
    if (!reply.answered || denied) return reply.status;
    return reply.status.ok();
  }

  std::optional<Encoding> encoding;

 private:
  absl::Status Call(const Route& route, const google::protobuf::Message& request,
                    google::protobuf::Message& response) {
    Reply reply = Exchange(
        is_grpc() ? Request{.path = GrpcPath(route.rpc), .body = request.SerializeAsString()}
                  : Request{.path = route.path,
                            .post = route.post_body.has_value(),
                            .body = route.post_body.value_or("")});
    ABSL_RETURN_IF_ERROR(reply.status);
    if (is_grpc()) {
      if (response.ParseFromString(reply.body)) return absl::OkStatus();
    } else {
      if (response.GetDescriptor()->field_count() == 0) return absl::OkStatus();
      if (!route.json_field.empty()) {
        reply.body = absl::StrFormat(R"({"%s":%s})", route.json_field, reply.body);
      }
      google::protobuf::json::ParseOptions options;
      options.ignore_unknown_fields = true;
      if (google::protobuf::json::JsonStringToMessage(reply.body, &response, options).ok()) {
        return absl::OkStatus();
      }
    }
    return MalformedReply(absl::StrCat("it is not a ", route.rpc, " response"));
  }

  std::unique_ptr<EventLoop> loop_;
  std::unique_ptr<Channel> channel_;
};

Client::Client(std::unique_ptr<Connection> connection) : connection_(std::move(connection)) {}
Client::Client(Client&&) noexcept = default;
Client& Client::operator=(Client&&) noexcept = default;
Client::~Client() = default;

absl::StatusOr<Client> Client::Create(const Endpoint& endpoint) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<EventLoop> loop, EventLoop::Create(endpoint));
  return Client(std::make_unique<Connection>(std::move(loop)));
}

absl::StatusOr<Client> Client::Create(std::string_view url) {
  ABSL_ASSIGN_OR_RETURN(const Endpoint endpoint, Endpoint::Parse(url));
  return Create(endpoint);
}

absl::StatusOr<InferResponse> Client::Infer(const InferRequest& request) {
  std::optional<Encoding>& encoding = connection_->encoding;
  if (connection_->is_grpc()) encoding = Encoding::kProtobuf;
  if (!encoding) {
    ABSL_ASSIGN_OR_RETURN(const ServerInfo server, GetServerInfo());
    encoding = BestEncoding(Protocol::kHttp, server);
  }
  ABSL_ASSIGN_OR_RETURN(Request encoded, EncodeInfer(request, *encoding));
  return DecodeInfer(request, connection_->Exchange(std::move(encoded)), *encoding);
}

absl::StatusOr<bool> Client::IsReady() {
  return connection_->AskReady<inference::ServerReadyResponse>({"ServerReady", "/v2/health/ready"},
                                                               inference::ServerReadyRequest());
}

absl::StatusOr<bool> Client::IsReady(const ModelRef& model) {
  absl::StatusOr<bool> ready = connection_->AskReady<inference::ModelReadyResponse>(
      {"ModelReady", ModelPath(model) + "/ready"}, About<inference::ModelReadyRequest>(model));
  // Servers differ on whether an unknown model is an error here.
  return absl::IsNotFound(ready.status()) ? false : ready;
}

absl::StatusOr<ServerInfo> Client::GetServerInfo() {
  ABSL_ASSIGN_OR_RETURN(const auto response,
                        connection_->Call<inference::ServerMetadataResponse>(
                            {"ServerMetadata", "/v2"}, inference::ServerMetadataRequest()));
  ServerInfo info{response.name(),
                  response.version(),
                  {response.extensions().begin(), response.extensions().end()}};
  for (const auto& device : response.devices()) {
    info.devices.push_back(
        {device.name(), device.backend(), device.memory_total_bytes(), device.memory_used_bytes()});
  }
  return info;
}

absl::StatusOr<ModelInfo> Client::GetModelInfo(const ModelRef& model) {
  ABSL_ASSIGN_OR_RETURN(const auto response, connection_->Call<inference::ModelMetadataResponse>(
                                                 {"ModelMetadata", ModelPath(model)},
                                                 About<inference::ModelMetadataRequest>(model)));
  ModelInfo info{response.name()};
  ABSL_ASSIGN_OR_RETURN(info.inputs, ToTensorInfos(response.inputs()));
  ABSL_ASSIGN_OR_RETURN(info.outputs, ToTensorInfos(response.outputs()));
  if (response.properties().contains("batching")) {
    info.batching = response.properties().at("batching");
  }
  return info;
}

absl::StatusOr<BatchingConfig> Client::GetBatchingConfig(const ModelRef& model) {
  ABSL_ASSIGN_OR_RETURN(const auto response,
                        connection_->Call<inference::ModelConfigResponse>(
                            {"ModelConfig", ModelPath(model) + "/config", std::nullopt, "config"},
                            About<inference::ModelConfigRequest>(model)));
  return BatchingConfig{response.config().max_batch_size(),
                        response.config().has_dynamic_batching()};
}

absl::StatusOr<Statistics> Client::GetStatistics(const ModelRef& model) {
  ABSL_ASSIGN_OR_RETURN(const auto response, connection_->Call<inference::ModelStatisticsResponse>(
                                                 {"ModelStatistics", ModelPath(model) + "/stats"},
                                                 About<inference::ModelStatisticsRequest>(model)));
  Statistics total;
  for (const inference::ModelStatistics& version : response.model_stats()) {
    const inference::InferStatistics& times = version.inference_stats();
    total.requests += times.success().count();
    total.failures += times.fail().count();
    total.items += version.inference_count();
    total.executions += version.execution_count();
    total.queue_ns += times.queue().ns();
    total.input_ns += times.compute_input().ns();
    total.compute_ns += times.compute_infer().ns();
    total.output_ns += times.compute_output().ns();
    for (const auto& memory : version.memory_usage()) total.memory_bytes += memory.byte_size();
  }
  return total;
}

absl::StatusOr<std::vector<ModelState>> Client::ListModels() {
  ABSL_ASSIGN_OR_RETURN(const auto response,
                        connection_->Call<inference::RepositoryIndexResponse>(
                            {"RepositoryIndex", "/v2/repository/index", "{}", "models"},
                            inference::RepositoryIndexRequest()));
  std::vector<ModelState> models;
  for (const auto& model : response.models()) {
    models.push_back({{model.name(), model.version()}, model.state(), model.reason()});
  }
  return models;
}

absl::Status Client::Load(const std::string& model) {
  inference::RepositoryModelLoadRequest request;
  request.set_model_name(model);
  return connection_
      ->Call<inference::RepositoryModelLoadResponse>(
          {"RepositoryModelLoad", RepositoryPath(model, "load"), "{}"}, request)
      .status();
}

absl::Status Client::Unload(const std::string& model) {
  inference::RepositoryModelUnloadRequest request;
  request.set_model_name(model);
  return connection_
      ->Call<inference::RepositoryModelUnloadResponse>(
          {"RepositoryModelUnload", RepositoryPath(model, "unload"), "{}"}, request)
      .status();
}

absl::Status Client::RegisterSharedMemory(const std::string& region, const std::string& key,
                                          uint64_t bytes) {
  inference::SystemSharedMemoryRegisterRequest request;
  request.set_name(region);
  request.set_key(key);
  request.set_byte_size(bytes);
  return connection_
      ->Call<inference::SystemSharedMemoryRegisterResponse>(
          {"SystemSharedMemoryRegister", RegionPath(region, "register"), RegionJson(key, bytes)},
          request)
      .status();
}

absl::Status Client::UnregisterSharedMemory(const std::string& region) {
  inference::SystemSharedMemoryUnregisterRequest request;
  request.set_name(region);
  return connection_
      ->Call<inference::SystemSharedMemoryUnregisterResponse>(
          {"SystemSharedMemoryUnregister", RegionPath(region, "unregister"), ""}, request)
      .status();
}

}  // namespace inferd::client
