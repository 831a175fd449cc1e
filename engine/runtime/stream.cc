#include "engine/runtime/stream.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <variant>

#include "absl/debugging/leak_check.h"
#include "absl/memory/memory.h"
#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "engine/runtime/memory_plan.h"

namespace inferd {

absl::StatusOr<std::unique_ptr<Stream>> Stream::Create(Device* device) {
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<Queue> queue, device->CreateQueue());
  return absl::WrapUnique(new Stream(std::move(queue)));
}

Stream::Stream(std::unique_ptr<Queue> queue) : queue_(std::move(queue)) {}

Stream::~Stream() {
  // A recording may neither die while it runs nor outlive its queue, and only the queue's own end
  // waits without a deadline.
  if (hung_) absl::IgnoreLeak(new auto(std::move(in_flight_)));
}

void Stream::Add(Dispatch dispatch) {
  pending_.emplace_back(std::move(dispatch));
  ++dispatches_;
}

void Stream::AddCopy(BufferOffset from, BufferOffset to, int64_t bytes) {
  if (bytes > 0) pending_.emplace_back(Copy{from, to, static_cast<size_t>(bytes)});
}

void Stream::AddTransfer(BufferOffset from, BufferOffset to, int64_t bytes) {
  Copy* last = pending_.empty() ? nullptr : std::get_if<Copy>(&pending_.back());
  if (last != nullptr && bytes > 0) {
    const size_t stride = Aligned(static_cast<int64_t>(last->bytes));
    const auto follows = [&](BufferOffset earlier, BufferOffset later) {
      return earlier.buffer == later.buffer && earlier.offset + stride == later.offset;
    };
    if (follows(last->from, from) && follows(last->to, to)) {
      last->bytes = stride + bytes;
      return;
    }
  }
  AddCopy(from, to, bytes);
}

absl::StatusOr<std::shared_ptr<const Recording>> Stream::Flush() {
  ++flushes_;
  const std::vector<Command> commands = std::exchange(pending_, {});
  std::shared_ptr<const Recording> recording;
  if (!commands.empty() && times_ != nullptr) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<absl::Duration> times, queue_->Time(commands));
    times_->insert(times_->end(), times.begin(), times.end());
  } else if (!commands.empty()) {
    ABSL_ASSIGN_OR_RETURN(recording, queue_->Record(commands));
    ABSL_RETURN_IF_ERROR(Submit(recording));
  }
  ABSL_RETURN_IF_ERROR(Wait());
  return recording;
}

absl::Status Stream::Submit(std::shared_ptr<const Recording> recording) {
  in_flight_.push_back(std::move(recording));
  const absl::Status submitted = queue_->Submit(*in_flight_.back());
  // Part of it may have started, and must end before the caller frees anything.
  if (!submitted.ok()) {
    ABSL_RETURN_IF_ERROR(Wait());
  }
  return submitted;
}

absl::Status Stream::Wait() {
  if (in_flight_.empty()) return absl::OkStatus();
  const absl::Status status = queue_->Wait(absl::Now() + patience_);
  hung_ = absl::IsDeadlineExceeded(status);
  if (!hung_) in_flight_.clear();
  return status;
}

absl::StatusOr<Uploader> Uploader::Create(Allocator* allocator, Stream* stream,
                                          int64_t expected_bytes) {
  // Large enough that a flush costs little beside the copying. Pinning more would hold up other
  // models, since a driver may launch nothing meanwhile.
  constexpr int64_t kMostBytes = 1 << 20;
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Buffer> staging,
                        allocator->Allocate(std::min(expected_bytes, kMostBytes), Memory::kPinned));
  return Uploader(stream, std::move(staging));
}

Uploader::Uploader(Stream* stream, std::shared_ptr<Buffer> staging)
    : stream_(stream), staging_(std::move(staging)) {}

absl::Status Uploader::Upload(std::span<const std::byte> bytes, BufferOffset to) {
  while (!bytes.empty()) {
    if (used_ >= staging_->size()) {
      ABSL_RETURN_IF_ERROR(stream_->Flush().status());
      used_ = 0;
    }
    const size_t piece = std::min(bytes.size(), staging_->size() - used_);
    std::memcpy(staging_->data() + used_, bytes.data(), piece);
    stream_->AddTransfer({staging_.get(), used_}, to, static_cast<int64_t>(piece));
    used_ += Aligned(static_cast<int64_t>(piece));
    to.offset += piece;
    bytes = bytes.subspan(piece);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<Buffer>> AllocateZeros(Allocator& allocator, Stream& stream,
                                                      int64_t bytes) {
  ABSL_ASSIGN_OR_RETURN(std::shared_ptr<Buffer> zeros, allocator.Allocate(bytes, Memory::kDevice));
  ABSL_ASSIGN_OR_RETURN(const auto pinned, allocator.Allocate(bytes, Memory::kPinned));
  std::memset(pinned->data(), 0, bytes);
  stream.AddCopy({pinned.get(), 0}, {zeros.get(), 0}, bytes);
  ABSL_RETURN_IF_ERROR(stream.Flush().status());
  return zeros;
}

}  // namespace inferd
