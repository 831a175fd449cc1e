#ifndef INFERD_SERVER_GRPC_GRPC_SERVER_H_
#define INFERD_SERVER_GRPC_GRPC_SERVER_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/base/mutex.h"
#include "server/core/access.h"
#include "server/core/core.h"

namespace inferd::server {

// The Open Inference Protocol over gRPC, with health checks and reflection.
class GrpcServer {
 public:
  struct Options {
    std::string address = "127.0.0.1";
    int port = 8001;  // 0: any that is free.
    bool reuse_port = false;
    Tls tls;
    int threads = 2;
    int64_t max_message_bytes = int64_t{512} << 20;
    // Of unread replies; and of messages still arriving, beside two of the largest.
    int64_t max_queued_bytes = int64_t{1} << 30;
    int max_connections = 8192;
    int keepalive_time_ms = 7'200'000;
    int keepalive_timeout_ms = 20'000;
    int compression_level = 0;  // From none to high, 3.
  };

  // `core` must outlive the server.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(Core* core, const Options& options);
  virtual ~GrpcServer() = default;

  virtual int port() const = 0;

  // What grpc.health.v1 reports. At first it is false.
  virtual void SetServing(bool serving) = 0;

  // Takes no more connections, and asks clients to leave theirs. Calls that still come are served.
  virtual void TurnAway() = 0;

  // Takes no more calls, and cancels those still open at `deadline`. The core must have answered
  // every request. It must be called before the server is destroyed.
  virtual void Stop(Clock::time_point deadline) = 0;
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_GRPC_GRPC_SERVER_H_
