// Tensors as JSON, for HTTP bodies and for users' files.

#ifndef INFERD_CLIENT_WIRE_JSON_TENSOR_H_
#define INFERD_CLIENT_WIRE_JSON_TENSOR_H_

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/tensor.h"

namespace inferd::client {

using Json = nlohmann::json;

// InvalidArgument gives the line and column of a mistake.
absl::StatusOr<Json> ParseJson(std::string_view text);
// Never fails: bytes that are not UTF-8 become U+FFFD. A negative `indent` gives one line.
std::string JsonText(const Json& json, int indent = -1);

// A scalar or nested arrays, whose nesting gives the shape.
absl::StatusOr<Tensor> TensorFromArray(const Json& array, DataType type);

// The protocol's {"name", "datatype", "shape", "data"}. Without "data", the tensor is left empty.
absl::StatusOr<Tensor> TensorFromJson(const Json& object);
// NaN and infinity, which JSON lacks, are written as the strings "NaN", "Infinity" and
// "-Infinity"; the readers above take them back.
Json TensorToJson(const Tensor& tensor, bool with_data);

}  // namespace inferd::client

#endif  // INFERD_CLIENT_WIRE_JSON_TENSOR_H_
