#include "server/models/survey.h"

#include <memory>
#include <set>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/onnx/onnx_model.h"
#include "server/models/config.h"
#include "server/models/interface.h"
#include "server/models/scheduling.h"
#include "server/models/trials.h"

namespace inferd::server {
namespace {

absl::Status CheckAgainstModel(const ModelFolder& folder, const Config& config,
                               const ModelDefaults& defaults, ModelFile& model) {
  if (folder.config.empty()) return absl::OkStatus();
  const absl::StatusOr<std::unique_ptr<OnnxModel>> onnx = OnnxModel::Load(model.path);
  if (!onnx.ok()) return absl::OkStatus();  // That is the file's fault, for the command to report.
  const Signature& signature = (*onnx)->signature();
  const int64_t batch_size = MayHaveBatchAxis(signature) ? defaults.max_batch_size : 0;
  ABSL_ASSIGN_OR_RETURN(Interface interface, BuildInterface(config, signature, batch_size,
                                                            /*rows_are_independent=*/false));
  ABSL_RETURN_IF_ERROR(ReadLabels(folder, model.path, interface));
  BatchPolicy policy;
  ABSL_RETURN_IF_ERROR(ApplyScheduling(config, interface, policy));
  if (interface.max_batch_size == 0 && batch_size > 0) {
    model.notes.emplace_back("the config turns batching off");
  }
  if (config.pad_to_longest) model.notes.emplace_back("padding is put to the test at load");
  return ReadWarmup(interface, folder, model.path).status();
}

absl::Status Survey(const Repository& repository, const std::string& name,
                    const ModelDefaults& defaults, bool on_cpu, std::vector<ModelFile>& models) {
  ABSL_ASSIGN_OR_RETURN(const ModelFolder folder, repository.Find(name));
  ABSL_ASSIGN_OR_RETURN(const Config config, ReadConfig(folder));
  ABSL_ASSIGN_OR_RETURN(const std::set<int64_t> versions, config.SelectVersions(folder));
  for (const int64_t version : versions) {
    ModelFile model{.name = versions.size() == 1 ? name : absl::StrCat(name, " version ", version),
                    .options = defaults.EngineOptions(config, on_cpu)};
    ABSL_ASSIGN_OR_RETURN(model.path, folder.ModelFile(version, config.filename));
    if (!config.ignored.empty()) {
      model.notes.push_back("ignores " + absl::StrJoin(config.ignored, ", "));
    }
    model.config = CheckAgainstModel(folder, config, defaults, model);
    models.push_back(std::move(model));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<ModelFile>> SurveyModels(const Repository& repository,
                                                    const ModelDefaults& defaults, bool on_cpu) {
  ABSL_ASSIGN_OR_RETURN(const std::set<std::string> names, repository.Names());
  if (names.empty()) return absl::NotFoundError("there are no models there");
  std::vector<ModelFile> models;
  for (const std::string& name : names) {
    const absl::Status status = Survey(repository, name, defaults, on_cpu, models);
    if (!status.ok()) models.push_back({.name = name, .config = status});
  }
  return models;
}

}  // namespace inferd::server
