#ifndef INFERD_ENGINE_RUNTIME_STREAM_H_
#define INFERD_ENGINE_RUNTIME_STREAM_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "backends/device.h"
#include "engine/runtime/memory.h"

namespace inferd {

// A queue, and the commands gathered for it. One thread at a time may use it.
class Stream {
 public:
  static absl::StatusOr<std::unique_ptr<Stream>> Create(Device* device);
  ~Stream();  // Lasts as long as any work that is still running.

  // How long a wait may last before the device counts as hung.
  void set_patience(absl::Duration patience) { patience_ = patience; }

  // While `times` is not null, Flush() records nothing and appends each command's time to it.
  void set_timer(std::vector<absl::Duration>* times) { times_ = times; }
  size_t next_time() const { return times_->size() + pending_.size(); }  // Where in `times`.

  void Add(Dispatch dispatch);
  int64_t dispatches() const { return dispatches_; }
  void AddCopy(BufferOffset from, BufferOffset to, int64_t bytes);

  // A copy between pinned and device memory that may also cover the padding after it, and so joins
  // the one before if they are neighbours on both sides.
  void AddTransfer(BufferOffset from, BufferOffset to, int64_t bytes);

  size_t pending() const { return pending_.size(); }
  void Discard() { pending_.clear(); }

  // Runs the pending commands and waits for them and all before. Returns their recording, if there
  // is one, which must not outlive the stream.
  absl::StatusOr<std::shared_ptr<const Recording>> Flush();
  int64_t flushes() const { return flushes_; }

  // Runs a recording of this stream again, without waiting.
  absl::Status Submit(std::shared_ptr<const Recording> recording);
  absl::Status Wait();

  // Whether the last wait gave up on work, which still needs its buffers and kernels.
  bool hung() const { return hung_; }

 private:
  explicit Stream(std::unique_ptr<Queue> queue);

  std::unique_ptr<Queue> queue_;
  std::vector<Command> pending_;
  std::vector<std::shared_ptr<const Recording>> in_flight_;
  absl::Duration patience_ = absl::Minutes(2);
  std::vector<absl::Duration>* times_ = nullptr;
  int64_t flushes_ = 0;
  int64_t dispatches_ = 0;
  bool hung_ = false;
};

// Moves host bytes to the device through a bounded amount of pinned memory.
class Uploader {
 public:
  // `expected_bytes` sizes the staging. The stream must be flushed before the uploader dies.
  static absl::StatusOr<Uploader> Create(Allocator* allocator, Stream* stream,
                                         int64_t expected_bytes);

  // Adds copies to the stream, and flushes it whenever the staging is full. `to` must be aligned.
  absl::Status Upload(std::span<const std::byte> bytes, BufferOffset to);

 private:
  Uploader(Stream* stream, std::shared_ptr<Buffer> staging);

  Stream* stream_;
  std::shared_ptr<Buffer> staging_;
  size_t used_ = 0;
};

// Device memory that is all zeros. Flushes the stream.
absl::StatusOr<std::shared_ptr<Buffer>> AllocateZeros(Allocator& allocator, Stream& stream,
                                                      int64_t bytes);

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_STREAM_H_
