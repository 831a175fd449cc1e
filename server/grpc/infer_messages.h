// Translates ModelInfer's messages. It needs protobuf, and not gRPC.

#ifndef INFERD_SERVER_GRPC_INFER_MESSAGES_H_
#define INFERD_SERVER_GRPC_INFER_MESSAGES_H_

#include "absl/status/status.h"
#include "proto/grpc_service.pb.h"
#include "server/core/request.h"

namespace inferd::server {

// `request` then refers to the bytes of `message`.
absl::Status DecodeRequest(const inference::ModelInferRequest& message, InferRequest& request);

// Sets all but the id.
absl::Status EncodeResponse(const InferResponse& response, inference::ModelInferResponse& message);

}  // namespace inferd::server

#endif  // INFERD_SERVER_GRPC_INFER_MESSAGES_H_
