#include "client/wire/grpc_connection.h"

#include <algorithm>
#include <array>
#include <list>
#include <optional>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "client/wire/codec.h"

namespace inferd::client {
namespace {

// A message starts with a "compressed" flag and a big-endian uint32 length.
constexpr size_t kPrefixBytes = 5;
constexpr size_t kFrameHeaderBytes = 9;
constexpr int32_t kMaxFrameBytes = 1 << 20;

std::string_view View(const uint8_t* bytes, size_t size) {
  return {reinterpret_cast<const char*>(bytes), size};
}

nghttp2_nv Header(std::string_view name, std::string_view value) {
  // nghttp2 copies both, and writes to neither.
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

std::string PercentDecode(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    std::string byte;
    const bool escaped = text[i] == '%' && i + 2 < text.size() &&
                         absl::HexStringToBytes(text.substr(i + 1, 2), &byte);
    decoded += escaped ? byte[0] : text[i];
    if (escaped) i += 2;
  }
  return decoded;
}

}  // namespace

struct GrpcConnection::Call {
  struct Outgoing {
    std::string head;
    std::shared_ptr<const Request> request;
    size_t sent = 0;

    size_t unsent() const { return head.size() + request->body.size() - sent; }
  };

  void Receive(std::string_view bytes) {
    while (!bytes.empty()) {
      if (prefix.size() < kPrefixBytes) {
        const std::string_view part = bytes.substr(0, kPrefixBytes - prefix.size());
        bytes.remove_prefix(part.size());
        if (prefix.append(part).size() < kPrefixBytes) return;
        for (size_t i = 1; i < kPrefixBytes; ++i) {
          missing = (missing << 8) | static_cast<uint8_t>(prefix[i]);
        }
        message.reserve(std::min({missing, keep_bytes, kMaxMessageBytes}));
      }
      const std::string_view part = bytes.substr(0, missing);
      bytes.remove_prefix(part.size());
      message.append(part.substr(0, keep_bytes - message.size()));
      missing -= part.size();
      if (missing > 0) return;
      prefix.clear();
      observer->OnMessage(std::exchange(message, {}));
    }
  }

  Reply Outcome(uint32_t reset_code) const {
    if (grpc_status) {
      return {absl::Status(static_cast<absl::StatusCode>(*grpc_status), grpc_message), true};
    }
    if (http_status != 0 && http_status != 200) return {HttpError(http_status, ""), true};
    return {absl::UnavailableError(absl::StrCat("the server ended the call without a status (",
                                                nghttp2_http2_strerror(reset_code), ")"))};
  }

  std::unique_ptr<Observer> observer;
  size_t keep_bytes = 0;

  std::list<Outgoing> outgoing;
  bool writes_finished = false;

  std::string prefix;
  std::string message;
  size_t missing = 0;  // Of the message being received.
  int http_status = 0;
  std::optional<int> grpc_status;
  std::string grpc_message;
};

// nghttp2's entry points. `self` is the connection.
struct GrpcConnection::Callbacks {
  static GrpcConnection& Of(void* self) { return *static_cast<GrpcConnection*>(self); }

  // Lifts the default of 16 KiB a frame to what the server allows.
  static nghttp2_ssize FrameLength(nghttp2_session*, uint8_t, int32_t, int32_t session_window,
                                   int32_t stream_window, uint32_t max_frame, void*) {
    return std::min(
        {session_window, stream_window, static_cast<int32_t>(max_frame), kMaxFrameBytes});
  }

  static nghttp2_ssize PlanData(nghttp2_session*, int32_t, uint8_t*, size_t room, uint32_t* flags,
                                nghttp2_data_source* source, void*) {
    const Call& call = *static_cast<Call*>(source->ptr);
    if (call.outgoing.empty()) {
      if (!call.writes_finished) return NGHTTP2_ERR_DEFERRED;
      *flags |= NGHTTP2_DATA_FLAG_EOF;
      return 0;
    }
    const size_t unsent = call.outgoing.front().unsent();
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    if (call.writes_finished && call.outgoing.size() == 1 && unsent <= room) {
      *flags |= NGHTTP2_DATA_FLAG_EOF;
    }
    return static_cast<nghttp2_ssize>(std::min(unsent, room));
  }

  static int SendData(nghttp2_session*, nghttp2_frame*, const uint8_t* frame_header, size_t length,
                      nghttp2_data_source* source, void* self) {
    Call& call = *static_cast<Call*>(source->ptr);
    Call::Outgoing& out = call.outgoing.front();
    Socket& socket = *Of(self).socket_;
    socket.Write(View(frame_header, kFrameHeaderBytes), nullptr);
    const size_t head_sent = std::min(out.sent, out.head.size());
    const std::string_view head = std::string_view(out.head).substr(head_sent, length);
    socket.Write(head, nullptr);
    socket.Write(
        std::string_view(out.request->body).substr(out.sent - head_sent, length - head.size()),
        out.request);
    out.sent += length;
    if (out.unsent() == 0) call.outgoing.pop_front();
    return 0;
  }

  static int OnHeader(nghttp2_session*, const nghttp2_frame* frame, const uint8_t* name_bytes,
                      size_t name_size, const uint8_t* value_bytes, size_t value_size, uint8_t,
                      void* self) {
    Call* call = Of(self).Find(frame->hd.stream_id);
    if (call == nullptr) return 0;
    const std::string_view name = View(name_bytes, name_size);
    const std::string_view value = View(value_bytes, value_size);
    int number = 0;
    if (name == ":status" && absl::SimpleAtoi(value, &number)) call->http_status = number;
    if (name == "grpc-status" && absl::SimpleAtoi(value, &number)) call->grpc_status = number;
    if (name == "grpc-message") call->grpc_message = PercentDecode(value);
    return 0;
  }

  static int OnChunk(nghttp2_session*, uint8_t, int32_t id, const uint8_t* bytes, size_t size,
                     void* self) {
    Call* call = Of(self).Find(id);
    if (call != nullptr && call->http_status == 200) call->Receive(View(bytes, size));
    return 0;
  }

  static int OnFrame(nghttp2_session* session, const nghttp2_frame* frame, void* self) {
    const nghttp2_frame_hd& header = frame->hd;
    if (header.type == NGHTTP2_GOAWAY) Of(self).last_accepted_id_ = frame->goaway.last_stream_id;
    // A verdict that comes while we are still sending ends the call.
    if (header.type == NGHTTP2_HEADERS && (header.flags & NGHTTP2_FLAG_END_STREAM) != 0 &&
        nghttp2_session_get_stream_local_close(session, header.stream_id) == 0) {
      nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, header.stream_id, NGHTTP2_CANCEL);
    }
    return 0;
  }

  static int OnStreamClose(nghttp2_session*, int32_t id, uint32_t reset_code, void* self) {
    if (const auto node = Of(self).calls_.extract(id)) {
      const Call& call = *node.mapped();
      call.observer->OnClose(call.Outcome(reset_code), reset_code == NGHTTP2_REFUSED_STREAM);
    }
    return 0;
  }
};

GrpcConnection::GrpcConnection(EventLoop& loop)
    : endpoint_(loop.endpoint()),
      authority_(endpoint_.Authority()),
      authorization_("Bearer " + endpoint_.token),
      socket_(loop.Connect(*this)) {
  nghttp2_session_callbacks* callbacks = nullptr;
  nghttp2_session_callbacks_new(&callbacks);
  nghttp2_session_callbacks_set_data_source_read_length_callback2(callbacks,
                                                                  Callbacks::FrameLength);
  nghttp2_session_callbacks_set_send_data_callback(callbacks, Callbacks::SendData);
  nghttp2_session_callbacks_set_on_header_callback(callbacks, Callbacks::OnHeader);
  nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, Callbacks::OnChunk);
  nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, Callbacks::OnFrame);
  nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, Callbacks::OnStreamClose);
  nghttp2_session* session = nullptr;
  nghttp2_session_client_new(&session, callbacks, this);
  nghttp2_session_callbacks_del(callbacks);
  session_.reset(session);

  // Replies are consumed as they arrive, so flow control would only slow them down.
  const auto settings = std::to_array<nghttp2_settings_entry>({
      {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
      {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, NGHTTP2_MAX_WINDOW_SIZE},
      {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, kMaxFrameBytes},
  });
  nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings.data(), settings.size());
  nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, NGHTTP2_MAX_WINDOW_SIZE);
}

GrpcConnection::~GrpcConnection() = default;

bool GrpcConnection::accepts_calls() const {
  return socket_ && nghttp2_session_check_request_allowed(session_.get()) != 0;
}

int32_t GrpcConnection::Start(std::string_view path, size_t keep_bytes,
                              std::unique_ptr<Observer> observer) {
  const std::array headers = {Header(":method", "POST"),
                              Header(":scheme", endpoint_.tls ? "https" : "http"),
                              Header(":path", path),
                              Header(":authority", authority_),
                              Header("content-type", "application/grpc"),
                              Header("te", "trailers"),
                              Header("authorization", authorization_)};
  auto call = std::make_unique<Call>();
  call->observer = std::move(observer);
  call->keep_bytes = keep_bytes;
  const nghttp2_data_provider2 data = {{.ptr = call.get()}, Callbacks::PlanData};
  const int32_t id =
      nghttp2_submit_request2(session_.get(), nullptr, headers.data(),
                              headers.size() - (endpoint_.token.empty() ? 1 : 0), &data, nullptr);
  calls_.emplace(id, std::move(call));
  return id;
}

void GrpcConnection::Write(int32_t id, std::string_view head,
                           std::shared_ptr<const Request> request) {
  Call* call = Find(id);
  if (call == nullptr) return;
  const size_t length = head.size() + request->body.size();
  std::string prefix(1, '\0');
  for (int shift = 24; shift >= 0; shift -= 8) prefix += static_cast<char>(length >> shift);
  call->outgoing.push_back({std::move(prefix.append(head)), std::move(request)});
  Resume(id);
}

void GrpcConnection::FinishWriting(int32_t id) {
  Call* call = Find(id);
  if (call == nullptr) return;
  call->writes_finished = true;
  Resume(id);
}

GrpcConnection::Call* GrpcConnection::Find(int32_t id) {
  const auto found = calls_.find(id);
  return found == calls_.end() ? nullptr : found->second.get();
}

void GrpcConnection::Resume(int32_t id) {
  nghttp2_session_resume_data(session_.get(), id);  // Fails harmlessly unless it was deferred.
  socket_->WantWrite();
}

void GrpcConnection::OnWritable() {
  const uint8_t* bytes = nullptr;
  nghttp2_ssize size = 0;
  while ((size = nghttp2_session_mem_send2(session_.get(), &bytes)) > 0) {
    socket_->Write(View(bytes, size), nullptr);
  }
  CloseIfOver(size);
}

void GrpcConnection::OnData(std::string_view bytes) {
  if (!std::exchange(heard_from_server_, true) && bytes.starts_with("HTTP/1")) {
    OnClosed(absl::InvalidArgumentError(absl::StrCat(
        authority_, " speaks HTTP, not gRPC: use its gRPC port, or http://", authority_)));
    return;
  }
  const nghttp2_ssize result = nghttp2_session_mem_recv2(
      session_.get(), reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
  if (nghttp2_session_want_write(session_.get()) != 0) socket_->WantWrite();
  CloseIfOver(result);
}

void GrpcConnection::CloseIfOver(nghttp2_ssize result) {
  if (result < 0) {
    OnClosed(absl::UnavailableError(absl::StrCat("HTTP/2 error from ", endpoint_.Url(), ": ",
                                                 nghttp2_strerror(static_cast<int>(result)))));
  } else if (nghttp2_session_want_read(session_.get()) == 0 &&
             nghttp2_session_want_write(session_.get()) == 0) {
    OnClosed(absl::UnavailableError(absl::StrCat(endpoint_.Url(), " ended the HTTP/2 session")));
  }
}

void GrpcConnection::OnClosed(const absl::Status& why) {
  socket_.reset();
  for (const auto& [id, call] : std::exchange(calls_, {})) {
    call->observer->OnClose({why}, id > last_accepted_id_);
  }
  finished_ = true;
}

}  // namespace inferd::client
