// gRPC calls on one nghttp2 session. A load generator competes with the server for cores, and this
// costs a fraction of the gRPC runtime per call: no thread hand-offs, and no copy of the payload.

#ifndef INFERD_CLIENT_WIRE_GRPC_CONNECTION_H_
#define INFERD_CLIENT_WIRE_GRPC_CONNECTION_H_

#include <nghttp2/nghttp2.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "client/wire/channel.h"
#include "client/wire/event_loop.h"

namespace inferd::client {

class GrpcConnection final : Socket::Handler {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void OnMessage(std::string message) = 0;
    // The last call. `refused` means that the server never began the call, so it can be repeated.
    virtual void OnClose(Reply outcome, bool refused) = 0;
  };

  explicit GrpcConnection(EventLoop& loop);
  ~GrpcConnection() override;

  // False once the server has said goodbye: calls in flight go on, but new ones must go elsewhere.
  bool accepts_calls() const;
  // True once no callback is running or will ever run.
  bool finished() const { return finished_; }

  // Returns the call's id. Requires accepts_calls(). Longer messages are cut to `keep_bytes`.
  int32_t Start(std::string_view path, size_t keep_bytes, std::unique_ptr<Observer> observer);
  // Sends one message: `head` and then the request's body. Both ignore a call that has closed.
  void Write(int32_t id, std::string_view head, std::shared_ptr<const Request> request);
  void FinishWriting(int32_t id);

 private:
  struct Call;
  struct Callbacks;

  void OnWritable() override;
  void OnData(std::string_view bytes) override;
  void OnClosed(const absl::Status& why) override;

  Call* Find(int32_t id);
  void Resume(int32_t id);
  void CloseIfOver(nghttp2_ssize result);

  const Endpoint& endpoint_;
  const std::string authority_;
  const std::string authorization_;
  std::unique_ptr<nghttp2_session, void (*)(nghttp2_session*)> session_{nullptr,
                                                                        nghttp2_session_del};
  std::unique_ptr<Socket> socket_;  // Null once closed.
  absl::flat_hash_map<int32_t, std::unique_ptr<Call>> calls_;
  int32_t last_accepted_id_ = INT32_MAX;
  bool heard_from_server_ = false;
  bool finished_ = false;
};

}  // namespace inferd::client

#endif  // INFERD_CLIENT_WIRE_GRPC_CONNECTION_H_
