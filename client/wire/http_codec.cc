#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/messages.h"
#include "client/tensor.h"
#include "client/wire/channel.h"
#include "client/wire/codec.h"
#include "client/wire/json_tensor.h"

namespace inferd::client {
namespace {

Json SharedParameters(const SharedRange& range) {
  return {{"shared_memory_region", range.region},
          {"shared_memory_offset", range.offset},
          {"shared_memory_byte_size", range.bytes}};
}

std::string TextOf(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_string() ? object[key].get<std::string>() : "";
}

absl::StatusCode CodeOf(int http_status) {
  // clang-format off
  switch (http_status) {
    case 400: case 413: case 422: return absl::StatusCode::kInvalidArgument;
    case 401: return absl::StatusCode::kUnauthenticated;
    case 403: return absl::StatusCode::kPermissionDenied;
    case 404: return absl::StatusCode::kNotFound;
    case 429: return absl::StatusCode::kResourceExhausted;
    case 500: return absl::StatusCode::kInternal;
    case 501: return absl::StatusCode::kUnimplemented;
    case 502: case 503: return absl::StatusCode::kUnavailable;
    case 504: return absl::StatusCode::kDeadlineExceeded;
    default: return absl::StatusCode::kUnknown;
  }
  // clang-format on
}

}  // namespace

std::string EscapePathSegment(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || absl::StrContains("-._~", c)) {
      escaped += c;
    } else {
      absl::StrAppendFormat(&escaped, "%%%02X", static_cast<uint8_t>(c));
    }
  }
  return escaped;
}

std::string ModelPath(const ModelRef& model) {
  return absl::StrCat("/v2/models/", EscapePathSegment(model.name),
                      model.version.empty() ? "" : "/versions/", EscapePathSegment(model.version));
}

std::string RegionJson(const std::string& key, uint64_t bytes) {
  return JsonText({{"key", key}, {"offset", 0}, {"byte_size", bytes}});
}

Request EncodeHttpInfer(const InferRequest& request, bool binary) {
  Json json = {{"inputs", Json::array()}};
  std::string tail;
  for (const Tensor& input : request.inputs) {
    const auto shared = request.shared_inputs.find(input.name);
    const bool is_shared = shared != request.shared_inputs.end();
    Json tensor = TensorToJson(input, !binary && !is_shared);
    if (is_shared) {
      tensor["parameters"] = SharedParameters(shared->second);
    } else if (binary) {
      tensor["parameters"]["binary_data_size"] = input.data.size();
      tail += input.data;
    }
    json["inputs"].push_back(std::move(tensor));
  }
  for (const RequestedOutput& output : request.outputs) {
    Json tensor = {{"name", output.name}};
    if (output.shared) {
      tensor["parameters"] = SharedParameters(*output.shared);
    } else if (binary) {
      tensor["parameters"]["binary_data"] = true;
    }
    if (output.top_k > 0) tensor["parameters"]["classification"] = output.top_k;
    json["outputs"].push_back(std::move(tensor));
  }
  if (binary && request.outputs.empty()) json["parameters"]["binary_data_output"] = true;

  Request encoded{.path = ModelPath(request.model) + "/infer", .body = JsonText(json)};
  if (binary) encoded.json_bytes = encoded.body.size();
  encoded.body += tail;
  return encoded;
}

absl::StatusOr<InferResponse> DecodeHttpInfer(const Reply& reply) {
  const std::string_view body = reply.body;
  const std::string_view head = body.substr(0, reply.json_bytes.value_or(body.size()));
  std::string_view tail = body.substr(head.size());
  ABSL_ASSIGN_OR_RETURN(const Json json, ParseJson(head));
  if (!json.contains("outputs")) return absl::InternalError("it has no outputs");

  InferResponse response{{TextOf(json, "model_name"), TextOf(json, "model_version")}};
  const Json::json_pointer binary_size("/parameters/binary_data_size");
  for (const Json& output : json["outputs"]) {
    ABSL_ASSIGN_OR_RETURN(Tensor tensor, TensorFromJson(output));
    if (output.contains(binary_size) && output[binary_size].is_number_unsigned()) {
      tensor.data = tail.substr(0, output[binary_size].get<size_t>());
      tail.remove_prefix(tensor.data.size());
    }
    response.outputs.push_back(std::move(tensor));
  }
  return response;
}

absl::Status HttpError(int http_status, std::string_view body) {
  const absl::StatusOr<Json> json = ParseJson(body);
  const std::string message = json.ok() ? TextOf(*json, "error") : "";
  return {CodeOf(http_status),
          message.empty() ? absl::StrCat("HTTP status ", http_status) : message};
}

}  // namespace inferd::client
