#include "server/grpc/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <limits>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "proto/grpc_service.grpc.pb.h"
#include "server/base/log.h"
#include "server/core/control.h"
#include "server/grpc/goaway.h"
#include "server/grpc/infer_calls.h"

namespace inferd::server {
namespace {

using Generated = inference::GRPCInferenceService;

constexpr int kThreadsPerQueue = 2;  // One may run a model while the other serves.
constexpr int kMaxControlThreads = 256;
constexpr int kMaxCallsPerConnection = 8192;

// Inference runs on completion queues, and takes its messages as bytes so as to check them before
// they are parsed. The other calls may block, and have gRPC's own threads.
class Service final : public Generated::WithRawMethod_ModelInfer<
                          Generated::WithRawMethod_ModelStreamInfer<Generated::Service>> {
 public:
  explicit Service(Core* core) : core_(*core) {}

  grpc::Status ServerLive(grpc::ServerContext*, const inference::ServerLiveRequest*,
                          inference::ServerLiveResponse* response) override {
    response->set_live(true);
    return grpc::Status::OK;
  }

  grpc::Status ServerReady(grpc::ServerContext*, const inference::ServerReadyRequest*,
                           inference::ServerReadyResponse* response) override {
    response->set_ready(core_.IsReady());
    return grpc::Status::OK;
  }

#define INFERD_FORWARD(Method, check)                                                          \
  grpc::Status Method(grpc::ServerContext* context, const inference::Method##Request* request, \
                      inference::Method##Response* response) override {                        \
    return ToGrpc(Forward(&Access::check, *context, *request, *response));                     \
  }
  INFERD_FORWARD(ServerMetadata, CheckUser)
  INFERD_FORWARD(ModelReady, CheckUser)
  INFERD_FORWARD(ModelMetadata, CheckUser)
  INFERD_FORWARD(ModelConfig, CheckUser)
  INFERD_FORWARD(ModelStatistics, CheckUser)
  INFERD_FORWARD(RepositoryIndex, CheckUser)
  INFERD_FORWARD(RepositoryModelLoad, CheckAdmin)
  INFERD_FORWARD(RepositoryModelUnload, CheckAdmin)
  INFERD_FORWARD(SystemSharedMemoryStatus, CheckUser)
  INFERD_FORWARD(SystemSharedMemoryRegister, CheckUser)
  INFERD_FORWARD(SystemSharedMemoryUnregister, CheckUser)
#undef INFERD_FORWARD

  // No CUDA region can be registered, but clients list and clear them as a matter of course.
  grpc::Status CudaSharedMemoryStatus(grpc::ServerContext*,
                                      const inference::CudaSharedMemoryStatusRequest*,
                                      inference::CudaSharedMemoryStatusResponse*) override {
    return grpc::Status::OK;
  }

  grpc::Status CudaSharedMemoryUnregister(grpc::ServerContext*,
                                          const inference::CudaSharedMemoryUnregisterRequest*,
                                          inference::CudaSharedMemoryUnregisterResponse*) override {
    return grpc::Status::OK;
  }

 private:
  template <typename Request, typename Response>
  absl::Status Forward(absl::Status (Access::*check)(std::string_view) const,
                       const grpc::ServerContext& context, const Request& request,
                       Response& response) {
    ABSL_RETURN_IF_ERROR((core_.options().access.*check)(Metadata(context, "authorization")));
    ABSL_ASSIGN_OR_RETURN(response, control::Call(core_, request));
    return absl::OkStatus();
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
  quota.Resize(options.max_incoming_bytes + 2 * options.max_message_bytes);
  quota.SetMaxThreads(kMaxControlThreads);
  builder.SetResourceQuota(quota);
}

class Server final : public GrpcServer {
 public:
  explicit Server(Core* core) : core_(core), service_(core) {}

  absl::Status Start(const Options& options) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    Configure(options, builder);
    const bool is_ipv6 =
        options.address.find(':') != std::string::npos && options.address[0] != '[';
    const std::string address =
        absl::StrCat(is_ipv6 ? "[" : "", options.address, is_ipv6 ? "]" : "", ":", options.port);
    builder.AddListeningPort(address, Credentials(options.tls), &port_);
    builder.RegisterService(&service_);
    for (int i = 0; i < std::max(options.threads / kThreadsPerQueue, 1); ++i) {
      CallQueue& queue = queues_.emplace_back();
      queue.core = core_;
      queue.events = builder.AddCompletionQueue();
      queue.request_unary = [this](auto* context, auto* bytes, auto* writer, auto* events,
                                   void* tag) {
        service_.RequestModelInfer(context, bytes, writer, events, events, tag);
      };
      queue.request_stream = [this](auto* context, auto* stream, auto* events, void* tag) {
        service_.RequestModelStreamInfer(context, stream, events, events, tag);
      };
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
    health.SetServingStatus(Generated::service_full_name(), serving);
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
  std::deque<CallQueue> queues_;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::thread> threads_;
  int port_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(Core* core, const Options& options) {
  auto server = std::make_unique<Server>(core);
  ABSL_RETURN_IF_ERROR(server->Start(options));
  return server;
}

}  // namespace inferd::server
