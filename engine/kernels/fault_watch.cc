#include "engine/kernels/fault_watch.h"

#include <cstddef>
#include <cstdint>

#include "absl/strings/str_format.h"
#include "engine/kernels/generate.h"

namespace inferd {

void FaultWatch::CheckIndex(std::string_view valid) {
  if (bad_index_.empty()) bad_index_ = code_.TopVar("bool", "false");
  code_.Line("%1$s = %1$s || !%2$s;", bad_index_, valid);
}

void FaultWatch::CheckNarrowing(const Lanes& values, bool allow_infinities) {
  if (peak_.empty()) peak_ = code_.TopVar("float", "0.0f");
  Lanes sizes;
  for (const std::string& value : values) {
    sizes.push_back(allow_infinities ? absl::StrFormat("FABS(isinf(%1$s) ? 0.0f : %1$s)", value)
                                     : absl::StrFormat("FABS(%s)", value));
  }
  // In pairs, so that few of the comparisons wait for each other.
  for (size_t i = 0; i + 1 < sizes.size(); i += 2) {
    sizes.push_back(absl::StrFormat("FMAX(%s, %s)", sizes[i], sizes[i + 1]));
  }
  code_.Line("%1$s = FMAX(%1$s, %2$s);", peak_, sizes.back());
}

bool FaultWatch::Report(std::string_view fault_word) {
  const auto report = [&](const std::string& test, uint32_t fault) {
    // Faults come in crowds, and a crowd of atomics on one word is slow.
    code_.If(absl::StrFormat("%s && (LOAD_U32(%s, 0) & %du) == 0u", test, fault_word, fault),
             [&] { code_.Line("ATOMIC_OR_U32(%s, 0, %du);", fault_word, fault); });
  };
  if (!bad_index_.empty()) report(bad_index_, kIndexFault);
  if (!peak_.empty()) report(peak_ + " > 65504.0f", kOverflowFault);
  return !bad_index_.empty() || !peak_.empty();
}

}  // namespace inferd
