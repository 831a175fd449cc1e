#include "server/models/interface.h"

#include <algorithm>
#include <iterator>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "proto/model_config.pb.h"
#include "server/base/text.h"

namespace inferd::server {
namespace {

using inference::ModelConfig;

inference::DataType ConfigType(DType type) {
  inference::DataType value = inference::TYPE_INVALID;
  return inference::DataType_Parse(absl::StrCat("TYPE_", DTypeName(type)), &value)
             ? value
             : inference::TYPE_INVALID;
}

// `pattern`, with its variable sizes taken in order from those of `dims`, which matches `from`.
Dims Transfer(const Dims& dims, const Dims& from, Dims pattern) {
  auto variable = pattern.begin();
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != -1) continue;
    variable = std::find(variable, pattern.end(), -1);
    *variable++ = dims[axis];
  }
  return pattern;
}

int64_t FixedElements(Dims dims) {
  std::erase(dims, -1);
  return ElementCount(dims);
}

template <typename Sizes>
Dims WithBatchAxis(const Sizes& sizes, bool batched) {
  Dims dims(batched ? 1 : 0, -1);
  dims.insert(dims.end(), sizes.begin(), sizes.end());
  return dims;
}

// Completes `entry`, a ModelInput or ModelOutput, from `spec`.
template <typename Entry>
absl::StatusOr<Port> BuildPort(Entry& entry, const TensorSpec& spec, bool batched,
                               std::string_view role) {
  const auto contradiction = [&](const auto&... pieces) {
    return absl::InvalidArgumentError(
        absl::StrCat("config: ", role, " ", Quoted(spec.name), " ", pieces...));
  };
  if (entry.data_type() == inference::TYPE_INVALID) entry.set_data_type(ConfigType(spec.dtype));
  if (entry.data_type() != ConfigType(spec.dtype)) {
    return contradiction("has data_type ", inference::DataType_Name(entry.data_type()),
                         ", but the model's is TYPE_", DTypeName(spec.dtype));
  }
  // A file may understate an output's batch axis, so only the run can contradict the config there.
  if (batched && (spec.dims.empty() || (spec.dims[0] != -1 && role == "input"))) {
    return contradiction("has shape ", ShapeText(spec.dims), " in the model, with no variable ",
                         "first axis, so max_batch_size must be 0");
  }
  if (entry.dims().empty()) {
    entry.mutable_dims()->Add(spec.dims.begin() + (batched ? 1 : 0), spec.dims.end());
  }
  Port port{.name = spec.name, .dtype = spec.dtype, .dims = WithBatchAxis(entry.dims(), batched)};
  if (entry.has_reshape()) port.reshaped = WithBatchAxis(entry.reshape().shape(), batched);
  const Dims& inner = port.reshaped ? *port.reshaped : port.dims;
  const auto is_invalid = [](int64_t size) { return size < -1; };
  if (std::ranges::any_of(port.dims, is_invalid) || std::ranges::any_of(inner, is_invalid)) {
    return contradiction("has a size below -1");
  }
  if (FixedElements(inner) != FixedElements(port.dims) ||
      std::ranges::count(inner, -1) != std::ranges::count(port.dims, -1)) {
    return contradiction("cannot be reshaped from ", ShapeText(port.dims), " to ",
                         ShapeText(inner));
  }
  const auto agree = [](int64_t a, int64_t b) { return a == -1 || b == -1 || a == b; };
  if (!std::ranges::equal(inner, spec.dims, agree)) {
    return contradiction("has shape ", ShapeText(inner), batched ? " with the batch axis" : "",
                         ", but the model's is ", ShapeText(spec.dims));
  }
  return port;
}

template <typename Entries>
absl::StatusOr<std::vector<Port>> BuildPorts(Entries& entries, const std::vector<TensorSpec>& specs,
                                             bool batched, std::string_view role) {
  for (const TensorSpec& spec : specs) {
    const auto is_it = [&](const auto& entry) { return entry.name() == spec.name; };
    if (std::none_of(entries.begin(), entries.end(), is_it)) entries.Add()->set_name(spec.name);
  }
  std::vector<Port> ports;
  for (auto& entry : entries) {
    const auto spec = std::ranges::find(specs, entry.name(), &TensorSpec::name);
    if (spec == specs.end()) {
      const auto name = [](std::string* out, const TensorSpec& known) {
        *out += Quoted(known.name);
      };
      return absl::InvalidArgumentError(absl::StrCat("config: the model has no ", role, " ",
                                                     Quoted(entry.name()), "; it has ",
                                                     absl::StrJoin(specs, ", ", name)));
    }
    if (std::ranges::contains(ports, entry.name(), &Port::name)) {
      return absl::InvalidArgumentError(
          absl::StrCat("config: ", role, " ", Quoted(entry.name()), " is listed twice"));
    }
    ABSL_ASSIGN_OR_RETURN(Port port, BuildPort(entry, *spec, batched, role));
    port.index = spec - specs.begin();
    ports.push_back(std::move(port));
  }
  return ports;
}

// Whether any of the entries gives a shape of the model's full rank, and so denies a batch axis.
template <typename Entries>
bool GivesFullRank(const Entries& entries, const std::vector<TensorSpec>& specs) {
  return std::any_of(entries.begin(), entries.end(), [&](const auto& entry) {
    const auto spec = std::ranges::find(specs, entry.name(), &TensorSpec::name);
    const int rank = entry.has_reshape() ? entry.reshape().shape_size() : entry.dims_size();
    return spec != specs.end() && !entry.dims().empty() && rank == std::ssize(spec->dims);
  });
}

}  // namespace

Dims Port::ToModel(const Dims& wire) const {
  return reshaped ? Transfer(wire, dims, *reshaped) : wire;
}

Dims Port::ToWire(const Dims& model) const {
  return reshaped && Matches(*reshaped, model) ? Transfer(model, *reshaped, dims) : model;
}

bool Matches(const Dims& pattern, const Dims& dims) {
  return std::ranges::equal(pattern, dims,
                            [](int64_t want, int64_t size) { return want == -1 || want == size; });
}

absl::StatusOr<Interface> BuildInterface(const Config& config, const Signature& signature,
                                         int64_t default_batch_size, bool rows_are_independent) {
  auto message = std::make_shared<ModelConfig>(*config.message);
  Interface interface{.max_batch_size = message->max_batch_size(),
                      .limits_requests = message->max_batch_size() > 0};
  if (!config.sets_max_batch_size && !GivesFullRank(message->input(), signature.inputs) &&
      !GivesFullRank(message->output(), signature.outputs)) {
    interface.max_batch_size = default_batch_size;
  }
  const bool batched = interface.max_batch_size > 0;
  ABSL_ASSIGN_OR_RETURN(interface.inputs,
                        BuildPorts(*message->mutable_input(), signature.inputs, batched, "input"));
  ABSL_ASSIGN_OR_RETURN(interface.outputs, BuildPorts(*message->mutable_output(), signature.outputs,
                                                      batched, "output"));

  message->set_max_batch_size(static_cast<int32_t>(interface.max_batch_size));
  message->set_platform("onnxruntime_onnx");
  message->set_backend("onnxruntime");
  if (config.filename.empty()) message->set_default_model_filename("model.onnx");
  if (!message->has_version_policy()) {
    message->mutable_version_policy()->mutable_latest()->set_num_versions(1);
  }
  if (interface.max_batch_size > 1 && rows_are_independent) message->mutable_dynamic_batching();
  interface.config = std::move(message);
  return interface;
}

absl::Status ReadLabels(const ModelFolder& folder, const std::filesystem::path& model_file,
                        Interface& interface) {
  for (size_t i = 0; i < interface.outputs.size(); ++i) {
    const std::string_view name = interface.config->output(static_cast<int>(i)).label_filename();
    if (name.empty()) continue;
    ABSL_ASSIGN_OR_RETURN(const std::filesystem::path file, folder.Resolve(name, model_file),
                          _.SetPrepend() << "config: label_filename: ");
    ABSL_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(file));
    Port& output = interface.outputs[i];
    for (const std::string_view line : absl::StrSplit(text, '\n')) {
      output.labels.emplace_back(absl::StripAsciiWhitespace(line));
    }
    // A blank line is a class with no name, as in Triton, unless the others name every class.
    const int64_t named = std::ssize(output.labels) - std::ranges::count(output.labels, "");
    if (named == FixedElements(output.dims)) std::erase(output.labels, "");
  }
  return absl::OkStatus();
}

}  // namespace inferd::server
