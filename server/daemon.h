// The long-running server: it listens, loads, reports its readiness, and stops in good order.

#ifndef INFERD_SERVER_DAEMON_H_
#define INFERD_SERVER_DAEMON_H_

#include <chrono>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "server/core/core.h"
#include "server/grpc/grpc_server.h"
#include "server/http/http_server.h"
#include "server/models/host.h"
#include "server/models/model_cache.h"
#include "server/models/repository.h"

namespace inferd::server {

struct DaemonOptions {
  ModelCache::Options models;
  Core::Options core;
  std::optional<GrpcServer::Options> grpc;
  std::optional<HttpServer::Options> http;
  std::optional<HttpServer::Options> metrics;
  bool exit_on_error = true;     // If one of the first loads fails.
  Clock::duration exit_delay{};  // Not ready but still serving, so that proxies turn away.
  Clock::duration exit_timeout = std::chrono::seconds(30);
};

// Sets up signals, libraries' logs, file limits and the heap. Call it once, before any thread
// starts, a driver's included.
void PrepareProcess();

// Serves until SIGTERM or SIGINT, or a failure, which it logs. Returns the process's exit code, or
// exits with it if a driver or a load will not let go.
int RunDaemon(Repository repository, std::vector<Host*> hosts, DaemonOptions options);

}  // namespace inferd::server

#endif  // INFERD_SERVER_DAEMON_H_
