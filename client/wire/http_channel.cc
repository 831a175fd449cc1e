#include <boost/asio/buffer.hpp>
#include <boost/beast/http/error.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/endpoint.h"
#include "client/tensor.h"
#include "client/wire/channel.h"
#include "client/wire/codec.h"
#include "client/wire/event_loop.h"

namespace inferd::client {
namespace {

namespace http = boost::beast::http;

constexpr std::string_view kJsonLengthHeader = "Inference-Header-Content-Length";

std::string RequestHead(const Endpoint& endpoint, const Request& request) {
  std::string head = absl::StrCat(request.post ? "POST " : "GET ", endpoint.path_prefix,
                                  request.path, " HTTP/1.1\r\nHost: ", endpoint.Authority());
  if (!endpoint.token.empty()) absl::StrAppend(&head, "\r\nAuthorization: Bearer ", endpoint.token);
  if (request.post) {
    absl::StrAppend(&head, "\r\nContent-Length: ", request.body.size(),
                    "\r\nContent-Type: application/", request.json_bytes ? "octet-stream" : "json");
  }
  if (request.json_bytes) {
    absl::StrAppend(&head, "\r\n", kJsonLengthHeader, ": ", *request.json_bytes);
  }
  return head + "\r\n\r\n";
}

// Carries one request at a time, and reconnects when it has to.
class HttpConnection final : Socket::Handler {
 public:
  // Adds itself to `idle` whenever it has finished a request.
  HttpConnection(EventLoop& loop, std::vector<HttpConnection*>& idle) : loop_(loop), idle_(idle) {}

  void Send(std::shared_ptr<const Request> request, Channel::Callback done) {
    request_ = std::move(request);
    done_ = std::move(done);
    Begin();
  }

 private:
  void Begin() {
    reused_ = socket_ != nullptr;
    if (!socket_) socket_ = loop_.Connect(*this);
    unparsed_.clear();
    parser_.emplace();
    parser_->body_limit(kMaxMessageBytes);
    parser_->eager(true);
    socket_->WantWrite();
  }

  void OnWritable() override {
    socket_->Write(RequestHead(loop_.endpoint(), *request_), nullptr);
    socket_->Write(request_->body, request_);
    awaiting_reply_ = true;
  }

  void OnData(std::string_view bytes) override {
    if (!awaiting_reply_) {
      OnClosed(MalformedReply("it came before the request"));
      return;
    }
    reused_ = false;
    if (!unparsed_.empty()) bytes = unparsed_.append(bytes);
    boost::system::error_code error;
    while (!bytes.empty() && !error && !parser_->is_done()) {
      bytes.remove_prefix(parser_->put(boost::asio::buffer(bytes), error));
    }
    unparsed_ = std::string(bytes);
    std::string& body = parser_->get().body();
    if (body.size() > request_->keep_reply_bytes) body.resize(request_->keep_reply_bytes);

    if (error && error != http::error::need_more) {
      socket_.reset();
      Finish({absl::UnavailableError(absl::StrCat(loop_.endpoint().Url(), " sent no HTTP/1 reply (",
                                                  error.message(), "): is it a gRPC port?"))});
    } else if (parser_->is_done()) {
      if (!parser_->keep_alive()) socket_.reset();
      Finish(TakeReply());
    }
  }

  void OnClosed(const absl::Status& why) override {
    socket_.reset();
    awaiting_reply_ = false;
    if (!request_) return;
    if (reused_) {
      Begin();  // The server closed an idle connection just as we took it up again.
    } else {
      Finish(parser_->is_header_done() && parser_->need_eof() ? TakeReply() : Reply{why});
    }
  }

  Reply TakeReply() {
    auto& response = parser_->get();
    if (response.result_int() / 100 != 2) {
      return {HttpError(static_cast<int>(response.result_int()), response.body()), true};
    }
    Reply reply{absl::OkStatus(), true, std::move(response.body())};
    size_t json_bytes = 0;
    if (absl::SimpleAtoi(std::string_view(response[kJsonLengthHeader]), &json_bytes)) {
      reply.json_bytes = json_bytes;
    }
    return reply;
  }

  void Finish(Reply reply) {
    request_ = nullptr;
    awaiting_reply_ = false;
    idle_.push_back(this);
    std::exchange(done_, nullptr)(std::move(reply));
  }

  EventLoop& loop_;
  std::vector<HttpConnection*>& idle_;
  std::unique_ptr<Socket> socket_;
  bool reused_ = false;  // The socket served an earlier request, and nothing of this one yet.

  std::shared_ptr<const Request> request_;  // Null while idle.
  bool awaiting_reply_ = false;
  Channel::Callback done_;
  std::optional<http::response_parser<http::string_body>> parser_;
  std::string unparsed_;
};

class HttpChannel final : public Channel {
 public:
  explicit HttpChannel(EventLoop& loop) : loop_(loop) {}

  void Send(std::shared_ptr<const Request> request, Callback done) override {
    if (idle_.empty()) {
      idle_.push_back(all_.emplace_back(std::make_unique<HttpConnection>(loop_, idle_)).get());
    }
    HttpConnection* connection = idle_.back();
    idle_.pop_back();
    connection->Send(std::move(request), std::move(done));
  }

 private:
  EventLoop& loop_;
  std::vector<std::unique_ptr<HttpConnection>> all_;
  std::vector<HttpConnection*> idle_;
};

}  // namespace

std::unique_ptr<Channel> OpenHttpChannel(EventLoop& loop) {
  return std::make_unique<HttpChannel>(loop);
}

}  // namespace inferd::client
