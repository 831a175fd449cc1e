#include "server/base/text.h"

#include <utf8_validity.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace inferd::server {

std::string Printable(std::string_view text) {
  std::string line;
  size_t valid_end = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i >= valid_end) valid_end = i + utf8_range::SpanStructurallyValid(text.substr(i));
    const auto byte = static_cast<unsigned char>(text[i]);
    if (i >= valid_end || absl::ascii_iscntrl(byte)) {
      absl::StrAppendFormat(&line, "\\x%02x", byte);
    } else {
      line += text[i];
    }
  }
  return line;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 200;
  return absl::StrCat("'", Printable(text.substr(0, kLongest)),
                      text.size() > kLongest ? "...'" : "'");
}

std::string JsonString(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string ShapeText(std::span<const int64_t> dims) {
  constexpr size_t kLongest = 32;
  if (dims.size() > kLongest) return absl::StrCat("of rank ", dims.size());
  return absl::StrCat("[", absl::StrJoin(dims, ","), "]");
}

std::string BytesText(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " bytes");
  auto size = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB"}) {
    if (size < 1024) return absl::StrFormat("%.1f %s", size, unit);
    size /= 1024;
  }
  return absl::StrFormat("%.1f GiB", size);
}

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& file, int64_t max_bytes) {
  const auto failure = [&](std::string_view why) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot read ", Quoted(file.string()), ": ", why));
  };
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(file, error);
  if (error) return failure(error.message());
  if (size > static_cast<uintmax_t>(max_bytes)) {
    return failure(absl::StrCat("it is larger than ", BytesText(max_bytes)));
  }
  std::string contents(size, '\0');
  std::ifstream stream(file, std::ios::binary);
  if (!stream) return failure(std::generic_category().message(errno));
  if (!stream.read(contents.data(), static_cast<std::streamsize>(size))) {
    return failure("it ended early");
  }
  return contents;
}

absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& file) {
  ABSL_ASSIGN_OR_RETURN(const std::string contents, ReadFile(file, int64_t{64} << 20));
  if (contents.find('\0') != std::string::npos) {
    return absl::InvalidArgumentError(
        absl::StrCat(Quoted(file.string()), " is not UTF-8 text; if it is UTF-16, save it again"));
  }
  return absl::StrReplaceAll(absl::StripPrefix(contents, "\xEF\xBB\xBF"),
                             {{"\r\n", "\n"}, {"\r", "\n"}});
}

}  // namespace inferd::server
