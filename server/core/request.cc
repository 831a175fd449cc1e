#include "server/core/request.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "server/base/text.h"

namespace inferd::server {

absl::Status Parameters::Add(std::string_view key, Value value) {
  if (entries_.size() >= kMaxParameters) return BadRequest("over ", kMaxParameters, " parameters");
  entries_.emplace_back(key, std::move(value));
  return absl::OkStatus();
}

const Parameters::Value* Parameters::Find(std::string_view key) const {
  for (const auto& [name, value] : entries_) {
    if (name == key) return &value;
  }
  return nullptr;
}

absl::StatusOr<std::optional<uint64_t>> Parameters::Count(std::string_view key) const {
  const Value* value = Find(key);
  if (value == nullptr) return std::nullopt;
  if (const auto* count = std::get_if<uint64_t>(value)) return *count;
  if (const auto* count = std::get_if<int64_t>(value); count != nullptr && *count >= 0) {
    return static_cast<uint64_t>(*count);
  }
  return BadRequest("parameter '", key, "' must be a whole number that is not negative");
}

absl::StatusOr<std::optional<bool>> Parameters::Flag(std::string_view key) const {
  const Value* value = Find(key);
  if (value == nullptr) return std::nullopt;
  if (const auto* flag = std::get_if<bool>(value)) return std::optional<bool>(*flag);
  return BadRequest("parameter '", key, "' must be true or false");
}

absl::StatusOr<std::optional<std::string_view>> Parameters::Text(std::string_view key) const {
  const Value* value = Find(key);
  if (value == nullptr) return std::nullopt;
  if (const auto* text = std::get_if<std::string>(value)) return std::string_view(*text);
  return BadRequest("parameter '", key, "' must be a string");
}

absl::StatusOr<std::optional<int64_t>> ParseVersion(std::string_view text) {
  if (text.empty()) return std::nullopt;
  int64_t version = 0;
  if (std::ranges::all_of(text, absl::ascii_isdigit) && absl::SimpleAtoi(text, &version)) {
    return version;
  }
  return BadRequest("model version ", Quoted(text), " is not a whole number");
}

}  // namespace inferd::server
