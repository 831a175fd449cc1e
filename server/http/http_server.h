#ifndef INFERD_SERVER_HTTP_HTTP_SERVER_H_
#define INFERD_SERVER_HTTP_HTTP_SERVER_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/base/mutex.h"
#include "server/core/access.h"
#include "server/http/message.h"

namespace inferd::server {

// HTTP/1.1 on one port, with TLS, compression and limits. It knows no paths.
class HttpServer {
 public:
  struct Options {
    std::string purpose = "HTTP";  // For messages.
    std::string address = "127.0.0.1";
    int port = 8000;  // 0: any that is free.
    bool reuse_port = false;
    Tls tls;
    int threads = 2;
    int max_connections = 8192;
    int64_t max_body_bytes = int64_t{64} << 20;  // Before and after decompression.
    int64_t max_queued_bytes = int64_t{1}
                               << 30;  // Of bodies still arriving, and of unread replies.

    // For a request's header. A body gets a second more for each 64 KiB, and a connection may
    // idle twenty times as long between requests.
    Clock::duration timeout = std::chrono::seconds(30);
  };

  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(const Options& options,
                                                           HttpHandler handler);

  // Every Respond that the handler was given must be gone by now.
  virtual ~HttpServer() = default;

  virtual int port() const = 0;

  // Takes no more connections, and closes each of the others after its next response.
  virtual void TurnAway() = 0;

  // Waits until `deadline` for the responses under way to be sent, and then stops its threads.
  virtual void Stop(Clock::time_point deadline) = 0;
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_HTTP_HTTP_SERVER_H_
