#include "client/inferctl/levels.h"

#include <algorithm>
#include <cmath>
#include <cstddef>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace inferd::client {
namespace {

constexpr size_t kMaxLevels = 1000;

double Lowest(bool whole) { return whole ? 1 : 0.001; }
double Highest(bool whole) { return whole ? 1e5 : 1e8; }

}  // namespace

absl::StatusOr<std::vector<double>> ParseLevels(std::string_view text, bool whole) {
  const auto invalid = [text](std::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat("bad level '", text, "': ", why));
  };
  std::vector<double> levels;
  for (std::string_view item : absl::StrSplit(text, ',')) {
    std::vector<double> range;
    for (std::string_view part : absl::StrSplit(item, ':')) {
      double& number = range.emplace_back();
      if (!absl::SimpleAtod(part, &number) ||
          !(number >= Lowest(whole) && number <= Highest(whole)) ||
          (whole && number != std::floor(number))) {
        return invalid(absl::StrCat("use ", whole ? "whole " : "", "numbers from ", Lowest(whole),
                                    " to ", Highest(whole)));
      }
    }
    const double last = range[range.size() > 1 ? 1 : 0];
    if (range.size() > 3 || last < range[0]) return invalid("a range is LOW:HIGH[:STEP]");
    for (double level = range[0]; level < last * (1 - 1e-9) && levels.size() < kMaxLevels;) {
      levels.push_back(level);
      level += range.size() == 3 ? range[2] : level;
    }
    levels.push_back(last);
  }
  if (levels.size() > kMaxLevels) return invalid(absl::StrCat("over ", kMaxLevels, " levels"));
  return levels;
}

void SearchLevels(double start, bool whole, absl::FunctionRef<std::optional<Trial>(double)> run) {
  double passed = 0;
  double failed = 0;
  double best = 0;
  int without_gain = 0;
  double level = start;
  while (const std::optional<Trial> trial = run(level)) {
    (trial->passed ? passed : failed) = level;
    if (failed == 0) {
      without_gain = trial->throughput > best * 1.03 ? 0 : without_gain + 1;
      best = std::max(best, trial->throughput);
      level *= 2;
      if (without_gain == 3 || level > Highest(whole)) return;
    } else {
      level = whole ? std::floor((passed + failed) / 2) : (passed + failed) / 2;
      if (level == passed || failed - passed <= 0.1 * passed || level < start / 32) return;
    }
  }
}

}  // namespace inferd::client
