#include <nlohmann/json.hpp>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/graph/dtype.h"
#include "engine/runtime/inspect.h"
#include "server/base/text.h"
#include "server/commands/commands.h"

namespace inferd {
namespace {

using Json = nlohmann::ordered_json;

struct Verdict {
  const ModelFile* file = nullptr;
  std::vector<std::string> problems;  // The config's and the model's, so that one pass shows all.
  absl::StatusOr<Inspection> inspection = absl::NotFoundError("there is no model file");

  const Inspection::Plan* plan() const {
    return inspection.ok() && inspection->plan ? &*inspection->plan : nullptr;
  }
};

Verdict Judge(const ModelFile& file) {
  Verdict verdict{&file};
  if (!file.config.ok()) verdict.problems.emplace_back(file.config.message());
  if (!file.config.ok() && file.path.empty()) return verdict;
  verdict.inspection = InspectModel(file.path, file.options.precision);
  if (!verdict.inspection.ok())
    verdict.problems.emplace_back(verdict.inspection.status().message());
  return verdict;
}

std::string_view KindName(BatchVerdict::Kind kind) {
  switch (kind) {
    case BatchVerdict::kIndependent:
      return "independent";
    case BatchVerdict::kMixes:
      return "mixes";
    case BatchVerdict::kUnproven:
      return "unproven";
    case BatchVerdict::kNoBatchAxis:
      break;
  }
  return "no_batch_axis";
}

void PrintText(const Verdict& verdict, std::ostream& out) {
  const auto line = [&](std::string_view label, std::string_view text) {
    out << absl::StrFormat("  %-9s%s\n", label, server::Printable(text));
  };
  const Inspection::Plan* plan = verdict.plan();
  std::string_view headline = plan != nullptr ? "will run" : "will load";
  if (!verdict.problems.empty()) headline = "will not run";
  out << server::Printable(verdict.file->name) << ": " << headline << "\n";
  for (const std::string& problem : verdict.problems) line("because", problem);
  if (verdict.inspection.ok()) {
    const auto tensors = [&](std::string_view label, const std::vector<TensorSpec>& specs) {
      for (const TensorSpec& spec : specs) {
        line(label,
             absl::StrCat(spec.name, " ", DTypeName(spec.dtype), server::ShapeText(spec.dims)));
      }
    };
    tensors("input", verdict.inspection->signature.inputs);
    tensors("output", verdict.inspection->signature.outputs);
    if (plan == nullptr) {
      line("note", "it has all its operators, but only a request can show what sizes it takes");
    }
  }
  if (plan != nullptr) {
    const bool batches = plan->batching.kind == BatchVerdict::kIndependent;
    line("batches", batches ? "yes" : absl::StrCat("no: ", plan->batching.reason));
    const std::string sizes =
        absl::StrJoin(plan->input_dims, " ", [](std::string* text, const Dims& dims) {
          absl::StrAppend(text, server::ShapeText(dims));
        });
    line("memory", absl::StrCat(server::BytesText(plan->weight_bytes), " of weights, and ",
                                server::BytesText(plan->run_bytes), " for a run on ", sizes));
    line("kernels", absl::StrCat(plan->kernels));
    if (plan->needs_fp64) line("note", "it needs a device with fp64");
  }
  for (const std::string& note : verdict.file->notes) line("note", note);
}

Json ToJson(const Verdict& verdict) {
  Json json = {{"name", verdict.file->name},
               {"path", verdict.file->path.string()},
               {"runs", verdict.problems.empty()},
               {"problems", verdict.problems},
               {"notes", verdict.file->notes}};
  if (const Inspection::Plan* plan = verdict.plan()) {
    json["batching"] = KindName(plan->batching.kind);
    json["batching_reason"] = plan->batching.reason;
    json["weight_bytes"] = plan->weight_bytes;
    json["run_bytes"] = plan->run_bytes;
    json["run_shapes"] = plan->input_dims;
    json["kernels"] = plan->kernels;
    json["needs_fp64"] = plan->needs_fp64;
  }
  return json;
}

}  // namespace

absl::Status CheckCommand(const CheckOptions& options, std::ostream& out) {
  Json report = Json::array();
  int refused = 0;
  for (const ModelFile& file : options.models) {
    const Verdict verdict = Judge(file);
    if (!verdict.problems.empty()) ++refused;
    if (options.json) {
      report.push_back(ToJson(verdict));
    } else {
      PrintText(verdict, out);
      out.flush();
    }
  }
  if (options.json) out << report.dump(2, ' ', false, Json::error_handler_t::replace) << "\n";
  if (refused == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(refused, " of ", options.models.size(), " models will not run"));
}

}  // namespace inferd
