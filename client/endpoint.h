// Where a server is, and how to talk to it.

#ifndef INFERD_CLIENT_ENDPOINT_H_
#define INFERD_CLIENT_ENDPOINT_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace inferd::client {

enum class Protocol : uint8_t { kGrpc, kHttp };

struct Endpoint {
  Protocol protocol = Protocol::kGrpc;
  std::string host = "localhost";
  int port = 8001;
  std::string path_prefix;  // For HTTP behind a gateway, such as "/serving".

  bool tls = false;
  std::string ca_file;    // PEM. Empty trusts the system's authorities.
  std::string cert_file;  // PEM, with `key_file`, for a server that asks for a certificate.
  std::string key_file;
  std::string token;  // Sent as "Authorization: Bearer".

  std::chrono::duration<double> timeout{300};  // For each call. Loading a model can take minutes.

  // Takes "HOST[:PORT]" for gRPC, or a URL with the scheme grpc, grpcs, http or https. The port
  // defaults to 8001 for gRPC, 8000 for HTTP and 443 with TLS.
  static absl::StatusOr<Endpoint> Parse(std::string_view url);

  std::string Authority() const;  // "HOST:PORT".
  std::string Url() const;
};

}  // namespace inferd::client

#endif  // INFERD_CLIENT_ENDPOINT_H_
