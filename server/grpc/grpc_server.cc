#include "server/grpc/grpc_server.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/support/method_handler.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <functional>
#include <limits>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "proto/grpc_service.pb.h"
#include "server/base/log.h"
#include "server/core/control.h"
#include "server/grpc/goaway.h"
#include "server/grpc/infer_calls.h"
#include "server/grpc/reflection.h"
#include "server/grpc/wire.h"

namespace inferd::server {
namespace {

namespace stubs = grpc::internal;  // What generated services are made of.

constexpr int kThreadsPerQueue = 2;  // One may run a model while the other serves.
constexpr int kMaxControlThreads = 256;
constexpr int kMaxCallsPerConnection = 8192;

#define INFERD_SERVICE "inference.GRPCInferenceService"
#define INFERD_PATH(Method) "/" INFERD_SERVICE "/" #Method

// Inference runs on completion queues. The other calls may block, and have gRPC's own threads.
// A generated service would parse each message unchecked.
class Service final : public grpc::Service {
 public:
  explicit Service(Core* core) : core_(*core) {
    AddMethod(new stubs::RpcServiceMethod(INFERD_PATH(ModelInfer), stubs::RpcMethod::NORMAL_RPC,
                                          nullptr));
    AddMethod(new stubs::RpcServiceMethod(INFERD_PATH(ModelStreamInfer),
                                          stubs::RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodRaw(kInfer);
    MarkMethodRaw(kStreamInfer);

    Add(INFERD_PATH(ServerLive), [](const auto&...) {
      inference::ServerLiveResponse response;
      response.set_live(true);
      return Serialize(response);
    });
    Add(INFERD_PATH(ServerReady), [this](const auto&...) {
      inference::ServerReadyResponse response;
      response.set_ready(core_.IsReady());
      return Serialize(response);
    });

#define INFERD_FORWARD(Method, check) \
  Forward<inference::Method##Request>(INFERD_PATH(Method), &Access::check)
    INFERD_FORWARD(ServerMetadata, CheckUser);
    INFERD_FORWARD(ModelReady, CheckUser);
    INFERD_FORWARD(ModelMetadata, CheckUser);
    INFERD_FORWARD(ModelConfig, CheckUser);
    INFERD_FORWARD(ModelStatistics, CheckUser);
    INFERD_FORWARD(RepositoryIndex, CheckUser);
    INFERD_FORWARD(RepositoryModelLoad, CheckAdmin);
    INFERD_FORWARD(RepositoryModelUnload, CheckAdmin);
    INFERD_FORWARD(SystemSharedMemoryStatus, CheckUser);
    INFERD_FORWARD(SystemSharedMemoryRegister, CheckUser);
    INFERD_FORWARD(SystemSharedMemoryUnregister, CheckUser);
#undef INFERD_FORWARD

    // No CUDA region can be registered, but clients list and clear them as a matter of course.
    for (const char* path :
         {INFERD_PATH(CudaSharedMemoryStatus), INFERD_PATH(CudaSharedMemoryUnregister)}) {
      Add(path,
          [](const auto&...) { return Serialize(inference::CudaSharedMemoryStatusResponse()); });
    }
    for (const char* path : {INFERD_PATH(CudaSharedMemoryRegister), INFERD_PATH(TraceSetting),
                             INFERD_PATH(LogSettings)}) {
      Add(path, [](const auto&...) { return UnsupportedCallError(); });
    }
  }

  // Makes `queue` take its calls from this service.
  void Feed(CallQueue& queue) {
    queue.request_unary = [this](auto* context, auto* bytes, auto* writer, auto* events,
                                 void* tag) {
      RequestAsyncUnary(kInfer, context, bytes, writer, events, events, tag);
    };
    queue.request_stream = [this](auto* context, auto* stream, auto* events, void* tag) {
      RequestAsyncBidiStreaming(kStreamInfer, context, stream, events, events, tag);
    };
  }

 private:
  using Bytes = grpc::ByteBuffer;
  using Handler = std::function<absl::StatusOr<Bytes>(const grpc::ServerContext&, const Bytes&)>;

  // In the order in which the methods are added.
  static constexpr int kInfer = 0;
  static constexpr int kStreamInfer = 1;

  void Add(const char* path, Handler handler) {
    auto call = [handler = std::move(handler)](Service*, grpc::ServerContext* context,
                                               const Bytes* request, Bytes* response) {
      absl::StatusOr<Bytes> result = handler(*context, *request);
      if (result.ok()) response->Swap(&*result);
      return ToGrpc(result.status());
    };
    AddMethod(new stubs::RpcServiceMethod(
        path, stubs::RpcMethod::NORMAL_RPC,
        new stubs::RpcMethodHandler<Service, Bytes, Bytes>(std::move(call), this)));
  }

  template <typename Request>
  void Forward(const char* path, absl::Status (Access::*check)(std::string_view) const) {
    Add(path,
        [this, check](const grpc::ServerContext& context,
                      const Bytes& bytes) -> absl::StatusOr<Bytes> {
          ABSL_RETURN_IF_ERROR((core_.options().access.*check)(Metadata(context, "authorization")));
          Request request;
          ABSL_RETURN_IF_ERROR(ParseSmall(bytes, request));
          ABSL_ASSIGN_OR_RETURN(const auto response, control::Call(core_, request));
          return Serialize(response);
        });
  }

  Core& core_;
};

std::shared_ptr<grpc::ServerCredentials> Credentials(const Tls& tls) {
  if (!tls.enabled()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      tls.client_roots.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                               : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls.client_roots;
  options.pem_key_cert_pairs = {{tls.private_key, tls.certificate_chain}};
  return grpc::SslServerCredentials(options);
}

void Configure(const GrpcServer::Options& options, grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(static_cast<int>(
      std::min<int64_t>(options.max_message_bytes, std::numeric_limits<int>::max())));
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, options.reuse_port ? 1 : 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, options.max_connections);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsPerConnection);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, options.keepalive_time_ms);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, options.keepalive_timeout_ms);
  // Clients may ping as they like, so Triton's flags that permit it have nothing left to do.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // A burst of calls waits for a listening one, and is then admitted or refused by the core.
  builder.AddChannelArgument(GRPC_ARG_SERVER_MAX_PENDING_REQUESTS, 1 << 16);
  builder.AddChannelArgument(GRPC_ARG_SERVER_MAX_PENDING_REQUESTS_HARD_LIMIT, 1 << 16);
  if (options.compression_level > 0) {
    builder.SetDefaultCompressionLevel(
        static_cast<grpc_compression_level>(options.compression_level));
  }
  grpc::ResourceQuota quota;
  quota.Resize(options.max_queued_bytes + 2 * options.max_message_bytes);
  quota.SetMaxThreads(kMaxControlThreads);
  builder.SetResourceQuota(quota);
}

class Server final : public GrpcServer {
 public:
  Server(Core* core, int64_t max_unsent_bytes)
      : core_(core), service_(core), unsent_(max_unsent_bytes) {}

  absl::Status Start(const Options& options) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    Configure(options, builder);
    const bool is_ipv6 =
        options.address.find(':') != std::string::npos && options.address[0] != '[';
    const std::string address =
        absl::StrCat(is_ipv6 ? "[" : "", options.address, is_ipv6 ? "]" : "", ":", options.port);
    builder.AddListeningPort(address, Credentials(options.tls), &port_);
    builder.RegisterService(&service_);
    builder.RegisterService(&reflection_);
    for (int i = 0; i < std::max(options.threads / kThreadsPerQueue, 1); ++i) {
      CallQueue& queue = queues_.emplace_back();
      queue.core = core_;
      queue.unsent = &unsent_;
      queue.events = builder.AddCompletionQueue();
      service_.Feed(queue);
    }
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      CloseQueues();
      return absl::UnavailableError(
          absl::StrCat("cannot serve gRPC on ", address, ": the port is taken, or the address",
                       options.tls.enabled() ? ", certificate or key" : "", " is wrong"));
    }
    SetServing(false);
    for (CallQueue& queue : queues_) {
      queue.Listen();
      for (int i = 0; i < kThreadsPerQueue; ++i) threads_.emplace_back([&queue] { queue.Serve(); });
    }
    return absl::OkStatus();
  }

  int port() const override { return port_; }

  void TurnAway() override {
    if (SendGoaways(server_->c_server())) return;
    Log(Severity::kWarning, "with gRPC ", grpc::Version(), ", calls that arrive now may fail");
  }

  void SetServing(bool serving) override {
    grpc::HealthCheckServiceInterface& health = *server_->GetHealthCheckService();
    health.SetServingStatus("", serving);
    health.SetServingStatus(INFERD_SERVICE, serving);
  }

  void Stop(Clock::time_point deadline) override {
    server_->Shutdown(std::chrono::system_clock::now() + (deadline - Clock::now()));
    // A call may start an operation for as long as it exists, and a closed queue takes none.
    for (const CallQueue& queue : queues_) {
      while (queue.open_calls > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    CloseQueues();
  }

 private:
  void CloseQueues() {
    for (CallQueue& queue : queues_) queue.events->Shutdown();
    for (std::thread& thread : threads_) thread.join();
    for (CallQueue& queue : queues_) queue.Serve();
  }

  Core* core_;
  Service service_;
  ReflectionService reflection_;
  UnsentReplies unsent_;
  std::deque<CallQueue> queues_;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::thread> threads_;
  int port_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(Core* core, const Options& options) {
  auto server = std::make_unique<Server>(core, options.max_queued_bytes);
  ABSL_RETURN_IF_ERROR(server->Start(options));
  return server;
}

}  // namespace inferd::server
