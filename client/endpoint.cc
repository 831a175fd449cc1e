#include "client/endpoint.h"

#include <algorithm>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace inferd::client {

absl::StatusOr<Endpoint> Endpoint::Parse(std::string_view url) {
  const auto invalid = [url](std::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat("bad URL '", url, "': ", why));
  };
  if (!std::ranges::all_of(url, absl::ascii_isgraph)) return invalid("it must be plain ASCII");

  Endpoint endpoint;
  std::string_view rest = url;
  if (const size_t end = rest.find("://"); end != std::string_view::npos) {
    const std::string scheme = absl::AsciiStrToLower(rest.substr(0, end));
    const std::string_view plain = absl::StripSuffix(scheme, "s");
    if (plain != "grpc" && plain != "http") return invalid("use grpc, grpcs, http or https");
    endpoint.tls = plain != scheme;
    if (plain == "http") {
      endpoint.protocol = Protocol::kHttp;
      endpoint.port = 8000;
    }
    if (endpoint.tls) endpoint.port = 443;
    rest.remove_prefix(end + 3);
  }
  if (const size_t slash = rest.find('/'); slash != std::string_view::npos) {
    endpoint.path_prefix = absl::StripSuffix(rest.substr(slash), "/");
    rest = rest.substr(0, slash);
    if (endpoint.protocol == Protocol::kGrpc && !endpoint.path_prefix.empty()) {
      return invalid("gRPC takes no path");
    }
  }
  if (const size_t colon = rest.rfind(':');
      colon != std::string_view::npos && !rest.ends_with(']')) {
    if (!absl::SimpleAtoi(rest.substr(colon + 1), &endpoint.port) || endpoint.port < 1 ||
        endpoint.port > 65535) {
      return invalid("the port must be a number from 1 to 65535");
    }
    rest = rest.substr(0, colon);
  }
  if (rest.starts_with('[') && rest.ends_with(']')) {
    rest = rest.substr(1, rest.size() - 2);
  } else if (absl::StrContains(rest, ':')) {
    return invalid("an IPv6 address goes in brackets, as in [::1]:8001");
  }
  if (rest.empty()) return invalid("it has no host");
  endpoint.host = rest;
  return endpoint;
}

std::string Endpoint::Authority() const {
  return absl::StrContains(host, ':') ? absl::StrCat("[", host, "]:", port)
                                      : absl::StrCat(host, ":", port);
}

std::string Endpoint::Url() const {
  return absl::StrCat(protocol == Protocol::kGrpc ? "grpc" : "http", tls ? "s" : "", "://",
                      Authority(), path_prefix);
}

}  // namespace inferd::client
