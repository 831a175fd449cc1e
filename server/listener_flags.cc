#include "server/listener_flags.h"

#include <algorithm>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "server/base/text.h"

namespace inferd::server {
namespace {

absl::StatusOr<std::string> ReadToken(const std::string& file) {
  if (file.empty()) return "";
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(file));
  const std::string_view token = absl::StripAsciiWhitespace(text);
  if (!token.empty() && std::ranges::all_of(token, absl::ascii_isgraph)) return std::string(token);
  return absl::InvalidArgumentError(Quoted(file) + " must hold one token, in ASCII without spaces");
}

absl::StatusOr<Tls> ReadTls(const std::string& certificate, const std::string& key,
                            const std::string& client_roots) {
  if (certificate.empty() || key.empty()) {
    return absl::InvalidArgumentError("TLS needs both a certificate and a key");
  }
  Tls tls;
  ABSL_ASSIGN_OR_RETURN(tls.certificate_chain, ReadTextFile(certificate));
  ABSL_ASSIGN_OR_RETURN(tls.private_key, ReadTextFile(key));
  if (!client_roots.empty()) {
    ABSL_ASSIGN_OR_RETURN(tls.client_roots, ReadTextFile(client_roots));
  }
  // Empty contents would turn the protection off.
  if (!tls.enabled() || tls.client_roots.empty() != client_roots.empty()) {
    return absl::InvalidArgumentError("a TLS certificate file is empty");
  }
  return tls;
}

}  // namespace

absl::Status ResolveListeners(ListenerFlags flags, DaemonOptions& daemon) {
  ABSL_ASSIGN_OR_RETURN(daemon.core.access.token, ReadToken(flags.token_file));
  ABSL_ASSIGN_OR_RETURN(daemon.core.access.admin_token, ReadToken(flags.admin_token_file));
  if (!flags.certificate.empty() || !flags.key.empty() || !flags.client_roots.empty()) {
    ABSL_ASSIGN_OR_RETURN(flags.http.tls,
                          ReadTls(flags.certificate, flags.key, flags.client_roots));
    flags.grpc.tls = flags.http.tls;
  }
  if (flags.grpc_mutual_ssl && flags.grpc_client_roots.empty()) {
    return absl::InvalidArgumentError("--grpc-use-ssl-mutual needs --grpc-root-cert");
  }
  if (flags.grpc_ssl || flags.grpc_mutual_ssl) {
    ABSL_ASSIGN_OR_RETURN(flags.grpc.tls, ReadTls(flags.grpc_certificate, flags.grpc_key,
                                                  flags.grpc_mutual_ssl ? flags.grpc_client_roots
                                                                        : flags.client_roots));
  }
  if (!flags.allow_grpc && !flags.allow_http) {
    return absl::InvalidArgumentError("--allow-grpc and --allow-http cannot both be false");
  }
  const auto address = [&](const std::string& own) { return own.empty() ? flags.address : own; };
  flags.grpc.address = address(flags.grpc_address);
  flags.grpc.max_connections = flags.http.max_connections;
  flags.http.address = address(flags.http_address);
  flags.grpc.max_queued_bytes = flags.http.max_queued_bytes = daemon.core.max_queued_bytes;
  if (flags.allow_grpc) daemon.grpc = flags.grpc;
  if (flags.allow_http) daemon.http = flags.http;
  if (flags.allow_metrics) {
    daemon.metrics = {
        .purpose = "metrics",
        .address = flags.metrics_address.empty() ? flags.http.address : flags.metrics_address,
        .port = flags.metrics_port,
        .threads = 1,
        .max_connections = flags.http.max_connections,
        .max_body_bytes = 1024,
        .timeout = flags.http.timeout};
  }
  return absl::OkStatus();
}

}  // namespace inferd::server
