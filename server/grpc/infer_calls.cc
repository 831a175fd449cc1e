#include "server/grpc/infer_calls.h"

#include <chrono>
#include <deque>
#include <string>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status_macros.h"
#include "server/grpc/infer_messages.h"
#include "server/grpc/wire.h"

namespace inferd::server {
namespace {

using inference::ModelInferRequest;
using inference::ModelInferResponse;
using inference::ModelStreamInferResponse;

constexpr int kListeningCalls = 64;  // For each queue, so that a burst finds calls ready.
constexpr size_t kMaxUnsentPerStream = 1024;
constexpr size_t kMaxUnsentBytesPerStream = size_t{64} << 20;
constexpr size_t kMaxRefusedIdBytes = 1024;

absl::Status CheckUser(const Core& core, const grpc::ServerContext& context) {
  const Access& access = core.options().access;
  return access.token.empty() ? absl::OkStatus()
                              : access.CheckUser(Metadata(context, "authorization"));
}

Clock::time_point DeadlineOf(const grpc::ServerContext& context) {
  const auto left = context.deadline() - std::chrono::system_clock::now();
  return left > std::chrono::years(1) ? kNever : Clock::now() + left;
}

// `request` then refers to the bytes of `message`.
absl::Status Decode(const grpc::ServerContext& context, grpc::ByteBuffer& bytes,
                    ModelInferRequest& message, InferRequest& request) {
  request.deadline = DeadlineOf(context);
  request.message_bytes = bytes.Length();
  ABSL_RETURN_IF_ERROR(Parse(bytes, message));
  return DecodeRequest(message, request);
}

// A client that is slow to read must not keep its inputs in memory as well. Clear() would keep
// them.
void Discard(ModelInferRequest& message, InferRequest& request) {
  ModelInferRequest().Swap(&message);
  request.inputs.clear();
}

// One operation of a call, as a completion queue's tag. While armed, it keeps the call alive.
class Event {
 public:
  using Handler = absl::AnyInvocable<void(bool ok)>;

  void* Arm(Handler handler) {
    handler_ = std::move(handler);
    return this;
  }
  void Disarm() { handler_ = nullptr; }
  void Fire(bool ok) { std::exchange(handler_, nullptr)(ok); }

 private:
  Handler handler_;
};

// What both kinds of call have. Their queue is not shut down while one exists.
class Call {
 public:
  explicit Call(CallQueue* queue) : queue_(*queue) { ++queue_.open_calls; }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { --queue_.open_calls; }

 protected:
  using Receipt = std::unique_ptr<UnsentReplies::Receipt>;

  // The call is cancelled if its client leaves `reply` unread while others need the room.
  absl::StatusOr<Receipt> CountUnsent(const google::protobuf::MessageLite& reply,
                                      std::weak_ptr<Call> self) {
    return queue_.unsent->Add(reply.ByteSizeLong(), [self = std::move(self)] {
      if (const std::shared_ptr<Call> call = self.lock()) call->context_.TryCancel();
    });
  }

  CallQueue& queue_;
  grpc::ServerContext context_;
  Event started_;
  Event ended_;  // It never fires for a call that did not start.
  Event finished_;
};

class UnaryCall final : public Call, public std::enable_shared_from_this<UnaryCall> {
 public:
  using Call::Call;

  static void Listen(CallQueue* queue) {
    const auto call = std::make_shared<UnaryCall>(queue);
    call->context_.AsyncNotifyWhenDone(call->ended_.Arm([call](bool) {
      if (call->context_.IsCancelled()) call->request_.cancelled = true;
    }));
    queue->request_unary(&call->context_, &call->received_, &call->writer_, queue->events.get(),
                         call->started_.Arm([call](bool ok) { call->Start(ok); }));
  }

 private:
  void Start(bool ok) {
    if (!ok) return ended_.Disarm();
    Listen(&queue_);
    absl::Status status = CheckUser(*queue_.core, context_);
    if (status.ok()) status = Decode(context_, received_, message_, request_);
    if (!status.ok()) return Finish(status);
    const SpareThread spare(queue_.thread_on_offer, request_);
    queue_.core->Infer({shared_from_this(), &request_},
                       [this](const absl::StatusOr<InferResponse>& response) { Finish(response); });
  }

  absl::StatusOr<grpc::ByteBuffer> Encode(const absl::StatusOr<InferResponse>& response) {
    ABSL_RETURN_IF_ERROR(response.status());
    ModelInferResponse reply;
    reply.set_id(message_.id());
    ABSL_RETURN_IF_ERROR(EncodeResponse(*response, reply));
    ABSL_ASSIGN_OR_RETURN(receipt_, CountUnsent(reply, weak_from_this()));
    return Serialize(reply);
  }

  void Finish(const absl::StatusOr<InferResponse>& response) {
    const absl::StatusOr<grpc::ByteBuffer> reply = Encode(response);
    received_.Clear();
    Discard(message_, request_);
    void* tag = finished_.Arm([call = shared_from_this()](bool) {});
    if (reply.ok()) {
      writer_.Finish(*reply, grpc::Status::OK, tag);
    } else {
      writer_.FinishWithError(ToGrpc(reply.status()), tag);
    }
  }

  grpc::ByteBuffer received_;
  ModelInferRequest message_;
  InferRequest request_;
  Receipt receipt_;
  grpc::ServerAsyncResponseWriter<grpc::ByteBuffer> writer_{&context_};
};

// Its requests run at once and share batches, but are answered in the order they came.
class StreamCall final : public Call, public std::enable_shared_from_this<StreamCall> {
 public:
  using Call::Call;

  static void Listen(CallQueue* queue) {
    const auto call = std::make_shared<StreamCall>(queue);
    call->context_.AsyncNotifyWhenDone(call->ended_.Arm([call](bool) {
      MutexLock lock(call->mutex_);
      if (call->context_.IsCancelled()) call->Abandon();
    }));
    queue->request_stream(&call->context_, &call->stream_, queue->events.get(),
                          call->started_.Arm([call](bool ok) { call->Start(ok); }));
  }

 private:
  struct Turn {
    grpc::ByteBuffer received;
    ModelInferRequest message;
    InferRequest request;
    grpc::ByteBuffer reply;
    Receipt receipt;
    absl::Status status;
    bool answered = false;
  };

  void Start(bool ok) {
    if (!ok) return ended_.Disarm();
    Listen(&queue_);
    MutexLock lock(mutex_);
    errors_end_stream_ = Metadata(context_, "triton_grpc_error") == "true";
    if (const absl::Status status = CheckUser(*queue_.core, context_); !status.ok()) {
      return Finish(status);
    }
    Advance();
  }

  // Starts whichever of reading, writing and finishing can start now.
  void Advance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (over_) return;
    if (!writing_ && !turns_.empty() && turns_.front()->answered) {
      const std::shared_ptr<Turn> turn = std::move(turns_.front());
      turns_.pop_front();
      unsent_bytes_ -= turn->reply.Length();
      if (!turn->status.ok() && errors_end_stream_) return Finish(turn->status);
      writing_ = true;
      stream_.Write(turn->reply,
                    wrote_.Arm([call = shared_from_this(), turn](bool ok) { call->OnWrite(ok); }));
    }
    if (!reading_ && !read_all_ && turns_.size() < kMaxUnsentPerStream &&
        unsent_bytes_ < kMaxUnsentBytesPerStream) {
      reading_ = true;
      auto turn = std::make_shared<Turn>();
      stream_.Read(&turn->received, read_.Arm([call = shared_from_this(), turn](bool ok) {
        call->OnRead(ok, turn);
      }));
    }
    if (read_all_ && !writing_ && turns_.empty()) Finish(absl::OkStatus());
  }

  void OnRead(bool ok, const std::shared_ptr<Turn>& turn) {
    {
      MutexLock lock(mutex_);
      if (over_) return;
      reading_ = false;
      read_all_ = !ok;
      if (ok) turns_.push_back(turn);
      Advance();
    }
    if (!ok) return;
    const absl::Status status = Decode(context_, turn->received, turn->message, turn->request);
    if (!status.ok()) return OnAnswer(*turn, status);
    const SpareThread spare(queue_.thread_on_offer, turn->request);
    queue_.core->Infer({turn, &turn->request}, [call = shared_from_this(), turn](
                                                   const absl::StatusOr<InferResponse>& response) {
      call->OnAnswer(*turn, response);
    });
  }

  void OnAnswer(Turn& turn, const absl::StatusOr<InferResponse>& response) {
    ModelStreamInferResponse message;
    ModelInferResponse& reply = *message.mutable_infer_response();
    reply.set_id(turn.message.id());
    (*reply.mutable_parameters())["triton_final_response"].set_bool_param(true);
    turn.status = response.ok() ? EncodeResponse(*response, reply) : response.status();
    if (!turn.status.ok()) message.set_error_message(ErrorText(turn.status));
    if (auto receipt = CountUnsent(message, weak_from_this()); receipt.ok()) {
      turn.receipt = *std::move(receipt);
    } else {
      turn.status.Update(receipt.status());
      message.set_error_message(ErrorText(turn.status));
      reply.clear_outputs();
      reply.clear_raw_output_contents();
      if (reply.id().size() > kMaxRefusedIdBytes) reply.clear_id();
    }
    turn.reply = Serialize(message);
    Discard(turn.message, turn.request);
    MutexLock lock(mutex_);
    turn.answered = true;
    unsent_bytes_ += turn.reply.Length();
    Advance();
  }

  void OnWrite(bool ok) {
    MutexLock lock(mutex_);
    writing_ = false;
    if (!ok) Abandon();
    Advance();
  }

  void Finish(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    Abandon();
    stream_.Finish(ToGrpc(status), finished_.Arm([call = shared_from_this()](bool) {}));
  }

  void Abandon() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    over_ = true;
    for (const std::shared_ptr<Turn>& turn : turns_) turn->request.cancelled = true;
    turns_.clear();
  }

  grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer> stream_{&context_};
  Event read_;
  Event wrote_;

  Mutex mutex_;
  std::deque<std::shared_ptr<Turn>> turns_ ABSL_GUARDED_BY(mutex_);
  size_t unsent_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool errors_end_stream_ ABSL_GUARDED_BY(mutex_) = false;
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool read_all_ ABSL_GUARDED_BY(mutex_) = false;
  bool over_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

void CallQueue::Listen() {
  for (int i = 0; i < kListeningCalls; ++i) UnaryCall::Listen(this);
  StreamCall::Listen(this);
}

void CallQueue::Serve() const {
  void* tag = nullptr;
  bool ok = false;
  while (events->Next(&tag, &ok)) static_cast<Event*>(tag)->Fire(ok);
}

}  // namespace inferd::server
