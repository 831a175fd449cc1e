// Sockets and timers for one thread, with or without TLS. The only user of Asio.

#ifndef INFERD_CLIENT_WIRE_EVENT_LOOP_H_
#define INFERD_CLIENT_WIRE_EVENT_LOOP_H_

#include <chrono>
#include <functional>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/endpoint.h"

namespace inferd::client {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

inline Clock::time_point After(Clock::time_point time, Seconds delay) {
  return time + std::chrono::duration_cast<Clock::duration>(delay);
}

// A connection that pulls its output from the handler, so that all the requests made in one turn
// of the loop leave in one system call. Destroying it closes it, even from inside the handler.
class Socket {
 public:
  class Handler {
   public:
    virtual ~Handler() = default;
    // Follows WantWrite, once the socket is connected and earlier output has left.
    virtual void OnWritable() = 0;
    virtual void OnData(std::string_view bytes) = 0;
    // The last call. It also reports a failure to connect.
    virtual void OnClosed(const absl::Status& why) = 0;
  };

  virtual ~Socket() = default;

  virtual void WantWrite() = 0;

  // Only inside OnWritable. Large `bytes` with an `owner` are sent from where they lie.
  virtual void Write(std::string_view bytes, const std::shared_ptr<const void>& owner) = 0;
};

// All sockets of a loop lead to one endpoint. Handlers run only inside RunUntil and Poll.
// Not thread-safe. Outlives its sockets.
class EventLoop {
 public:
  // InvalidArgument if the endpoint's certificates or token are unusable.
  static absl::StatusOr<std::unique_ptr<EventLoop>> Create(const Endpoint& endpoint);
  virtual ~EventLoop() = default;

  virtual const Endpoint& endpoint() const = 0;

  virtual std::unique_ptr<Socket> Connect(Socket::Handler& handler) = 0;
  virtual void At(Clock::time_point time, std::function<void()> task) = 0;

  // Returns at the deadline, or after Stop.
  virtual void RunUntil(Clock::time_point deadline) = 0;
  virtual void Stop() = 0;
  // Runs what is ready, without waiting.
  virtual void Poll() = 0;
};

}  // namespace inferd::client

#endif  // INFERD_CLIENT_WIRE_EVENT_LOOP_H_
