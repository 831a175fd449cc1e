#include "engine/runtime/describe.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/graph/dtype.h"
#include "engine/runtime/symbols.h"

namespace inferd {

std::string DescribeTiling(const Tiling& tiling) {
  return absl::StrCat(tiling.rows, "x", tiling.columns, "x", tiling.depth, " t", tiling.threads,
                      " s", tiling.stages, " /", tiling.splits,
                      tiling.chained ? absl::StrCat(" e", tiling.early_stages, " chained") : "");
}

std::string DescribeShapes(const Step& step, std::span<const int64_t> symbols) {
  const auto describe = [&](const std::vector<Stored>& values) {
    return absl::StrJoin(values, " ", [&](std::string* text, const Stored& value) {
      absl::StrAppend(text, DTypeName(value.dtype), "[",
                      absl::StrJoin(EvaluateShape(value.node->shape, symbols), ","), "]");
    });
  };
  return absl::StrCat(describe(step.inputs), " -> ", describe(step.outputs));
}

absl::Status BlameStep(const Step& step, const absl::Status& error) {
  return {error.code(), absl::StrCat("node ", step.anchor->origin, ": ", error.message())};
}

}  // namespace inferd
