// Asynchronous delivery of encoded requests. A request is encoded once and can then be sent any
// number of times, from any number of threads, without being copied.

#ifndef INFERD_CLIENT_WIRE_CHANNEL_H_
#define INFERD_CLIENT_WIRE_CHANNEL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "client/endpoint.h"
#include "client/wire/event_loop.h"

namespace inferd::client {

struct Request {
  std::string path;
  bool post = true;
  std::string body;
  std::optional<size_t> json_bytes;  // HTTP: where the JSON ends and binary tensors begin.
  // The rest of a longer reply is read and dropped, which is all that a load test needs.
  size_t keep_reply_bytes = SIZE_MAX;
};

struct Reply {
  absl::Status status;
  bool answered = false;  // False if `status` tells of the connection, not of the server's verdict.
  std::string body;
  std::optional<size_t> json_bytes;
};

// Any number of requests may be in flight. Used only on its loop's thread. Destroying a channel
// drops its requests without calling back; a callback may send, but may not destroy the channel.
class Channel {
 public:
  using Callback = absl::AnyInvocable<void(Reply)>;

  virtual ~Channel() = default;

  // `done` runs once, later, from the loop.
  virtual void Send(std::shared_ptr<const Request> request, Callback done) = 0;
};

// Unary calls on one HTTP/2 connection.
std::unique_ptr<Channel> OpenGrpcChannel(EventLoop& loop);

// Inference requests on one ModelStreamInfer call. Replies have a status and no body.
std::unique_ptr<Channel> OpenGrpcStreamChannel(EventLoop& loop);

// HTTP/1.1, with a kept-alive connection for each request in flight.
std::unique_ptr<Channel> OpenHttpChannel(EventLoop& loop);

inline std::unique_ptr<Channel> OpenChannel(EventLoop& loop) {
  return loop.endpoint().protocol == Protocol::kGrpc ? OpenGrpcChannel(loop)
                                                     : OpenHttpChannel(loop);
}

}  // namespace inferd::client

#endif  // INFERD_CLIENT_WIRE_CHANNEL_H_
