#include <simdjson.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "server/base/text.h"
#include "server/http/infer_json.h"

namespace inferd::server {
namespace {

namespace json = simdjson::ondemand;

// Each thread keeps its parser's buffers for documents up to this size.
constexpr size_t kLargestRoutineDocument = size_t{1} << 20;

template <typename T>
absl::StatusOr<T> Expect(simdjson::simdjson_result<T>&& result, std::string_view what) {
  T value;
  const simdjson::error_code error = std::move(result).get(value);
  if (error == simdjson::SUCCESS) return value;
  if (error == simdjson::INCORRECT_TYPE || error == simdjson::NUMBER_OUT_OF_RANGE) {
    return BadRequest("expected ", what);
  }
  return BadRequest("expected ", what,
                    ", but the JSON is invalid: ", simdjson::error_message(error));
}

// Calls `visit(key, value)`, which returns a status, for each member.
template <typename Visit>
absl::Status ForEachMember(json::object& object, Visit visit) {
  for (auto member : object) {
    ABSL_ASSIGN_OR_RETURN(json::field field, Expect(std::move(member), "a member"));
    ABSL_ASSIGN_OR_RETURN(const std::string_view key, Expect(field.unescaped_key(), "a key"));
    ABSL_RETURN_IF_ERROR(visit(key, field.value()));
  }
  return absl::OkStatus();
}

template <typename Visit>
absl::Status ForEachElement(json::value& list, std::string_view what, Visit visit) {
  ABSL_ASSIGN_OR_RETURN(json::array array, Expect(list.get_array(), what));
  for (auto element : array) {
    ABSL_ASSIGN_OR_RETURN(json::value value, Expect(std::move(element), what));
    ABSL_RETURN_IF_ERROR(visit(value));
  }
  return absl::OkStatus();
}

bool IsNull(json::value& value) {
  bool is_null = false;
  return value.is_null().get(is_null) == simdjson::SUCCESS && is_null;
}

absl::Status ReadText(json::value& value, std::string_view what, std::string& text) {
  ABSL_ASSIGN_OR_RETURN(text, Expect(value.get_string(), what));
  return absl::OkStatus();
}

absl::Status ReadParameters(json::value& value, Parameters& parameters) {
  if (IsNull(value)) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(json::object object,
                        Expect(value.get_object(), "an object for 'parameters'"));
  return ForEachMember(object, [&](std::string_view key, json::value& scalar) {
    const auto read = [&]<typename T>(T content) -> std::optional<T> {
      if (scalar.get(content) == simdjson::SUCCESS) return content;
      return std::nullopt;
    };
    if (const auto flag = read(false)) return parameters.Add(key, *flag);
    if (const auto integer = read(int64_t{})) return parameters.Add(key, *integer);
    if (const auto count = read(uint64_t{})) return parameters.Add(key, *count);
    if (const auto real = read(0.0)) return parameters.Add(key, *real);
    if (const auto text = read(std::string_view())) return parameters.Add(key, std::string(*text));
    if (IsNull(scalar)) return absl::OkStatus();
    return BadRequest("parameter ", Quoted(key), " must be a boolean, a number or a string");
  });
}

template <typename T>
bool ReadElement(json::value& value, T& element) {
  if constexpr (std::is_same_v<T, bool>) {
    return value.get(element) == simdjson::SUCCESS;
  } else if constexpr (std::is_integral_v<T>) {
    std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t> wide = 0;
    if (value.get(wide) != simdjson::SUCCESS) {  // Some writers give every number a point.
      constexpr double kFirstInexact = 0x1p53;
      double real = 0;
      if (value.get(real) != simdjson::SUCCESS || real != std::trunc(real) ||
          std::abs(real) >= kFirstInexact || (real < 0 && std::is_unsigned_v<T>)) {
        return false;
      }
      wide = static_cast<decltype(wide)>(real);
    }
    if (!std::in_range<T>(wide)) return false;
    element = static_cast<T>(wide);
    return true;
  } else {
    double wide = 0;
    if (value.get(wide) == simdjson::SUCCESS) {
      element = static_cast<T>(wide);
      return std::isfinite(element);
    }
    // Not JSON, but Python writes them, and Triton reads them.
    const std::string_view token = absl::StripAsciiWhitespace(value.raw_json_token());
    element =
        token == "NaN" ? std::numeric_limits<T>::quiet_NaN() : std::numeric_limits<T>::infinity();
    if (token == "-Infinity") element = -element;
    return token == "NaN" || token == "Infinity" || token == "-Infinity";
  }
}

// Appends the elements of a flat or nested array.
template <typename T>
absl::Status ReadElements(json::value& list, size_t depth, RequestInput& input) {
  if (depth > kMaxRank) return BadRequest("'data' is nested over ", kMaxRank, " deep");
  return ForEachElement(list, "an array for 'data'", [&](json::value& value) {
    if (value.raw_json_token().starts_with('[')) return ReadElements<T>(value, depth + 1, input);
    T element{};
    if (!ReadElement(value, element)) {
      return BadRequest(Quoted(absl::StripAsciiWhitespace(value.raw_json_token())),
                        " is not a value of type ", input.datatype);
    }
    const auto bytes = std::as_bytes(std::span(&element, 1));
    input.decoded.insert(input.decoded.end(), bytes.begin(), bytes.end());
    return absl::OkStatus();
  });
}

absl::Status ReadData(json::value& list, RequestInput& input) {
  const std::optional<DType> type = ParseDType(input.datatype);
  if (!type) return absl::OkStatus();  // Validation knows what was expected.
  switch (*type) {
    case DType::kBool:
      return ReadElements<bool>(list, 1, input);
    case DType::kU8:
      return ReadElements<uint8_t>(list, 1, input);
    case DType::kU16:
      return ReadElements<uint16_t>(list, 1, input);
    case DType::kU32:
      return ReadElements<uint32_t>(list, 1, input);
    case DType::kU64:
      return ReadElements<uint64_t>(list, 1, input);
    case DType::kI8:
      return ReadElements<int8_t>(list, 1, input);
    case DType::kI16:
      return ReadElements<int16_t>(list, 1, input);
    case DType::kI32:
      return ReadElements<int32_t>(list, 1, input);
    case DType::kI64:
      return ReadElements<int64_t>(list, 1, input);
    case DType::kF32:
      return ReadElements<float>(list, 1, input);
    case DType::kF64:
      return ReadElements<double>(list, 1, input);
    case DType::kF16:
    case DType::kBF16:
      break;
  }
  return BadRequest(input.datatype, " can be sent only as binary data");
}

absl::Status ReadShape(json::value& list, Dims& shape) {
  return ForEachElement(list, "an array for 'shape'", [&](json::value& size) -> absl::Status {
    if (shape.size() == kMaxRank) return BadRequest("'shape' has over ", kMaxRank, " dimensions");
    if (ReadElement(size, shape.emplace_back())) return absl::OkStatus();
    return BadRequest("expected whole numbers in 'shape'");
  });
}

absl::Status ReadInput(json::value& value, RequestInput& input) {
  ABSL_ASSIGN_OR_RETURN(json::object object, Expect(value.get_object(), "an object"));
  bool has_shape = false;
  bool has_data = false;
  bool data_waits = false;  // For its type, which comes later.
  ABSL_RETURN_IF_ERROR(ForEachMember(object, [&](std::string_view key, json::value& member) {
    if (key == "name") return ReadText(member, "a string for 'name'", input.name);
    if (key == "datatype") return ReadText(member, "a string for 'datatype'", input.datatype);
    if (key == "parameters") return ReadParameters(member, input.parameters);
    if (key == "shape" && !std::exchange(has_shape, true)) return ReadShape(member, input.shape);
    if (key == "data" && !std::exchange(has_data, true)) {
      data_waits = input.datatype.empty();
      return data_waits ? absl::OkStatus() : ReadData(member, input);
    }
    return key == "shape" || key == "data" ? BadRequest("'", key, "' is given twice")
                                           : absl::OkStatus();
  }));
  if (!has_shape) return BadRequest("'shape' is missing");
  if (data_waits) {
    ABSL_RETURN_IF_ERROR(Expect(object.reset(), "an object").status());
    ABSL_ASSIGN_OR_RETURN(json::value data, Expect(object.find_field("data"), "'data'"));
    ABSL_RETURN_IF_ERROR(ReadData(data, input));
  }
  if (has_data) input.data = input.decoded;
  return absl::OkStatus();
}

absl::Status ReadOutput(json::value& value, RequestedOutput& output) {
  ABSL_ASSIGN_OR_RETURN(json::object object, Expect(value.get_object(), "an object in 'outputs'"));
  return ForEachMember(object, [&](std::string_view key, json::value& member) {
    if (key == "name") return ReadText(member, "a string for 'name'", output.name);
    return key == "parameters" ? ReadParameters(member, output.parameters) : absl::OkStatus();
  });
}

absl::Status ReadMember(std::string_view key, json::value& member, InferRequest& request,
                        std::string& id) {
  if (IsNull(member)) return absl::OkStatus();
  if (key == "id") return ReadText(member, "a string for 'id'", id);
  if (key == "parameters") return ReadParameters(member, request.parameters);
  if (key == "inputs") {
    return ForEachElement(member, "an array for 'inputs'", [&](json::value& value) -> absl::Status {
      if (request.inputs.size() == kMaxTensors) return BadRequest("over ", kMaxTensors, " inputs");
      RequestInput& input = request.inputs.emplace_back();
      ABSL_RETURN_IF_ERROR(ReadInput(value, input)).SetPrepend()
          << "input " << Quoted(input.name) << ": ";
      return absl::OkStatus();
    });
  }
  if (key == "outputs") {
    return ForEachElement(member, "an array for 'outputs'", [&](json::value& value) {
      if (request.outputs.size() == kMaxTensors)
        return BadRequest("over ", kMaxTensors, " outputs");
      return ReadOutput(value, request.outputs.emplace_back());
    });
  }
  return absl::OkStatus();
}

absl::Status ReadJson(std::string_view text, InferRequest& request, std::string& id) {
  thread_local json::parser routine_parser;
  json::parser large_parser;
  json::parser& parser = text.size() <= kLargestRoutineDocument ? routine_parser : large_parser;
  const simdjson::padded_string padded(absl::StripPrefix(text, "\xEF\xBB\xBF"));
  ABSL_ASSIGN_OR_RETURN(json::document document, Expect(parser.iterate(padded), "a request"));
  ABSL_ASSIGN_OR_RETURN(json::object object, Expect(document.get_object(), "a JSON object"));
  ABSL_RETURN_IF_ERROR(ForEachMember(object, [&](std::string_view key, json::value& member) {
    return ReadMember(key, member, request, id);
  }));
  return document.at_end() ? absl::OkStatus() : BadRequest("text follows the request's JSON");
}

absl::Status AttachBinaryData(std::span<const std::byte> tail, InferRequest& request) {
  for (RequestInput& input : request.inputs) {
    ABSL_ASSIGN_OR_RETURN(const auto size, input.parameters.Count("binary_data_size"));
    if (!size) continue;
    if (input.data)
      return BadRequest("input ", Quoted(input.name), " has both 'data' and binary data");
    if (*size > tail.size()) {
      return BadRequest("input ", Quoted(input.name), " has binary_data_size ", *size,
                        ", but only ", tail.size(), " bytes are left in the body");
    }
    input.data = tail.first(*size);
    tail = tail.subspan(*size);
  }
  if (tail.empty()) return absl::OkStatus();
  return BadRequest("the body has ", tail.size(), " bytes more than its inputs' binary data");
}

}  // namespace

absl::Status DecodeInferBody(const HttpRequest& http, InferRequest& request, std::string& id) {
  const std::span<const std::byte> body = std::as_bytes(std::span(http.body));
  size_t length = body.size();
  if (http.json_length && (!absl::SimpleAtoi(*http.json_length, &length) || length > body.size())) {
    return BadRequest("Inference-Header-Content-Length is ", Quoted(*http.json_length),
                      ", and the body has ", body.size(), " bytes");
  }
  if (http.json_length && length == 0) {
    request.raw_body = body;
    return absl::OkStatus();
  }
  ABSL_RETURN_IF_ERROR(ReadJson(std::string_view(http.body).substr(0, length), request, id));
  return AttachBinaryData(body.subspan(length), request);
}

}  // namespace inferd::server
