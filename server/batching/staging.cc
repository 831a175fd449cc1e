#include "server/batching/staging.h"

#include <algorithm>
#include <atomic>

#include "server/base/guarded_copy.h"

namespace inferd::server {
namespace {

// About 100 us of copying, which is what it costs to wake a helper.
constexpr size_t kBytesPerThread = size_t{1} << 20;

// `from` goes to the start of `to`, and zeros to the rest.
struct Transfer {
  std::span<const std::byte> from;
  std::span<std::byte> to;
  bool is_bool = false;
};

bool Perform(const Transfer& transfer) {
  if (!GuardedCopy(transfer.to.data(), transfer.from.data(), transfer.from.size())) return false;
  std::ranges::fill(transfer.to.subspan(transfer.from.size()), std::byte{0});
  if (transfer.is_bool) {  // Kernels rely on 0 or 1, and clients send any byte.
    for (std::byte& value : transfer.to) value = std::min(value, std::byte{1});
  }
  return true;
}

void AddTransfers(const Tensor& tensor, std::span<std::byte> to, std::vector<Transfer>& transfers) {
  const bool is_bool = tensor.dtype == DType::kBool;
  if (to.size() == tensor.bytes.size()) {
    for (size_t at = 0; at < to.size(); at += kBytesPerThread) {
      const size_t size = std::min(kBytesPerThread, to.size() - at);
      transfers.push_back({tensor.bytes.subspan(at, size), to.subspan(at, size), is_bool});
    }
    return;
  }
  const size_t from_row = tensor.bytes.size() / tensor.dims[0];
  const size_t to_row = to.size() / tensor.dims[0];
  for (int64_t row = 0; row < tensor.dims[0]; ++row) {
    transfers.push_back({tensor.bytes.subspan(row * from_row, from_row),
                         to.subspan(row * to_row, to_row), is_bool});
  }
}

}  // namespace

absl::Status FillStaging(std::span<const Part> parts, std::span<const Dims> dims,
                         std::span<const std::span<std::byte>> staging, ThreadPool& helpers) {
  std::vector<Transfer> transfers;
  size_t total_bytes = 0;
  for (size_t input = 0; input < dims.size(); ++input) {
    std::span<std::byte> room =
        staging[input].first(ElementCount(dims[input]) * SizeOf(parts[0][input].dtype));
    total_bytes += room.size();
    if (parts.size() == 1) {
      AddTransfers(parts[0][input], room, transfers);
      continue;
    }
    const size_t row_bytes = room.size() / dims[input][0];
    for (const Part& part : parts) {
      const size_t size = row_bytes * part[input].dims[0];
      AddTransfers(part[input], room.first(size), transfers);
      room = room.subspan(size);
    }
  }
  std::atomic<bool> intact = true;
  helpers.ParallelFor(transfers.size(), total_bytes / (2 * kBytesPerThread), [&](size_t i) {
    if (!Perform(transfers[i])) intact = false;
  });
  if (intact) return absl::OkStatus();
  return absl::InvalidArgumentError("an input's shared memory was truncated by its owner");
}

}  // namespace inferd::server
