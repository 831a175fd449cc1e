#include "client/inferctl/text.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace inferd::client {

std::string Figure(double value) {
  if (value == 0 || !std::isfinite(value)) return absl::StrCat(value);
  const int decimals = 2 - static_cast<int>(std::floor(std::log10(std::abs(value))));
  return absl::StrFormat("%.*f", std::clamp(decimals, 0, 6), value);
}

std::string ByteSize(uint64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " B");
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double size = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  return absl::StrCat(Figure(size), " ", kUnits[unit]);
}

std::string Printable(std::string_view text) {
  std::string printable(text);
  std::ranges::replace_if(printable, absl::ascii_iscntrl, ' ');
  return printable;
}

std::string TableText(const Table& table) {
  const size_t columns = table.front().size();
  std::vector<size_t> widths(columns);
  std::vector<bool> numeric(columns, true);
  for (const auto& row : table) {
    for (size_t i = 0; i < columns; ++i) {
      widths[i] = std::max(widths[i], row[i].size());
      if (&row != &table.front() && !row[i].empty()) {
        numeric[i] = numeric[i] && (absl::ascii_isdigit(row[i][0]) || row[i][0] == '-');
      }
    }
  }
  std::string text;
  for (const auto& row : table) {
    std::string line;
    for (size_t i = 0; i < columns; ++i) {
      const int width = static_cast<int>(widths[i]);
      absl::StrAppendFormat(&line, "%*s  ", numeric[i] ? width : -width, Printable(row[i]));
    }
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

}  // namespace inferd::client
