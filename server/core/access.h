#ifndef INFERD_SERVER_CORE_ACCESS_H_
#define INFERD_SERVER_CORE_ACCESS_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace inferd::server {

// Bearer tokens. An empty one asks for nothing.
struct Access {
  std::string token;        // For everything but health checks.
  std::string admin_token;  // For load and unload. It also opens all that `token` does.

  // `authorization` is the value of that header, or empty.
  absl::Status CheckUser(std::string_view authorization) const;
  absl::Status CheckAdmin(std::string_view authorization) const;
};

// A listener's certificate, in PEM. Empty without TLS.
struct Tls {
  std::string certificate_chain;
  std::string private_key;
  std::string client_roots;  // If not empty, clients need a certificate that one of these signed.

  bool enabled() const { return !certificate_chain.empty(); }
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_CORE_ACCESS_H_
