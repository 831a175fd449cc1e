#ifndef INFERD_SERVER_LISTENER_FLAGS_H_
#define INFERD_SERVER_LISTENER_FLAGS_H_

#include <string>

#include "absl/status/status.h"
#include "server/daemon.h"

namespace inferd::server {

// The flags for ports, TLS and tokens, as given.
struct ListenerFlags {
  std::string address = "127.0.0.1";
  std::string grpc_address;
  std::string http_address;
  std::string metrics_address;
  bool allow_grpc = true;
  bool allow_http = true;
  bool allow_metrics = true;
  GrpcServer::Options grpc;
  HttpServer::Options http;
  int metrics_port = 8002;

  std::string token_file;
  std::string admin_token_file;
  std::string certificate;
  std::string key;
  std::string client_roots;
  bool grpc_ssl = false;
  bool grpc_mutual_ssl = false;
  std::string grpc_certificate;
  std::string grpc_key;
  std::string grpc_client_roots;
};

// Reads the files that they name, and sets the daemon's listeners and access.
absl::Status ResolveListeners(ListenerFlags flags, DaemonOptions& daemon);

}  // namespace inferd::server

#endif  // INFERD_SERVER_LISTENER_FLAGS_H_
