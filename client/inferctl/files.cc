#include "client/inferctl/files.h"

#include <array>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <ios>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/tensor.h"

namespace inferd::client {
namespace {

absl::Status FileError(std::string_view verb, const std::string& path, std::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat("cannot ", verb, " '", path, "': ", why));
}

std::string LastError() { return std::generic_category().message(errno); }

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  std::error_code no_size;
  const auto size = std::filesystem::file_size(path, no_size);
  bool too_large = !no_size && size > kMaxMessageBytes;

  std::ifstream file(path, std::ios::binary);
  std::string contents;
  if (!no_size && !too_large) contents.reserve(size);
  std::array<char, 1 << 16> block;
  while (file && !too_large) {
    file.read(block.data(), block.size());
    too_large = contents.append(block.data(), file.gcount()).size() > kMaxMessageBytes;
  }
  if (too_large) return FileError("read", path, "it is past the protocol's limit of 2 GiB");
  if (!file.eof()) return FileError("read", path, LastError());
  return contents;
}

absl::StatusOr<std::vector<std::string>> ReadLines(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  if (absl::StrContains(text, '\0')) return FileError("read", path, "save it as UTF-8 text");
  std::vector<std::string> lines;
  for (std::string_view line : absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"),
                                              absl::ByAnyChar("\r\n"), absl::SkipWhitespace())) {
    lines.emplace_back(absl::StripAsciiWhitespace(line));
  }
  return lines;
}

absl::Status WriteFile(const std::string& path, std::string_view contents) {
  std::ofstream file(path, std::ios::binary);
  file << contents;
  file.close();
  return file ? absl::OkStatus() : FileError("write", path, LastError());
}

}  // namespace inferd::client
