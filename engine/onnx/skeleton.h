#ifndef INFERD_ENGINE_ONNX_SKELETON_H_
#define INFERD_ENGINE_ONNX_SKELETON_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace inferd::importer {

// A serialised ModelProto without its weights, which protobuf would copy while parsing. Each large
// tensor has, in place of its data, a `segment` that is the data's range of bytes in `model`.
//
// InvalidArgument if the bytes are no protobuf, saying what they seem to be.
absl::StatusOr<std::string> Skeleton(std::string_view model);

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_SKELETON_H_
