#ifndef INFERD_SERVER_HTTP_MESSAGE_H_
#define INFERD_SERVER_HTTP_MESSAGE_H_

#include <functional>
#include <optional>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"

namespace inferd::server {

struct HttpRequest {
  std::string method;
  std::string target;
  std::string authorization;
  std::optional<std::string> json_length;  // Inference-Header-Content-Length
  std::string body;                        // Decompressed.
};

struct HttpResponse {
  int status = 200;
  const char* content_type = "application/json";
  std::optional<size_t> json_length;
  std::string body;
  bool is_inference = false;  // Only such results are large, or decompressed by Triton's clients.
};

// Must be called exactly once, from any thread.
using Respond = absl::AnyInvocable<void(HttpResponse)>;

// Must not block.
using HttpHandler = std::function<void(HttpRequest, Respond)>;

// {"error": "..."}, with the HTTP status that stands for the code.
HttpResponse ErrorResponse(const absl::Status& status);

}  // namespace inferd::server

#endif  // INFERD_SERVER_HTTP_MESSAGE_H_
