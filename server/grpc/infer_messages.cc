#include "server/grpc/infer_messages.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/base/text.h"

namespace inferd::server {
namespace {

using inference::InferParameter;
using inference::InferTensorContents;

// Protobuf's limit, less room for names and shapes.
constexpr size_t kMaxResponseBytes = (size_t{2} << 30) - (size_t{1} << 20);

Parameters::Value ToValue(const InferParameter& parameter) {
  switch (parameter.parameter_choice_case()) {
    case InferParameter::kBoolParam:
      return parameter.bool_param();
    case InferParameter::kInt64Param:
      return parameter.int64_param();
    case InferParameter::kUint64Param:
      return parameter.uint64_param();
    case InferParameter::kDoubleParam:
      return parameter.double_param();
    case InferParameter::kStringParam:
      return std::string(parameter.string_param());
    case InferParameter::PARAMETER_CHOICE_NOT_SET:
      break;
  }
  return std::monostate();
}

absl::Status DecodeParameters(const google::protobuf::Map<std::string, InferParameter>& map,
                              Parameters& parameters) {
  for (const auto& [key, value] : map) ABSL_RETURN_IF_ERROR(parameters.Add(key, ToValue(value)));
  return absl::OkStatus();
}

int64_t ValueCount(const InferTensorContents& contents) {
  return int64_t{contents.bool_contents_size()} + contents.int_contents_size() +
         contents.int64_contents_size() + contents.uint_contents_size() +
         contents.uint64_contents_size() + contents.fp32_contents_size() +
         contents.fp64_contents_size() + contents.bytes_contents_size();
}

template <typename Element, typename Value>
absl::Status Pack(const google::protobuf::RepeatedField<Value>& values, std::string_view field,
                  int64_t all_values, RequestInput& input) {
  if (values.size() != all_values) {
    return BadRequest("input ", Quoted(input.name), " is ", input.datatype,
                      ", so its values belong in ", field);
  }
  if constexpr (std::is_same_v<Element, Value>) {
    input.data = std::as_bytes(std::span(values.data(), values.size()));
  } else {
    input.decoded.resize(values.size() * sizeof(Element));
    for (int i = 0; i < values.size(); ++i) {
      if (!std::in_range<Element>(values[i])) {
        return BadRequest("input ", Quoted(input.name), " has the value ", values[i],
                          ", which is out of range for ", input.datatype);
      }
      const auto element = static_cast<Element>(values[i]);
      std::memcpy(&input.decoded[i * sizeof element], &element, sizeof element);
    }
    input.data = input.decoded;
  }
  return absl::OkStatus();
}

absl::Status DecodeContents(const InferTensorContents& contents, RequestInput& input) {
  const int64_t count = ValueCount(contents);
  const std::optional<DType> type = ParseDType(input.datatype);
  if (count == 0 || !type) return absl::OkStatus();  // Validation knows what was expected.
  switch (*type) {
    case DType::kBool:
      return Pack<bool>(contents.bool_contents(), "bool_contents", count, input);
    case DType::kU8:
      return Pack<uint8_t>(contents.uint_contents(), "uint_contents", count, input);
    case DType::kU16:
      return Pack<uint16_t>(contents.uint_contents(), "uint_contents", count, input);
    case DType::kU32:
      return Pack<uint32_t>(contents.uint_contents(), "uint_contents", count, input);
    case DType::kU64:
      return Pack<uint64_t>(contents.uint64_contents(), "uint64_contents", count, input);
    case DType::kI8:
      return Pack<int8_t>(contents.int_contents(), "int_contents", count, input);
    case DType::kI16:
      return Pack<int16_t>(contents.int_contents(), "int_contents", count, input);
    case DType::kI32:
      return Pack<int32_t>(contents.int_contents(), "int_contents", count, input);
    case DType::kI64:
      return Pack<int64_t>(contents.int64_contents(), "int64_contents", count, input);
    case DType::kF32:
      return Pack<float>(contents.fp32_contents(), "fp32_contents", count, input);
    case DType::kF64:
      return Pack<double>(contents.fp64_contents(), "fp64_contents", count, input);
    case DType::kF16:
    case DType::kBF16:
      break;
  }
  return BadRequest("input ", Quoted(input.name), " is ", input.datatype,
                    ", which can be sent only in raw_input_contents");
}

}  // namespace

absl::Status DecodeRequest(const inference::ModelInferRequest& message, InferRequest& request) {
  if (std::cmp_greater(std::max(message.inputs_size(), message.outputs_size()), kMaxTensors)) {
    return BadRequest("the request names over ", kMaxTensors, " inputs or outputs");
  }
  request.model = message.model_name();
  request.version = message.model_version();
  ABSL_RETURN_IF_ERROR(DecodeParameters(message.parameters(), request.parameters));

  const int raw_count = message.raw_input_contents_size();
  int raw_used = 0;
  request.inputs.reserve(message.inputs_size());
  for (const auto& tensor : message.inputs()) {
    if (std::cmp_greater(tensor.shape_size(), kMaxRank)) {
      return BadRequest("input ", Quoted(tensor.name()), " has over ", kMaxRank, " dimensions");
    }
    RequestInput& input = request.inputs.emplace_back();
    input.name = tensor.name();
    input.datatype = tensor.datatype();
    input.shape.assign(tensor.shape().begin(), tensor.shape().end());
    ABSL_RETURN_IF_ERROR(DecodeParameters(tensor.parameters(), input.parameters));
    if (raw_count == 0) {
      ABSL_RETURN_IF_ERROR(DecodeContents(tensor.contents(), input));
    } else if (ValueCount(tensor.contents()) > 0) {
      return BadRequest("input ", Quoted(input.name),
                        " has contents, which cannot be mixed with raw_input_contents");
    } else if (!tensor.parameters().contains("shared_memory_region")) {
      if (raw_used == raw_count) {
        return BadRequest("raw_input_contents has no entry for input ", Quoted(input.name));
      }
      input.data = std::as_bytes(std::span(message.raw_input_contents(raw_used++)));
    }
  }
  if (raw_used != raw_count) {
    return BadRequest("raw_input_contents has ", raw_count, " entries for ", raw_used, " inputs");
  }
  for (const auto& tensor : message.outputs()) {
    RequestedOutput& output = request.outputs.emplace_back();
    output.name = tensor.name();
    ABSL_RETURN_IF_ERROR(DecodeParameters(tensor.parameters(), output.parameters));
  }
  return absl::OkStatus();
}

absl::Status EncodeResponse(const InferResponse& response, inference::ModelInferResponse& message) {
  size_t bytes = 0;
  for (const ResponseOutput& output : response.outputs) bytes += output.tensor.bytes.size();
  if (bytes > kMaxResponseBytes) {
    return BadRequest("the outputs have ", bytes, " bytes, and a gRPC message holds under 2 GiB");
  }
  message.set_model_name(response.model);
  message.set_model_version(absl::StrCat(response.version));
  for (const ResponseOutput& output : response.outputs) {
    auto* tensor = message.add_outputs();
    tensor->set_name(output.name);
    tensor->set_datatype(output.datatype());
    tensor->mutable_shape()->Add(output.tensor.dims.begin(), output.tensor.dims.end());
    message.add_raw_output_contents(output.tensor.bytes.data(), output.tensor.bytes.size());
  }
  return absl::OkStatus();
}

}  // namespace inferd::server
