#include "server/http/http_server.h"

#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <optional>
#include <string_view>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "server/base/log.h"
#include "server/core/request.h"
#include "server/core/unsent_replies.h"
#include "server/http/compression.h"

namespace inferd::server {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using ErrorCode = boost::system::error_code;
using Strand = asio::strand<asio::io_context::executor_type>;
using Socket = asio::basic_stream_socket<tcp, Strand>;
using TlsStream = asio::ssl::stream<Socket>;

constexpr char kJsonLength[] = "Inference-Header-Content-Length";
constexpr uint32_t kMaxHeaderBytes = 32 << 10;
constexpr size_t kReadSize = 64 << 10;  // The most that Beast reads at once.
constexpr int kIdleTimeouts = 20;
constexpr auto kLinger = std::chrono::seconds(5);

Clock::duration TransferTime(size_t bytes) { return std::chrono::seconds(bytes >> 16); }

// What a server's connections share. It outlives them.
struct Shared {
  HttpServer::Options options;
  HttpHandler handler;
  UnsentReplies unread{options.max_queued_bytes};
  std::atomic<int> connections = 0;
  std::atomic<int> unsent_responses = 0;
  std::atomic<int64_t> incoming_bytes = 0;
  std::atomic<bool> stopping = false;
};

// Reads a request, answers it, and reads the next. All of it runs on the socket's strand.
template <typename Stream>
class Connection : public std::enable_shared_from_this<Connection<Stream>> {
 public:
  Connection(Stream stream, Shared* shared)
      : stream_(std::move(stream)), timer_(stream_.get_executor()), shared_(*shared) {
    ++shared_.connections;
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  ~Connection() {
    CountIncoming(0);
    if (owes_response_) --shared_.unsent_responses;
    --shared_.connections;
  }

  void Start() {
    Allow(shared_.options.timeout);
    if constexpr (std::is_same_v<Stream, TlsStream>) {
      stream_.async_handshake(TlsStream::server,
                              [self = this->shared_from_this()](ErrorCode error) {
                                if (!error) self->ReadHeader();
                              });
    } else {
      ReadHeader();
    }
  }

 private:
  // One handler type for every operation keeps Beast's templates to one instance each.
  struct Then {
    std::shared_ptr<Connection> self;
    void (Connection::*step)(ErrorCode, size_t);
    void operator()(ErrorCode error, size_t bytes) const { (self.get()->*step)(error, bytes); }
  };
  Then Next(void (Connection::*step)(ErrorCode, size_t)) {
    return {this->shared_from_this(), step};
  }

  // Closes the connection unless its next step comes in time. The timer is set only when it would
  // ring too late, so a busy connection makes no system call for it.
  void Allow(Clock::duration time) { SetDeadline(Clock::now() + time); }
  void SetDeadline(Clock::time_point deadline) {
    deadline_ = deadline;
    if (deadline_ >= rings_at_) return;
    rings_at_ = deadline_;
    timer_.expires_at(rings_at_);
    timer_.async_wait([weak = this->weak_from_this()](ErrorCode error) {
      if (const auto self = weak.lock(); self != nullptr && !error) self->OnTimer();
    });
  }
  void OnTimer() {
    rings_at_ = kNever;
    if (Clock::now() < deadline_) return SetDeadline(deadline_);
    Close();
  }

  void Close() {
    ErrorCode ignored;
    stream_.lowest_layer().close(ignored);
  }

  void ReadHeader() {
    Allow(shared_.options.timeout);
    parser_.emplace();
    parser_->header_limit(kMaxHeaderBytes);
    parser_->body_limit(shared_.options.max_body_bytes);
    keep_alive_ = false;
    encoding_ = {};
    ReadSome();
  }

  void ReadSome() { http::async_read_some(stream_, buffer_, *parser_, Next(&Connection::OnRead)); }

  void OnRead(ErrorCode error, size_t /*bytes*/) {
    if (error == http::error::body_limit) {
      return Refuse(BadRequest("the body is larger than ", shared_.options.max_body_bytes,
                               " bytes; see --http-max-input-size"));
    }
    if (error == http::error::end_of_stream) return;
    if (error && error.category() == make_error_code(http::error::bad_method).category()) {
      return Refuse(BadRequest("the request is not valid HTTP: ", error.message()));
    }
    if (error) return;
    if (parser_->is_done()) return Dispatch();
    const size_t received = parser_->get().body().size();
    if (!CountIncoming(received)) {
      return Refuse(absl::UnavailableError("Exceeds maximum queue size: too many uploads at once"));
    }
    if (parser_->is_header_done() && !parser_->eager()) {
      parser_->eager(true);
      body_start_ = Clock::now();
      if (parser_->content_length().value_or(kReadSize) > buffer_.capacity())
        buffer_.reserve(kReadSize);
      if (absl::EqualsIgnoreCase(Header("Expect"), "100-continue")) {
        response_ = {http::status::continue_, parser_->get().version()};
        return http::async_write(stream_, response_, Next(&Connection::OnContinued));
      }
    }
    if (parser_->eager())
      SetDeadline(body_start_ + shared_.options.timeout + TransferTime(received));
    ReadSome();
  }

  void OnContinued(ErrorCode error, size_t /*bytes*/) {
    if (!error) ReadSome();
  }

  // False if the server's bodies now exceed their limit, and this is not the only one.
  bool CountIncoming(size_t bytes) {
    const auto own = static_cast<int64_t>(bytes);
    const int64_t total = shared_.incoming_bytes += own - std::exchange(incoming_bytes_, own);
    return total <= shared_.options.max_queued_bytes || total == own || bytes <= kReadSize;
  }

  std::string_view Header(const char* name) const { return parser_->get()[name]; }

  void Dispatch() {
    CountIncoming(0);
    deadline_ = kNever;
    http::request<http::string_body>& message = parser_->get();
    keep_alive_ = message.keep_alive();
    encoding_ = ChooseEncoding(Header("Accept-Encoding"));
    HttpRequest request{.method = message.method_string(),
                        .target = message.target(),
                        .authorization = std::string(Header("Authorization")),
                        .body = std::move(message.body())};
    if (message.count(kJsonLength) > 0) request.json_length = Header(kJsonLength);
    if (const std::string_view encoding = Header("Content-Encoding");
        !encoding.empty() && !absl::EqualsIgnoreCase(encoding, "identity")) {
      absl::StatusOr<std::string> body =
          Decompress(encoding, request.body, shared_.options.max_body_bytes);
      if (!body.ok()) return Send(ErrorResponse(body.status()));
      request.body = *std::move(body);
    }
    owes_response_ = true;
    ++shared_.unsent_responses;
    shared_.handler(std::move(request), [self = this->shared_from_this()](HttpResponse response) {
      asio::dispatch(
          self->stream_.get_executor(),
          [self, response = std::move(response)]() mutable { self->Send(std::move(response)); });
    });
  }

  void Refuse(const absl::Status& status) {
    std::string().swap(parser_->get().body());
    CountIncoming(0);
    Send(ErrorResponse(status));
  }

  // Counts the response as unread until OnSent().
  absl::Status CountUnread(const HttpResponse& response) {
    ABSL_ASSIGN_OR_RETURN(receipt_,
                          shared_.unread.Add(response.body.size(), [weak = this->weak_from_this()] {
                            if (const auto self = weak.lock())
                              asio::post(self->stream_.get_executor(), [self] { self->Close(); });
                          }));
    return absl::OkStatus();
  }

  void Send(HttpResponse response) {
    if (response.is_inference) {
      if (const absl::Status room = CountUnread(response); !room.ok())
        return Send(ErrorResponse(room));
    }
    response_ = {};
    response_.result(response.status);
    if (parser_->is_header_done()) response_.version(parser_->get().version());
    response_.set(http::field::content_type, response.content_type);
    if (response.status == 401) response_.set(http::field::www_authenticate, "Bearer");
    if (response.json_length) response_.set(kJsonLength, std::to_string(*response.json_length));
    if (response.is_inference && !encoding_.empty()) {
      if (absl::StatusOr<std::string> body = Compress(encoding_, response.body); body.ok()) {
        response.body = *std::move(body);
        response_.set(http::field::content_encoding, encoding_);
      }
    }
    keep_alive_ = keep_alive_ && !shared_.stopping;
    response_.keep_alive(keep_alive_);
    response_.content_length(response.body.size());
    if (parser_->get().method() != http::verb::head) response_.body() = std::move(response.body);
    Allow(shared_.options.timeout + TransferTime(response_.body().size()));
    http::async_write(stream_, response_, Next(&Connection::OnSent));
  }

  void OnSent(ErrorCode error, size_t /*bytes*/) {
    if (std::exchange(owes_response_, false)) --shared_.unsent_responses;
    std::string().swap(response_.body());
    receipt_.reset();
    if (error) return;
    if (!keep_alive_) {
      // Closing with unread bytes would reset the connection, and the client could lose the reply.
      stream_.lowest_layer().shutdown(tcp::socket::shutdown_send, error);
      Allow(kLinger);
      return Discard(error, 0);
    }
    if (buffer_.size() > 0) return ReadHeader();
    Allow(kIdleTimeouts * shared_.options.timeout);
    stream_.async_read_some(buffer_.prepare(std::max<size_t>(buffer_.capacity(), 4096)),
                            Next(&Connection::OnIdleRead));
  }

  void OnIdleRead(ErrorCode error, size_t bytes) {
    buffer_.commit(bytes);
    if (!error) ReadHeader();
  }

  void Discard(ErrorCode error, size_t /*bytes*/) {
    buffer_.clear();
    if (!error) stream_.async_read_some(buffer_.prepare(kReadSize), Next(&Connection::Discard));
  }

  Stream stream_;
  asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Strand> timer_;
  Shared& shared_;
  Clock::time_point deadline_ = kNever;
  Clock::time_point rings_at_ = kNever;
  Clock::time_point body_start_;

  boost::beast::flat_buffer buffer_;
  std::optional<http::request_parser<http::string_body>> parser_;
  http::response<http::string_body> response_;
  std::unique_ptr<UnsentReplies::Receipt> receipt_;
  int64_t incoming_bytes_ = 0;
  std::string_view encoding_;
  bool keep_alive_ = false;
  bool owes_response_ = false;
};

class Server final : public HttpServer {
 public:
  Server(const Options& options, HttpHandler handler) : shared_{options, std::move(handler)} {}
  ~Server() override { Stop(Clock::now()); }

  absl::Status Start() {
    const Options& options = shared_.options;
    ErrorCode error = options.tls.enabled() ? LoadCertificates(options.tls) : ErrorCode();
    if (error) return absl::InvalidArgumentError("cannot use the TLS files: " + error.message());
    if (error = Listen(options); error) {
      return absl::UnavailableError(absl::StrCat("cannot serve ", options.purpose, " on ",
                                                 options.address, ":", options.port, ": ",
                                                 error.message()));
    }
    Accept();
    for (int i = 0; i < options.threads; ++i) threads_.emplace_back([this] { io_.run(); });
    return absl::OkStatus();
  }

  int port() const override { return port_; }

  void TurnAway() override {
    shared_.stopping = true;
    asio::dispatch(acceptor_.get_executor(), [this] {
      ErrorCode ignored;
      acceptor_.close(ignored);
    });
  }

  void Stop(Clock::time_point deadline) override {
    TurnAway();
    while (shared_.unsent_responses > 0 && Clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    io_.stop();
    for (std::thread& thread : std::exchange(threads_, {})) thread.join();
  }

 private:
  ErrorCode LoadCertificates(const Tls& tls) {
    ErrorCode error;
    asio::ssl::context& context = tls_.emplace(asio::ssl::context::tls_server);
    SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
    context.use_certificate_chain(asio::buffer(tls.certificate_chain), error);
    if (!error)
      context.use_private_key(asio::buffer(tls.private_key), asio::ssl::context::pem, error);
    if (error || tls.client_roots.empty()) return error;
    // Without a context of its own, OpenSSL fails any client that resumes a verified session.
    constexpr unsigned char kSessionContext[] = "inferd";
    SSL_CTX_set_session_id_context(context.native_handle(), kSessionContext,
                                   sizeof kSessionContext);
    context.add_certificate_authority(asio::buffer(tls.client_roots), error);
    if (!error) {
      context.set_verify_mode(asio::ssl::verify_peer | asio::ssl::verify_fail_if_no_peer_cert,
                              error);
    }
    return error;
  }

  ErrorCode Listen(const Options& options) {
    ErrorCode error;
    const auto found =
        tcp::resolver(io_).resolve(options.address, std::to_string(options.port),
                                   tcp::resolver::passive | tcp::resolver::numeric_service, error);
    if (error) return error;
    const tcp::endpoint endpoint = found.begin()->endpoint();
    acceptor_.open(endpoint.protocol(), error);
    if (!error) acceptor_.set_option(tcp::acceptor::reuse_address(true), error);
    if (!error && options.reuse_port) {
      const int on = 1;
      setsockopt(acceptor_.native_handle(), SOL_SOCKET, SO_REUSEPORT, &on, sizeof on);
    }
    if (!error) acceptor_.bind(endpoint, error);
    if (!error) acceptor_.listen(tcp::acceptor::max_listen_connections, error);
    if (!error) port_ = acceptor_.local_endpoint(error).port();
    return error;
  }

  void Accept() {
    if (!acceptor_.is_open()) return;
    acceptor_.async_accept(asio::make_strand(io_), [this](ErrorCode error, Socket socket) {
      if (error == asio::error::operation_aborted) return;
      if (error) {  // Out of file descriptors, most likely. Trying at once would only spin.
        Log(Severity::kWarning, "cannot accept a connection: ", error.message());
        pause_.expires_after(std::chrono::milliseconds(200));
        pause_.async_wait([this](ErrorCode) { Accept(); });
        return;
      }
      if (shared_.connections < shared_.options.max_connections) {
        socket.set_option(tcp::no_delay(true), error);
        if (tls_) {
          Serve(TlsStream(std::move(socket), *tls_));
        } else {
          Serve(std::move(socket));
        }
      }
      Accept();
    });
  }

  template <typename Stream>
  void Serve(Stream stream) {
    const Strand strand = stream.get_executor();
    asio::dispatch(strand, [connection = std::make_shared<Connection<Stream>>(
                                std::move(stream), &shared_)] { connection->Start(); });
  }

  Shared shared_;
  std::optional<asio::ssl::context> tls_;
  asio::io_context io_;
  // A connection that waits for its response gives the threads nothing else to stay for.
  asio::executor_work_guard<asio::io_context::executor_type> work_{io_.get_executor()};
  tcp::acceptor acceptor_{asio::make_strand(io_)};
  asio::steady_timer pause_{acceptor_.get_executor()};
  std::vector<std::thread> threads_;
  int port_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const Options& options,
                                                              HttpHandler handler) {
  auto server = std::make_unique<Server>(options, std::move(handler));
  ABSL_RETURN_IF_ERROR(server->Start());
  return server;
}

}  // namespace inferd::server
