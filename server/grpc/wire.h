// Between gRPC's types and ours. Every call takes its messages as bytes, so as to check them before
// they are parsed.

#ifndef INFERD_SERVER_GRPC_WIRE_H_
#define INFERD_SERVER_GRPC_WIRE_H_

#include <google/protobuf/message.h>
#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace inferd::server {

// Spends `bytes`.
absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& message);

// For calls other than inference, which have no need to be large.
absl::Status ParseSmall(grpc::ByteBuffer bytes, google::protobuf::Message& message);

grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message);

// Printable, and short enough for a trailer.
std::string ErrorText(const absl::Status& status);

grpc::Status ToGrpc(const absl::Status& status);

// Empty if the client did not send the key.
std::string_view Metadata(const grpc::ServerContext& context, const char* key);

}  // namespace inferd::server

#endif  // INFERD_SERVER_GRPC_WIRE_H_
