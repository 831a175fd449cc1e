#include "backends/common.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <variant>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

namespace inferd {
namespace {

// Waking from a sleep costs tens of microseconds, which stops mattering after about this long.
constexpr absl::Duration kSpinTime = absl::Milliseconds(10);

int64_t SharedBytes(const SharedArray& array) {
  const std::string& type = array.type;
  int64_t element = 4;
  if (type == "float16_t" || type == "ushort") element = 2;
  if (type == "i64" || type == "u64" || type == "double" || type == "u32x2") element = 8;
  if (type == "u32x4") element = 16;
  return element * array.length;
}

bool Holds(const BufferOffset& place, size_t bytes) {
  return place.buffer != nullptr && place.offset <= place.buffer->size() &&
         bytes <= place.buffer->size() - place.offset;
}

absl::Status Check(const Copy& copy) {
  if (!Holds(copy.from, copy.bytes) || !Holds(copy.to, copy.bytes)) {
    return absl::InvalidArgumentError(
        absl::StrCat("a copy of ", copy.bytes, " bytes reaches outside its buffer"));
  }
  if (copy.from.buffer->data() != nullptr && copy.to.buffer->data() != nullptr) {
    return absl::InvalidArgumentError("a copy is between two pinned buffers");
  }
  const auto [first, last] = std::minmax(copy.from.offset, copy.to.offset);
  if (copy.from.buffer == copy.to.buffer && last - first < copy.bytes) {
    return absl::InvalidArgumentError("a copy overlaps itself");
  }
  return absl::OkStatus();
}

absl::Status Check(const Dispatch& dispatch) {
  if (dispatch.kernel == nullptr) return absl::InvalidArgumentError("a dispatch has no kernel");
  const auto& kernel = static_cast<const CompiledKernel&>(*dispatch.kernel);
  const auto error = [&](const auto&... text) {
    return absl::InvalidArgumentError(absl::StrCat("kernel ", kernel.name, " ", text...));
  };
  if (std::ssize(dispatch.buffers) != kernel.num_buffers ||
      std::ssize(dispatch.scalars) != kernel.num_scalars) {
    return error("takes ", kernel.num_buffers, " buffers and ", kernel.num_scalars,
                 " scalars, but got ", dispatch.buffers.size(), " and ", dispatch.scalars.size());
  }
  if (dispatch.groups < 0) return error("got ", dispatch.groups, " groups");
  for (const BufferOffset& place : dispatch.buffers) {
    if (!Holds(place, 0)) return error("got an offset outside its buffer");
    if (place.buffer->data() != nullptr) return error("got a pinned buffer");
    if (place.offset % kBufferAlignment != 0) return error("got misaligned offset ", place.offset);
  }
  return absl::OkStatus();
}

std::string Checksum(std::string_view text, std::string_view binary) {
  const absl::crc32c_t crc = absl::ExtendCrc32c(absl::ComputeCrc32c(text), binary);
  return absl::StrFormat("%08x", static_cast<uint32_t>(crc));
}

}  // namespace

absl::Status CheckAllocation(const DeviceInfo& info, size_t bytes) {
  if (bytes <= static_cast<size_t>(info.max_buffer_bytes)) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("a buffer of ", bytes, " bytes is more than the ", info.max_buffer_bytes,
                   " that ", info.name, " allows"));
}

absl::Status CheckSource(const DeviceInfo& info, const KernelSource& source) {
  const auto within = [&](int64_t count, int least, int most, std::string_view what) {
    if (count >= least && count <= most) return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat("kernel ", source.name, " has ", count, " ",
                                                   what, "; ", info.name, " allows ", least, " to ",
                                                   most));
  };
  int64_t shared_bytes = 0;
  for (const SharedArray& array : source.shared) shared_bytes += SharedBytes(array);
  ABSL_RETURN_IF_ERROR(within(source.threads, 1, info.max_threads, "threads"));
  ABSL_RETURN_IF_ERROR(within(source.num_buffers, 0, info.max_buffers, "buffers"));
  ABSL_RETURN_IF_ERROR(within(shared_bytes, 0, info.max_shared_bytes, "bytes of shared memory"));
  if (source.extension != Extension::kNone && !info.Has(source.extension)) {
    return absl::InvalidArgumentError(
        absl::StrCat("kernel ", source.name, " needs an extension that ", info.name, " lacks"));
  }
  return absl::OkStatus();
}

absl::Status CheckCommands(std::span<const Command> commands) {
  for (const Command& command : commands) {
    ABSL_RETURN_IF_ERROR(std::visit([](const auto& which) { return Check(which); }, command));
  }
  return absl::OkStatus();
}

bool IsEmpty(const Command& command) {
  if (const auto* copy = std::get_if<Copy>(&command)) return copy->bytes == 0;
  return std::get<Dispatch>(command).groups == 0;
}

bool Mentions(const KernelSource& source, std::string_view name) {
  return absl::StrContains(source.functions, name) || absl::StrContains(source.body, name);
}

std::string Seal(std::string_view text, std::string_view binary) {
  return absl::StrCat(Checksum(text, binary), binary);
}

absl::StatusOr<std::string_view> Unseal(std::string_view text, std::string_view sealed) {
  constexpr size_t kDigits = 8;
  const std::string_view binary = sealed.substr(std::min(kDigits, sealed.size()));
  if (!sealed.starts_with(Checksum(text, binary))) {
    return absl::DataLossError("the saved kernel is damaged or comes from other source");
  }
  return binary;
}

bool Spin(const DeviceInfo& info, absl::Time deadline, absl::FunctionRef<bool()> done) {
  if (info.is_cpu) return done();  // The driver needs this core.
  const absl::Time end = std::min(deadline, absl::Now() + kSpinTime);
  while (!done()) {
    if (absl::Now() >= end) return false;
    std::this_thread::yield();
  }
  return true;
}

absl::Status StillRunningError() {
  return absl::DeadlineExceededError("the device did not finish its work in time");
}

std::string FormatUuid(std::span<const uint8_t> bytes) {
  std::string text;
  for (size_t i = 0; i < bytes.size(); ++i) {
    if (i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    absl::StrAppendFormat(&text, "%02x", bytes[i]);
  }
  return text;
}

}  // namespace inferd
