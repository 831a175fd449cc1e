#include "server/models/config.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/json/json.h>
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "proto/model_config.pb.h"
#include "server/base/text.h"

namespace inferd::server {
namespace {

namespace protobuf = google::protobuf;
using inference::ModelConfig;
using inference::ModelInstanceGroup;

constexpr int kMaxNesting = 32;
constexpr int kMaxInstances = 15;

class FirstError final : public protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, int column, absl::string_view message) override {
    status_.Update(absl::InvalidArgumentError(absl::StrCat(
        "config.pbtxt:", line + 1, ":", column + 1, ": ", Printable(message.substr(0, 300)))));
  }
  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
};

std::vector<std::string> RefusedFeatures(const ModelConfig& config) {
  std::vector<std::string> refused;
  const auto refuse_if = [&](bool present, std::string feature) {
    if (present) refused.push_back(std::move(feature));
  };
  const std::string_view platform = config.platform();
  refuse_if(!platform.empty() && platform != "onnxruntime_onnx" && platform != "onnx_onnxv1",
            "platform " + Quoted(platform));
  refuse_if(!config.backend().empty() && config.backend() != "onnxruntime",
            "backend " + Quoted(config.backend()));
  refuse_if(!config.runtime().empty(), "runtime");
  refuse_if(config.has_sequence_batching(), "sequence_batching");
  refuse_if(config.has_ensemble_scheduling(), "ensemble_scheduling");
  refuse_if(config.model_transaction_policy().decoupled(), "model_transaction_policy.decoupled");
  refuse_if(config.batch_input_size() > 0, "batch_input");
  refuse_if(config.batch_output_size() > 0, "batch_output");
  refuse_if(config.model_operations().op_library_filename_size() > 0, "model_operations");
  refuse_if(config.model_repository_agents().agents_size() > 0, "model_repository_agents");
  refuse_if(config.cc_model_filenames_size() > 0, "cc_model_filenames");
  const auto refuse_layouts = [&](const auto& tensor) {
    refuse_if(tensor.is_shape_tensor(), "is_shape_tensor on " + Quoted(tensor.name()));
    refuse_if(tensor.is_non_linear_format_io(),
              "is_non_linear_format_io on " + Quoted(tensor.name()));
  };
  for (const inference::ModelInput& input : config.input()) {
    refuse_layouts(input);
    refuse_if(input.allow_ragged_batch(), "allow_ragged_batch on " + Quoted(input.name()));
  }
  for (const inference::ModelOutput& output : config.output()) refuse_layouts(output);
  return refused;
}

std::vector<std::string> IgnoredFields(const ModelConfig& config) {
  std::set<std::string> ignored;
  const auto ignore_if = [&](bool present, std::string field) {
    if (present) ignored.insert(std::move(field));
  };
  std::vector<const protobuf::FieldDescriptor*> tuning;
  inference::ModelOptimizationPolicy::GetReflection()->ListFields(config.optimization(), &tuning);
  for (const protobuf::FieldDescriptor* field : tuning) {
    const bool has_precision = field->name() == "execution_accelerators";
    ignored.insert(absl::StrCat("optimization.", field->name(),
                                has_precision ? " (but for precision_mode FP16)" : ""));
  }
  ignore_if(config.response_cache().enable(), "response_cache");
  ignore_if(config.metric_tags_size() > 0, "metric_tags");
  ignore_if(config.has_model_metrics(), "model_metrics");
  for (const ModelInstanceGroup& group : config.instance_group()) {
    ignore_if(group.kind() == ModelInstanceGroup::KIND_CPU, "instance_group.kind KIND_CPU");
    ignore_if(group.has_rate_limiter(), "instance_group.rate_limiter");
    ignore_if(group.profile_size() > 0, "instance_group.profile");
    ignore_if(group.passive(), "instance_group.passive");
    ignore_if(group.secondary_devices_size() > 0, "instance_group.secondary_devices");
    ignore_if(!group.host_policy().empty(), "instance_group.host_policy");
  }
  for (const auto& [key, value] : config.parameters()) {
    ignore_if(!key.starts_with("inferd."), "parameter " + Quoted(key));
  }
  return {ignored.begin(), ignored.end()};
}

absl::Status ReadParameters(const ModelConfig& message, Config& config) {
  for (const auto& accelerator :
       message.optimization().execution_accelerators().gpu_execution_accelerator()) {
    const auto mode = accelerator.parameters().find("precision_mode");
    if (accelerator.name() == "tensorrt" && mode != accelerator.parameters().end() &&
        absl::EqualsIgnoreCase(mode->second, "FP16")) {
      config.precision = Precision::kFp16;
    }
  }
  for (const auto& [key, parameter] : message.parameters()) {
    const std::string_view value = parameter.string_value();
    std::string_view complaint;
    if (key == kPrecisionParameter) {
      config.precision = ParsePrecision(value);
      if (!config.precision) complaint = "must be model, tf32 or fp16";
    } else if (key == kPaddingParameter) {
      if (!absl::SimpleAtob(value, &config.pad_to_longest)) complaint = "must be true or false";
    } else if (key.starts_with("inferd.")) {
      complaint = "is not one of inferd's";
    }
    if (!complaint.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("config: parameter ", Quoted(key), " ", complaint));
    }
  }
  return absl::OkStatus();
}

absl::Status ReadInstances(const ModelConfig& message, Config& config) {
  bool everywhere = false;
  for (const ModelInstanceGroup& group : message.instance_group()) {
    if (group.count() < 0) {
      return absl::InvalidArgumentError("config: instance_group.count is negative");
    }
    config.instances = std::max(config.instances, std::min(group.count(), kMaxInstances));
    config.devices.insert(group.gpus().begin(), group.gpus().end());
    everywhere |= group.gpus().empty();
  }
  if (everywhere) config.devices.clear();
  return absl::OkStatus();
}

absl::StatusOr<Config> Interpret(ModelConfig message, bool sets_max_batch_size,
                                 std::string_view model_name) {
  if (const std::vector<std::string> refused = RefusedFeatures(message); !refused.empty()) {
    return absl::UnimplementedError(
        absl::StrCat("config: inferd does not support ", absl::StrJoin(refused, ", ")));
  }
  if (!message.name().empty() && message.name() != model_name) {
    return absl::InvalidArgumentError(absl::StrCat("config: name is ", Quoted(message.name()),
                                                   ", but the folder is ", Quoted(model_name)));
  }
  if (message.max_batch_size() < 0) {
    return absl::InvalidArgumentError("config: max_batch_size is negative");
  }
  message.set_name(model_name);
  Config config{.sets_max_batch_size = sets_max_batch_size,
                .filename = std::string(message.default_model_filename()),
                .ignored = IgnoredFields(message)};
  ABSL_RETURN_IF_ERROR(ReadParameters(message, config));
  ABSL_RETURN_IF_ERROR(ReadInstances(message, config));
  config.message = std::make_shared<const ModelConfig>(std::move(message));
  return config;
}

}  // namespace

absl::StatusOr<std::set<int64_t>> Config::SelectVersions(const ModelFolder& folder) const {
  if (folder.versions.empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "there is no version folder; expected ", Quoted((folder.path / "1/model.onnx").string())));
  }
  const inference::ModelVersionPolicy& policy = message->version_policy();
  std::set<int64_t> versions = folder.versions;
  if (policy.has_specific()) {
    std::erase_if(versions, [&](int64_t version) {
      return !std::ranges::contains(policy.specific().versions(), version);
    });
  } else if (!policy.has_all()) {
    const size_t latest = policy.has_latest() ? policy.latest().num_versions() : 1;
    while (versions.size() > latest) versions.erase(versions.begin());
  }
  if (!versions.empty()) return versions;
  return absl::InvalidArgumentError(
      absl::StrCat("config: version_policy selects none of the versions ",
                   absl::StrJoin(folder.versions, ", ")));
}

absl::StatusOr<Config> ParseConfigText(std::string_view text, std::string_view model_name) {
  ModelConfig message;
  FirstError errors;
  protobuf::TextFormat::ParseInfoTree locations;
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&errors);
  parser.WriteLocationsTo(&locations);
  parser.SetRecursionLimit(kMaxNesting);
  if (!parser.ParseFromString(text, &message)) {
    ABSL_RETURN_IF_ERROR(errors.status());
    return absl::InvalidArgumentError("config.pbtxt does not parse");
  }
  const protobuf::FieldDescriptor* batch_size =
      ModelConfig::descriptor()->FindFieldByNumber(ModelConfig::kMaxBatchSizeFieldNumber);
  return Interpret(std::move(message), locations.GetFieldLocation(batch_size).ok(), model_name);
}

absl::StatusOr<Config> ParseConfigJson(std::string_view json, std::string_view model_name) {
  ModelConfig message;
  protobuf::Struct keys;
  absl::Status status = protobuf::json::JsonStringToMessage(json, &message);
  if (status.ok()) status = protobuf::json::JsonStringToMessage(json, &keys);
  if (!status.ok()) {
    return absl::InvalidArgumentError("config: " + Printable(status.message().substr(0, 300)));
  }
  const bool sets_max_batch_size =
      keys.fields().contains("max_batch_size") || keys.fields().contains("maxBatchSize");
  return Interpret(std::move(message), sets_max_batch_size, model_name);
}

absl::StatusOr<Config> ReadConfig(const ModelFolder& folder) {
  if (folder.config.empty()) return Interpret({}, /*sets_max_batch_size=*/false, folder.name);
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(folder.config));
  return ParseConfigText(text, folder.name);
}

std::optional<Precision> ParsePrecision(std::string_view name) {
  if (name == "model") return Precision::kModel;
  if (name == "tf32") return Precision::kTf32;
  if (name == "fp16") return Precision::kFp16;
  return std::nullopt;
}

}  // namespace inferd::server
