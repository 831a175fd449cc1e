#include "engine/runtime/profile.h"

#include <filesystem>
#include <fstream>
#include <memory>
#include <ostream>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "engine/onnx/onnx_model.h"
#include "engine/runtime/compiled_model.h"
#include "engine/runtime/context.h"
#include "engine/runtime/probes.h"
#include "engine/runtime/symbols.h"
#include "server/commands/commands.h"
#include "server/commands/profile_inputs.h"
#include "server/commands/profile_report.h"

namespace inferd {
namespace {

absl::Status WriteFile(const std::filesystem::path& path, std::string_view contents) {
  std::error_code ignored;  // Opening the file will tell.
  std::filesystem::create_directories(path.parent_path(), ignored);
  std::ofstream file(path, std::ios::binary);
  file << contents;
  file.close();
  return file ? absl::OkStatus()
              : absl::PermissionDeniedError(absl::StrCat("cannot write ", path.string()));
}

std::string SourceText(const KernelProfile& kernel) {
  const KernelSource& source = kernel.source;
  std::string text = absl::StrFormat("// %s\n// tiling %s, %d threads, %d groups\n", kernel.shapes,
                                     kernel.tiling, source.threads, kernel.groups);
  for (const SharedArray& array : source.shared) {
    absl::StrAppendFormat(&text, "// shared %s %s[%d]\n", array.type, array.name, array.length);
  }
  return absl::StrCat(text, "\n", source.functions, "\n", source.name, " {\n", source.body, "}\n");
}

absl::Status WriteCaseFiles(const ProfileOptions& options, size_t number, const Profile& profile) {
  const std::string folder = absl::StrCat(number);
  for (size_t i = 0; !options.save_outputs.empty() && i < profile.outputs.size(); ++i) {
    const std::span<const std::byte> bytes = profile.outputs[i].bytes;
    ABSL_RETURN_IF_ERROR(
        WriteFile(options.save_outputs / folder / absl::StrCat("output_", i, ".bin"),
                  {reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
  }
  for (size_t i = 0; !options.dump_kernels.empty() && i < profile.kernels.size(); ++i) {
    const KernelProfile& kernel = profile.kernels[i];
    const std::string name = absl::StrFormat("%03d_%s.txt", i, kernel.source.name);
    ABSL_RETURN_IF_ERROR(WriteFile(options.dump_kernels / folder / name, SourceText(kernel)));
  }
  return absl::OkStatus();
}

// The cases' sizes, found before the model is loaded.
absl::StatusOr<std::vector<std::vector<Dims>>> PeekShapes(const ProfileOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<OnnxModel> model, OnnxModel::Load(options.model));
  const absl::StatusOr<Graph> graph = model->LowerWithGuessedSizes();
  const auto example = graph.ok() ? InputDims(*graph, graph->examples) : std::vector<Dims>();
  return ChooseShapes(model->signature(), example, options.shapes, options.inputs);
}

absl::StatusOr<Profile> ProfileCase(const ProfileOptions& options, CompiledModel& model,
                                    std::span<const Dims> dims, size_t number) {
  // This refuses absurd sizes before inputs of those sizes are made.
  const absl::Time start = absl::Now();
  ABSL_RETURN_IF_ERROR(model.Prepare(dims).status());
  const absl::Duration prepare = absl::Now() - start;
  // Integers are mostly indices into tables whose sizes are not declared.
  absl::StatusOr<Profile> profile;
  for (const int integer_limit : {100, 2, 1}) {
    ABSL_ASSIGN_OR_RETURN(
        const std::vector<Tensor> inputs,
        MakeInputs(model.signature(), dims, options.inputs, number, integer_limit));
    profile = ProfileModel(model, inputs, options.runs);
    if (!absl::IsInvalidArgument(profile.status())) break;
  }
  if (profile.ok()) profile->prepare = prepare;
  return profile;
}

}  // namespace

absl::Status ProfileCommand(const ProfileOptions& options, std::ostream& out) {
  ABSL_ASSIGN_OR_RETURN(std::vector<std::unique_ptr<Device>> devices, OpenDevices(options.devices));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Accelerator> accelerator,
                        Accelerator::Create(std::move(devices.front()), options.accelerator));
  DeviceContext& context = accelerator->context();
  for (const RejectedUnit& rejected : accelerator->rejected_units()) {
    if (accelerator->info().is_cpu) break;
    context.warn(absl::StrCat("not using ", MatrixUnitName(rejected.unit), ": ", rejected.reason));
  }

  ModelOptions model_options = options.model_options;
  if (options.tune_for_shapes) {
    ABSL_ASSIGN_OR_RETURN(model_options.tuning_shapes, PeekShapes(options));
  }
  std::string tuning_log;
  if (!options.tuning_log.empty()) {
    model_options.tuning.log = [&](const TuningRecord& record) {
      tuning_log += TuningJson(record);
    };
  }
  const int64_t compiled = accelerator->compiled_kernels();
  const absl::Time start = absl::Now();
  const auto loaded = CompiledModel::Load(options.model, accelerator.get(), model_options);
  ProfileSetting setting{.device = accelerator->info(),
                         .unit = accelerator->unit(),
                         .load_time = absl::Now() - start,
                         .compiled_kernels = accelerator->compiled_kernels() - compiled};
  if (!options.tuning_log.empty()) {
    ABSL_RETURN_IF_ERROR(WriteFile(options.tuning_log, tuning_log));
  }
  ABSL_RETURN_IF_ERROR(loaded.status());
  CompiledModel& model = **loaded;
  setting.signature = model.signature();
  setting.weight_bytes = model.weight_bytes();
  ABSL_ASSIGN_OR_RETURN(
      const std::vector<std::vector<Dims>> shapes,
      ChooseShapes(model.signature(), model.example_dims(), options.shapes, options.inputs));

  std::vector<ProfiledCase> cases;
  absl::Status status;
  for (const std::vector<Dims>& dims : shapes) {
    absl::StatusOr<Profile> profile = ProfileCase(options, model, dims, cases.size());
    status = profile.ok() ? WriteCaseFiles(options, cases.size(), *profile) : profile.status();
    if (!status.ok()) break;
    cases.push_back({dims, *std::move(profile)});
  }
  if (cases.empty()) return status;

  // Last, since a GPU that has been run flat out is slower for a while.
  if (const auto ceilings = MeasureCeilings(context, accelerator->unit()); ceilings.ok()) {
    setting.ceilings = *ceilings;
  } else {
    context.warn(
        absl::StrCat("cannot measure the device's ceilings: ", ceilings.status().message()));
  }
  for (const ProfiledCase& one : cases) {
    out << (options.json ? ProfileJson(setting, one) : ProfileText(setting, one));
  }
  if (!options.trace.empty()) status.Update(WriteFile(options.trace, TraceJson(setting, cases)));
  return status;
}

}  // namespace inferd
