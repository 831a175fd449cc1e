#include "client/wire/json_tensor.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace inferd::client {
namespace {

constexpr size_t kMaxRank = 32;

std::optional<Number> ToNumber(const Json& value) {
  if (value.is_number_unsigned()) return value.get<uint64_t>();
  if (value.is_number_integer()) return value.get<int64_t>();
  if (value.is_number_float()) return value.get<double>();
  if (value.is_boolean()) return value.get<bool>();
  if (value == "NaN") return NAN;
  if (value == "Infinity") return INFINITY;
  if (value == "-Infinity") return -INFINITY;
  return std::nullopt;
}

Json ToJson(Number value, DataType type) {
  if (type == DataType::kBool) return value != 0;
  if (type == DataType::kUint64) return static_cast<uint64_t>(value);
  if (!IsFloat(type)) return static_cast<int64_t>(value);
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return static_cast<double>(value);
}

absl::Status AppendElements(const Json& value, size_t axis, Tensor& tensor) {
  const bool leaf = axis == tensor.shape.size();
  if (leaf == value.is_array() || (!leaf && std::cmp_not_equal(value.size(), tensor.shape[axis]))) {
    return absl::InvalidArgumentError(
        absl::StrCat("the arrays are ragged: the first ones have shape ", ShapeText(tensor.shape)));
  }
  if (!leaf) {
    for (const Json& element : value) {
      ABSL_RETURN_IF_ERROR(AppendElements(element, axis + 1, tensor));
    }
    return absl::OkStatus();
  }
  if (tensor.type != DataType::kBytes) {
    const std::optional<Number> number = ToNumber(value);
    if (number && tensor.Append(*number)) return absl::OkStatus();
  } else if (value.is_string()) {
    tensor.AppendString(value.get_ref<const std::string&>());
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrFormat("%s cannot hold %.40s", TypeName(tensor.type),
                                                    value.is_object() ? "{...}" : JsonText(value)));
}

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text) {
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {  // The library's only way to tell where.
    const std::string_view what = error.what();
    return absl::InvalidArgumentError(
        absl::StrFormat("not valid JSON: %.200s", what.substr(what.find("] ") + 2)));
  }
}

std::string JsonText(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

absl::StatusOr<Tensor> TensorFromArray(const Json& array, DataType type) {
  Tensor tensor{.type = type};
  for (const Json* level = &array; level->is_array(); level = &level->front()) {
    tensor.shape.push_back(static_cast<int64_t>(level->size()));
    if (tensor.shape.size() > kMaxRank) {
      return absl::InvalidArgumentError(absl::StrCat("arrays are nested over ", kMaxRank, " deep"));
    }
    if (level->empty()) break;
  }
  ABSL_RETURN_IF_ERROR(AppendElements(array, 0, tensor));
  return tensor;
}

absl::StatusOr<Tensor> TensorFromJson(const Json& object) {
  const auto has = [&](const char* key, Json::value_t type) {
    return object.contains(key) && object[key].type() == type;
  };
  if (!has("name", Json::value_t::string) || !has("datatype", Json::value_t::string) ||
      !has("shape", Json::value_t::array) ||
      !std::ranges::all_of(object["shape"], &Json::is_number_integer)) {
    return absl::InvalidArgumentError(
        R"(a tensor needs a "name", a "datatype" and a "shape" of integers)");
  }
  Tensor tensor;
  ABSL_ASSIGN_OR_RETURN(tensor.type, ParseType(object["datatype"].get<std::string>()));
  if (object.contains("data")) {
    ABSL_ASSIGN_OR_RETURN(tensor, TensorFromArray(object["data"], tensor.type));
  }
  tensor.name = object["name"].get<std::string>();
  tensor.shape = object["shape"].get<Shape>();
  return tensor;
}

Json TensorToJson(const Tensor& tensor, bool with_data) {
  Json object = {
      {"name", tensor.name}, {"datatype", TypeName(tensor.type)}, {"shape", tensor.shape}};
  if (!with_data) return object;
  Json& data = object["data"] = Json::array();
  if (tensor.type == DataType::kBytes) {
    for (std::string_view element : tensor.Strings()) data.push_back(element);
  } else {
    for (size_t i = 0; i < tensor.size(); ++i) data.push_back(ToJson(tensor.At(i), tensor.type));
  }
  return object;
}

}  // namespace inferd::client
