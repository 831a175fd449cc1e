#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/wire/channel.h"
#include "client/wire/codec.h"
#include "client/wire/event_loop.h"
#include "client/wire/grpc_connection.h"

namespace inferd::client {
namespace {

// The connection that takes new calls, and older ones that are finishing theirs.
class Connections {
 public:
  explicit Connections(EventLoop& loop) : loop_(loop) {}

  GrpcConnection& Current() {
    if (all_.empty() || !all_.back()->accepts_calls()) {
      std::erase_if(all_, [](const auto& connection) { return connection->finished(); });
      all_.push_back(std::make_unique<GrpcConnection>(loop_));
    }
    return *all_.back();
  }

 private:
  EventLoop& loop_;
  std::vector<std::unique_ptr<GrpcConnection>> all_;
};

class UnaryChannel final : public Channel {
 public:
  explicit UnaryChannel(EventLoop& loop) : connections_(loop) {}

  void Send(std::shared_ptr<const Request> request, Callback done) override {
    Attempt(std::move(request), std::move(done), kRetries);
  }

 private:
  // Proxies and draining servers turn connections over, and refuse the calls caught in between.
  static constexpr int kRetries = 5;

  class Call final : public GrpcConnection::Observer {
   public:
    Call(UnaryChannel& channel, std::shared_ptr<const Request> request, Callback done, int retries)
        : channel_(channel),
          request_(std::move(request)),
          done_(std::move(done)),
          retries_(retries) {}

    void OnMessage(std::string message) override { message_ = std::move(message); }

    void OnClose(Reply outcome, bool refused) override {
      if (refused && retries_ > 0) {
        channel_.Attempt(std::move(request_), std::move(done_), retries_ - 1);
        return;
      }
      if (message_) {
        outcome.body = *std::move(message_);
      } else if (outcome.status.ok()) {
        outcome.status = MalformedReply("the call ended without a message");
      }
      done_(std::move(outcome));
    }

   private:
    UnaryChannel& channel_;
    std::shared_ptr<const Request> request_;
    Callback done_;
    int retries_;
    std::optional<std::string> message_;
  };

  void Attempt(std::shared_ptr<const Request> request, Callback done, int retries) {
    GrpcConnection& connection = connections_.Current();
    const int32_t id =
        connection.Start(request->path, request->keep_reply_bytes,
                         std::make_unique<Call>(*this, request, std::move(done), retries));
    connection.Write(id, "", std::move(request));
    connection.FinishWriting(id);
  }

  Connections connections_;
};

class StreamChannel final : public Channel {
 public:
  explicit StreamChannel(EventLoop& loop) : connections_(loop) {}

  void Send(std::shared_ptr<const Request> request, Callback done) override {
    if (stream_ != nullptr && !stream_->connection.accepts_calls()) {
      // Lets a draining server finish.
      stream_->connection.FinishWriting(stream_->id);
      stream_ = nullptr;
    }
    if (stream_ == nullptr) {
      auto stream = std::make_unique<Stream>(*this, connections_.Current());
      stream_ = stream.get();
      stream_->id =
          stream_->connection.Start(GrpcPath("ModelStreamInfer"), SIZE_MAX, std::move(stream));
    }
    stream_->waiting.emplace(++last_request_, std::move(done));
    stream_->connection.Write(stream_->id, EncodeRequestId(absl::StrCat(last_request_)),
                              std::move(request));
  }

 private:
  struct Stream final : GrpcConnection::Observer {
    Stream(StreamChannel& channel, GrpcConnection& connection)
        : channel(channel), connection(connection) {}

    // Replies come in any order. One without an id goes to the oldest request.
    void OnMessage(std::string message) override {
      const StreamReply reply = DecodeStreamReply(message);
      uint64_t number = 0;
      const auto found =
          absl::SimpleAtoi(reply.id, &number) ? waiting.find(number) : waiting.begin();
      if (found != waiting.end()) waiting.extract(found).mapped()({reply.status, true});
    }

    void OnClose(Reply outcome, bool /*refused*/) override {
      if (channel.stream_ == this) channel.stream_ = nullptr;
      if (outcome.status.ok()) outcome.status = MalformedReply("the stream ended early");
      for (auto& [number, done] : waiting) done(outcome);
    }

    StreamChannel& channel;
    GrpcConnection& connection;
    int32_t id = 0;
    std::map<uint64_t, Callback> waiting;
  };

  Connections connections_;
  Stream* stream_ = nullptr;
  uint64_t last_request_ = 0;
};

}  // namespace

std::unique_ptr<Channel> OpenGrpcChannel(EventLoop& loop) {
  return std::make_unique<UnaryChannel>(loop);
}

std::unique_ptr<Channel> OpenGrpcStreamChannel(EventLoop& loop) {
  return std::make_unique<StreamChannel>(loop);
}

}  // namespace inferd::client
