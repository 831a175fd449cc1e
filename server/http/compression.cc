#include "server/http/compression.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "server/base/text.h"
#include "server/core/request.h"

namespace inferd::server {
namespace {

constexpr size_t kMaxBytes = std::numeric_limits<int>::max();  // zlib counts in 32 bits.
constexpr int kMemoryLevel = 8;                                // zlib's default.

// What zlib calls window bits also selects the format.
int Format(std::string_view encoding) {
  return absl::EqualsIgnoreCase(encoding, "gzip") ? MAX_WBITS + 16 : MAX_WBITS;
}

z_stream StreamOver(std::string_view data) {
  z_stream stream = {};
  stream.next_in = reinterpret_cast<const Bytef*>(data.data());
  stream.avail_in = static_cast<uInt>(data.size());
  return stream;
}

void GiveRoom(z_stream& stream, std::string& result, size_t size) {
  result.resize(size);
  stream.next_out = reinterpret_cast<Bytef*>(result.data()) + stream.total_out;
  stream.avail_out = static_cast<uInt>(size - stream.total_out);
}

}  // namespace

absl::StatusOr<std::string> Decompress(std::string_view encoding, std::string_view data,
                                       size_t max_bytes) {
  if (!absl::EqualsIgnoreCase(encoding, "gzip") && !absl::EqualsIgnoreCase(encoding, "deflate")) {
    return absl::UnimplementedError(
        absl::StrCat("Content-Encoding ", Quoted(encoding), " is not gzip or deflate"));
  }
  max_bytes = std::min(max_bytes, kMaxBytes);
  z_stream stream = StreamOver(data.substr(0, kMaxBytes));
  if (inflateInit2(&stream, Format(encoding)) != Z_OK) return absl::InternalError("zlib failed");
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  std::string result;
  int state = Z_OK;
  while (state == Z_OK && stream.total_out <= max_bytes) {
    GiveRoom(stream, result, std::min(2 * (stream.total_out + stream.avail_in + 1), max_bytes + 1));
    state = inflate(&stream, Z_NO_FLUSH);
  }
  if (stream.total_out > max_bytes) {
    return BadRequest("the body expands past the limit of ", max_bytes, " bytes");
  }
  if (state != Z_STREAM_END || stream.avail_in != 0) {
    return BadRequest("the body is not one whole ", encoding, " stream");
  }
  result.resize(stream.total_out);
  return result;
}

std::string_view ChooseEncoding(std::string_view accepted) {
  std::string_view best;
  double best_weight = 0;
  for (const std::string_view item : absl::StrSplit(accepted, ',')) {
    const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(item, ';');
    double weight = 1;
    std::string_view quality = absl::StripAsciiWhitespace(parts.second);
    if (absl::ConsumePrefix(&quality, "q=") && !absl::SimpleAtod(quality, &weight)) continue;
    for (const std::string_view known : {"gzip", "deflate"}) {
      if (weight > best_weight &&
          absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(parts.first), known)) {
        best = known;
        best_weight = weight;
      }
    }
  }
  return best;
}

absl::StatusOr<std::string> Compress(std::string_view encoding, std::string_view data) {
  z_stream stream = StreamOver(data);
  if (data.size() > kMaxBytes || deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, Format(encoding),
                                              kMemoryLevel, Z_DEFAULT_STRATEGY) != Z_OK) {
    return absl::InternalError("zlib failed");
  }
  const absl::Cleanup end = [&] { deflateEnd(&stream); };
  std::string result;
  GiveRoom(stream, result, deflateBound(&stream, data.size()));
  if (deflate(&stream, Z_FINISH) != Z_STREAM_END) return absl::InternalError("zlib failed");
  result.resize(stream.total_out);
  return result;
}

}  // namespace inferd::server
