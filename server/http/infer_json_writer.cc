#include <array>
#include <charconv>
#include <cmath>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "server/base/text.h"
#include "server/core/outputs.h"
#include "server/http/infer_json.h"

namespace inferd::server {
namespace {

// The shortest text that reads back as the same value.
template <typename T>
void AppendNumbers(std::span<const std::byte> bytes, std::string& json) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(T)) {
    if (at > 0) json += ',';
    T value;
    std::memcpy(&value, &bytes[at], sizeof value);
    if constexpr (std::is_floating_point_v<T>) {
      if (!std::isfinite(value)) {  // As Python and Triton write them.
        json += std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
        continue;
      }
    }
    std::array<char, 32> text;
    const std::string_view number(text.data(), std::to_chars(text.begin(), text.end(), value).ptr);
    json += number;
    if (std::is_floating_point_v<T> && number.find_first_of(".e") == std::string_view::npos) {
      json += ".0";
    }
  }
}

absl::Status AppendData(const ResponseOutput& output, std::string& json) {
  const std::span<const std::byte> bytes = output.tensor.bytes;
  if (output.is_classes) {
    json += absl::StrJoin(ClassTexts(output), ",", [](std::string* out, std::string_view text) {
      *out += JsonString(text);
    });
    return absl::OkStatus();
  }
  switch (output.tensor.dtype) {
    case DType::kBool:
      json += absl::StrJoin(bytes, ",", [](std::string* out, std::byte value) {
        *out += value != std::byte{0} ? "true" : "false";
      });
      break;
    case DType::kU8:
      AppendNumbers<uint8_t>(bytes, json);
      break;
    case DType::kU16:
      AppendNumbers<uint16_t>(bytes, json);
      break;
    case DType::kU32:
      AppendNumbers<uint32_t>(bytes, json);
      break;
    case DType::kU64:
      AppendNumbers<uint64_t>(bytes, json);
      break;
    case DType::kI8:
      AppendNumbers<int8_t>(bytes, json);
      break;
    case DType::kI16:
      AppendNumbers<int16_t>(bytes, json);
      break;
    case DType::kI32:
      AppendNumbers<int32_t>(bytes, json);
      break;
    case DType::kI64:
      AppendNumbers<int64_t>(bytes, json);
      break;
    case DType::kF32:
      AppendNumbers<float>(bytes, json);
      break;
    case DType::kF64:
      AppendNumbers<double>(bytes, json);
      break;
    case DType::kF16:
    case DType::kBF16:
      return BadRequest("output ", Quoted(output.name), " is ", output.datatype(),
                        ", which can be sent only as binary data; set 'binary_data_output'");
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> WantsBinary(const InferRequest& request, const ResponseOutput& output) {
  if (output.requested != nullptr) {
    ABSL_ASSIGN_OR_RETURN(const auto own, output.requested->parameters.Flag("binary_data"));
    if (own) return *own;
  }
  ABSL_ASSIGN_OR_RETURN(const auto general, request.parameters.Flag("binary_data_output"));
  return general.value_or(request.raw_body.has_value());
}

}  // namespace

absl::StatusOr<HttpResponse> EncodeInferBody(const InferRequest& request, const std::string& id,
                                             const InferResponse& response) {
  HttpResponse http{.is_inference = true};
  std::string& json = http.body;
  json = id.empty() ? "{" : absl::StrCat(R"({"id":)", JsonString(id), ",");
  absl::StrAppend(&json, R"("model_name":)", JsonString(response.model), R"(,"model_version":")",
                  response.version, R"(","outputs":[)");
  std::vector<std::span<const std::byte>> tail;
  size_t tail_bytes = 0;
  for (const ResponseOutput& output : response.outputs) {
    if (&output != response.outputs.data()) json += ',';
    absl::StrAppend(&json, R"({"name":)", JsonString(output.name), R"(,"datatype":")",
                    output.datatype(), R"(","shape":[)", absl::StrJoin(output.tensor.dims, ","),
                    "]");
    ABSL_ASSIGN_OR_RETURN(const bool binary, WantsBinary(request, output));
    if (output.in_shared_memory) {
      json += '}';
    } else if (binary) {
      absl::StrAppend(&json, R"(,"parameters":{"binary_data_size":)", output.tensor.bytes.size(),
                      "}}");
      tail.push_back(output.tensor.bytes);
      tail_bytes += output.tensor.bytes.size();
    } else {
      json += R"(,"data":[)";
      ABSL_RETURN_IF_ERROR(AppendData(output, json));
      json += "]}";
    }
  }
  json += "]}";
  if (tail.empty()) return http;

  http.content_type = "application/octet-stream";
  http.json_length = json.size();
  http.body.reserve(json.size() + tail_bytes);
  for (const std::span<const std::byte> bytes : tail) {
    http.body.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  return http;
}

}  // namespace inferd::server
