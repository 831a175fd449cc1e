// Which levels of load a benchmark visits.

#ifndef INFERD_CLIENT_INFERCTL_LEVELS_H_
#define INFERD_CLIENT_INFERCTL_LEVELS_H_

#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace inferd::client {

// "8", "1,4,16", "1:64" (doubling) or "100:500:100" (in steps). A range includes both ends.
// `whole` asks for whole numbers.
absl::StatusOr<std::vector<double>> ParseLevels(std::string_view text, bool whole);

struct Trial {
  bool passed = false;
  double throughput = 0;
};

// Looks for the highest level that passes: doubles from `start` until one fails, then bisects to
// within 10%. It also ends when three doublings gain no throughput, or `run` returns nothing.
void SearchLevels(double start, bool whole, absl::FunctionRef<std::optional<Trial>(double)> run);

}  // namespace inferd::client

#endif  // INFERD_CLIENT_INFERCTL_LEVELS_H_
