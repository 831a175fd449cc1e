// Keeps text from models and requests harmless in errors, logs and JSON.

#ifndef INFERD_SERVER_BASE_TEXT_H_
#define INFERD_SERVER_BASE_TEXT_H_

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace inferd::server {

// One line of valid UTF-8: control characters and stray bytes become \xNN.
std::string Printable(std::string_view text);

// Printable, shortened if long, and in single quotes.
std::string Quoted(std::string_view text);

// A JSON string literal.
std::string JsonString(std::string_view text);

std::string ShapeText(std::span<const int64_t> dims);  // "[1,3,224,224]"
std::string BytesText(int64_t bytes);                  // "1.5 GiB"

// The contents of a regular file of at most `max_bytes`.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& file, int64_t max_bytes);

// As ReadFile(), without a byte order mark and with "\n" for every line ending.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& file);

}  // namespace inferd::server

#endif  // INFERD_SERVER_BASE_TEXT_H_
