#include "client/wire/event_loop.h"

#include <openssl/ssl.h>
#include <openssl/x509.h>

#include <algorithm>
#include <boost/asio/connect.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace inferd::client {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
using Tcp = asio::ip::tcp;
// Naming the executor spares each operation a type-erased call.
using Executor = asio::io_context::executor_type;
using TcpSocket = asio::basic_stream_socket<Tcp, Executor>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

constexpr std::chrono::seconds kConnectTimeout{10};
constexpr size_t kReadBytes = size_t{256} << 10;
constexpr size_t kCopyBelowBytes = 4096;

// A socket's state, which pending operations keep alive after its owner has let go.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  Stream(asio::io_context& io, asio::ssl::context* tls, const Endpoint& endpoint,
         Socket::Handler& handler)
      : endpoint_(endpoint), handler_(&handler), tcp_(io), connect_timer_(io) {
    if (tls != nullptr) tls_.emplace(tcp_, *tls);
  }

  void Connect() {
    error_code error;
    const auto addresses = Tcp::resolver(tcp_.get_executor())
                               .resolve(endpoint_.host, absl::StrCat(endpoint_.port), error);
    if (error) {
      asio::post(tcp_.get_executor(),
                 [self = shared_from_this(), error] { self->Fail("cannot resolve", error); });
      return;
    }
    connect_timer_.expires_after(kConnectTimeout);
    connect_timer_.async_wait([self = shared_from_this()](error_code cancelled) {
      if (!cancelled) self->Fail("cannot connect to", asio::error::timed_out);
    });
    asio::async_connect(tcp_, addresses,
                        [self = shared_from_this()](error_code error, const Tcp::endpoint&) {
                          error ? self->Fail("cannot connect to", error) : self->Handshake();
                        });
  }

  void WantWrite() {
    want_write_ = true;
    if (std::exchange(busy_, true)) return;
    asio::post(tcp_.get_executor(), [self = shared_from_this()] { self->Pull(); });
  }

  void Write(std::string_view bytes, const std::shared_ptr<const void>& owner) {
    if (owner && bytes.size() >= kCopyBelowBytes) {
      pieces_.push_back({.borrowed = bytes, .owner = owner});
      return;
    }
    if (pieces_.empty() || pieces_.back().owner) pieces_.emplace_back();
    pieces_.back().copied.append(bytes);
  }

  void Close() {
    handler_ = nullptr;
    error_code ignored;
    std::ignore = tcp_.close(ignored);
    connect_timer_.cancel();
  }

 private:
  struct Piece {
    std::string copied;
    std::string_view borrowed;
    std::shared_ptr<const void> owner;
  };

  void Handshake() {
    error_code not_an_address;
    std::ignore = tcp_.set_option(Tcp::no_delay(true), not_an_address);
    if (!tls_) {
      Start();
      return;
    }
    SSL* ssl = tls_->native_handle();
    SSL_set1_host(ssl, endpoint_.host.c_str());
    asio::ip::make_address(endpoint_.host, not_an_address);
    if (not_an_address) SSL_set_tlsext_host_name(ssl, endpoint_.host.c_str());
    tls_->async_handshake(
        asio::ssl::stream_base::client, [self = shared_from_this(), ssl](error_code error) {
          const auto verdict = SSL_get_verify_result(ssl);
          if (!error) {
            self->Start();
          } else if (verdict != X509_V_OK) {
            self->Fail(absl::UnauthenticatedError(
                absl::StrCat("cannot trust the certificate of ", self->endpoint_.Url(), ": ",
                             X509_verify_cert_error_string(verdict))));
          } else {
            self->Fail("no TLS handshake with", error);
          }
        });
  }

  void Start() {
    connect_timer_.cancel();
    Pull();
    Read();
  }

  void Read() {
    if (handler_ == nullptr) return;
    auto done = [self = shared_from_this()](error_code error, size_t bytes) {
      if (error) {
        self->Fail("lost the connection to", error);
      } else if (self->handler_ != nullptr) {
        self->handler_->OnData({self->input_.get(), bytes});
        self->Read();
      }
    };
    const asio::mutable_buffer buffer(input_.get(), kReadBytes);
    tls_ ? tls_->async_read_some(buffer, std::move(done))
         : tcp_.async_read_some(buffer, std::move(done));
  }

  void Pull() {
    pieces_.clear();
    while (handler_ != nullptr && pieces_.empty() && std::exchange(want_write_, false)) {
      handler_->OnWritable();
    }
    busy_ = !pieces_.empty();
    if (!busy_) return;
    buffers_.clear();
    for (const Piece& piece : pieces_) {
      buffers_.push_back(asio::buffer(piece.owner ? piece.borrowed : piece.copied));
    }
    unsent_ = buffers_;
    Flush();
  }

  // Not asio::async_write, which would cut each system call to 64 KiB.
  void Flush() {
    auto done = [self = shared_from_this()](error_code error, size_t bytes) {
      // The reader reports the failure, after any last words of the server.
      if (error) return;
      std::span<asio::const_buffer>& unsent = self->unsent_;
      for (; !unsent.empty() && bytes >= unsent.front().size(); unsent = unsent.subspan(1)) {
        bytes -= unsent.front().size();
      }
      if (unsent.empty()) {
        self->Pull();
      } else {
        unsent.front() += bytes;
        self->Flush();
      }
    };
    tls_ ? tls_->async_write_some(unsent_, std::move(done))
         : tcp_.async_write_some(unsent_, std::move(done));
  }

  void Fail(std::string_view what, error_code error) {
    if (handler_ == nullptr) return;
    Fail(absl::UnavailableError(absl::StrCat(what, " ", endpoint_.Url(), ": ", error.message())));
  }

  void Fail(const absl::Status& why) {
    Socket::Handler* handler = handler_;
    Close();
    if (handler != nullptr) handler->OnClosed(why);
  }

  const Endpoint& endpoint_;
  Socket::Handler* handler_;  // Null once closed.
  TcpSocket tcp_;
  std::optional<asio::ssl::stream<TcpSocket&>> tls_;
  Timer connect_timer_;
  std::unique_ptr<char[]> input_ = std::make_unique_for_overwrite<char[]>(kReadBytes);

  bool want_write_ = false;
  bool busy_ = true;  // Connecting or writing: a Pull is bound to follow.
  std::vector<Piece> pieces_;
  std::vector<asio::const_buffer> buffers_;
  std::span<asio::const_buffer> unsent_;
};

class AsioSocket final : public Socket {
 public:
  explicit AsioSocket(std::shared_ptr<Stream> stream) : stream_(std::move(stream)) {
    stream_->Connect();
  }
  ~AsioSocket() override { stream_->Close(); }

  void WantWrite() override { stream_->WantWrite(); }
  void Write(std::string_view bytes, const std::shared_ptr<const void>& owner) override {
    stream_->Write(bytes, owner);
  }

 private:
  std::shared_ptr<Stream> stream_;
};

absl::StatusOr<asio::ssl::context> MakeTlsContext(const Endpoint& endpoint) {
  asio::ssl::context context(asio::ssl::context::tls_client);
  SSL_CTX* native = context.native_handle();
  const auto unusable = [](std::string_view what, std::string_view file) {
    return absl::InvalidArgumentError(absl::StrCat("cannot read ", what, " from '", file, "'"));
  };
  SSL_CTX_set_verify(native, SSL_VERIFY_PEER, nullptr);
  if (endpoint.ca_file.empty()) {
    SSL_CTX_set_default_verify_paths(native);
    SSL_CTX_load_verify_dir(native, "/etc/ssl/certs");  // A bundled OpenSSL looks elsewhere.
  } else if (SSL_CTX_load_verify_file(native, endpoint.ca_file.c_str()) != 1) {
    return unusable("a PEM certificate", endpoint.ca_file);
  }
  if (!endpoint.cert_file.empty()) {
    if (SSL_CTX_use_certificate_chain_file(native, endpoint.cert_file.c_str()) != 1) {
      return unusable("a PEM certificate", endpoint.cert_file);
    }
    if (SSL_CTX_use_PrivateKey_file(native, endpoint.key_file.c_str(), SSL_FILETYPE_PEM) != 1) {
      return unusable("the certificate's PEM key", endpoint.key_file);
    }
  }
  const std::string_view alpn = endpoint.protocol == Protocol::kGrpc ? "\x02h2" : "\x08http/1.1";
  SSL_CTX_set_alpn_protos(native, reinterpret_cast<const unsigned char*>(alpn.data()), alpn.size());
  return context;
}

class AsioLoop final : public EventLoop {
 public:
  AsioLoop(Endpoint endpoint, std::optional<asio::ssl::context> tls)
      : endpoint_(std::move(endpoint)), tls_(std::move(tls)) {}

  const Endpoint& endpoint() const override { return endpoint_; }

  std::unique_ptr<Socket> Connect(Socket::Handler& handler) override {
    return std::make_unique<AsioSocket>(
        std::make_shared<Stream>(io_, tls_ ? &*tls_ : nullptr, endpoint_, handler));
  }

  void At(Clock::time_point time, std::function<void()> task) override {
    auto timer = std::make_shared<Timer>(io_, time);
    timer->async_wait([timer, task = std::move(task)](error_code) { task(); });
  }

  void RunUntil(Clock::time_point deadline) override {
    io_.restart();
    io_.run_until(deadline);
  }

  void Stop() override { io_.stop(); }

  void Poll() override {
    io_.restart();
    io_.poll();
  }

 private:
  Endpoint endpoint_;
  std::optional<asio::ssl::context> tls_;
  asio::io_context io_{1};
  asio::executor_work_guard<Executor> keep_running_{io_.get_executor()};
};

}  // namespace

absl::StatusOr<std::unique_ptr<EventLoop>> EventLoop::Create(const Endpoint& endpoint) {
  if (!std::ranges::all_of(endpoint.token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError("a token must be one word of printable ASCII");
  }
  std::optional<asio::ssl::context> tls;
  if (endpoint.tls) {
    ABSL_ASSIGN_OR_RETURN(tls, MakeTlsContext(endpoint));
  }
  return std::make_unique<AsioLoop>(endpoint, std::move(tls));
}

}  // namespace inferd::client
