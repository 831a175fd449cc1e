#include "engine/runtime/saved_variants.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace inferd {
namespace {

bool ParseNumbers(std::string_view text, std::vector<int64_t>& numbers) {
  for (const std::string_view word : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(word, &numbers.emplace_back())) return false;
  }
  return true;
}

}  // namespace

// Lists of numbers, separated by semicolons: the flag, the reads, then each input's sizes.
std::string SavedVariant::ToString() const {
  std::string line =
      absl::StrCat(without_fp16 ? "1" : "0", ";", absl::StrJoin(example.read_sizes, ","));
  for (const Dims& dims : example.input_dims) absl::StrAppend(&line, ";", absl::StrJoin(dims, ","));
  return line + "\n";
}

std::vector<SavedVariant> ParseSavedVariants(std::string_view text) {
  std::vector<SavedVariant> variants;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, ';');
    SavedVariant variant{.without_fp16 = fields[0] == "1"};
    if (fields.size() < 2 || !ParseNumbers(fields[1], variant.example.read_sizes)) continue;
    const auto parse_dims = [&](std::string_view field) {
      return ParseNumbers(field, variant.example.input_dims.emplace_back());
    };
    if (std::ranges::all_of(std::span(fields).subspan(2), parse_dims)) {
      variants.push_back(std::move(variant));
    }
  }
  return variants;
}

}  // namespace inferd
