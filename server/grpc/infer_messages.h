// Translates ModelInfer's messages. It needs protobuf, and not gRPC.

#ifndef INFERD_SERVER_GRPC_INFER_MESSAGES_H_
#define INFERD_SERVER_GRPC_INFER_MESSAGES_H_

#include <google/protobuf/io/zero_copy_stream.h>

#include "absl/status/status.h"
#include "proto/grpc_service.pb.h"
#include "server/core/request.h"

namespace inferd::server {

// Refuses a ModelInferRequest of very many parts. Each takes two bytes on the wire, and over a
// hundred once parsed.
absl::Status CheckFieldCount(google::protobuf::io::ZeroCopyInputStream& bytes);

// `request` then refers to the bytes of `message`.
absl::Status DecodeRequest(const inference::ModelInferRequest& message, InferRequest& request);

// Sets all but the id.
absl::Status EncodeResponse(const InferResponse& response, inference::ModelInferResponse& message);

}  // namespace inferd::server

#endif  // INFERD_SERVER_GRPC_INFER_MESSAGES_H_
