#include "engine/runtime/memory.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace inferd {

Allocator::Allocator(Device* device) : device_(device), limit_(device->info().memory_bytes) {}

absl::StatusOr<std::shared_ptr<Buffer>> Allocator::Allocate(int64_t bytes, Memory where) {
  bytes = Aligned(std::max<int64_t>(bytes, 1));
  int64_t before = allocated_;
  do {
    if (bytes > limit_ - before) {
      return absl::ResourceExhaustedError(absl::StrCat("out of memory: ", bytes,
                                                       " more bytes are needed, and ", before,
                                                       " are in use of the ", limit(), " allowed"));
    }
  } while (!allocated_.compare_exchange_weak(before, before + bytes));

  absl::StatusOr<std::unique_ptr<Buffer>> buffer = device_->Allocate(bytes, where);
  if (!buffer.ok()) {
    allocated_ -= bytes;
    return buffer.status();
  }
  return std::shared_ptr<Buffer>(buffer->release(), [this, bytes](Buffer* spent) {
    std::default_delete<Buffer>()(spent);
    allocated_ -= bytes;
  });
}

absl::Status Allocator::CheckPossible(int64_t bytes) const {
  if (bytes <= limit_) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("out of memory: a run of this size needs ",
                                                   bytes, " bytes, and the limit is ", limit()));
}

int64_t Arena::BytesFor(const Layout& layout) {
  const int64_t bytes = Aligned(std::max<int64_t>(layout.bytes, 1));
  const int64_t unit = Aligned(static_cast<int64_t>(std::bit_floor<uint64_t>(bytes)) / 16);
  const int64_t whole_chunks = (bytes + layout.chunk_bytes - 1) / layout.chunk_bytes;
  return std::min((bytes + unit - 1) / unit * unit, whole_chunks * layout.chunk_bytes);
}

bool Arena::Holds(const Layout& layout) const {
  return !chunks_.empty() && layout.bytes <= bytes_ && layout.chunk_bytes == chunk_bytes_;
}

absl::Status Arena::Reserve(const Layout& layout) {
  if (Holds(layout)) return absl::OkStatus();
  const int64_t bytes = BytesFor(layout);
  ABSL_RETURN_IF_ERROR(allocator_->CheckPossible(bytes));
  chunks_.clear();
  bytes_ = 0;
  std::vector<std::shared_ptr<Buffer>> chunks;
  for (int64_t left = bytes; left > 0; left -= layout.chunk_bytes) {
    ABSL_ASSIGN_OR_RETURN(chunks.emplace_back(),
                          allocator_->Allocate(std::min(left, layout.chunk_bytes), where_));
  }
  chunks_ = std::move(chunks);
  chunk_bytes_ = layout.chunk_bytes;
  bytes_ = bytes;
  return absl::OkStatus();
}

BufferOffset Arena::At(int64_t offset) const {
  return {chunks_[offset / chunk_bytes_].get(), static_cast<size_t>(offset % chunk_bytes_)};
}

std::byte* Arena::Data(int64_t offset) const {
  const BufferOffset place = At(offset);
  return place.buffer->data() + place.offset;
}

}  // namespace inferd
