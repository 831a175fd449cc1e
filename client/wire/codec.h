// Requests to bytes, and bytes to responses and errors.

#ifndef INFERD_CLIENT_WIRE_CODEC_H_
#define INFERD_CLIENT_WIRE_CODEC_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/endpoint.h"
#include "client/messages.h"
#include "client/wire/channel.h"

namespace inferd::client {

enum class Encoding : uint8_t {
  kProtobuf,  // gRPC.
  kBinary,    // HTTP, with raw tensors after the JSON.
  kJson,      // HTTP, with tensors as JSON arrays.
};

// The cheapest one that `server` reads.
Encoding BestEncoding(Protocol protocol, const ServerInfo& server);

absl::StatusOr<Request> EncodeInfer(const InferRequest& request, Encoding encoding);
// Checks that each output's data fits its shape.
absl::StatusOr<InferResponse> DecodeInfer(const InferRequest& request, const Reply& reply,
                                          Encoding encoding);

absl::Status MalformedReply(std::string_view why);
absl::Status TimeoutError(const Endpoint& endpoint);

// gRPC, in grpc_codec.cc.

std::string GrpcPath(std::string_view rpc);
Request EncodeGrpcInfer(const InferRequest& request);
absl::StatusOr<InferResponse> DecodeGrpcInfer(const Reply& reply);

// Bytes that set the id of the encoded request that follows them: protobuf merges its input.
std::string EncodeRequestId(const std::string& id);

struct StreamReply {
  std::string id;
  absl::Status status;
};
StreamReply DecodeStreamReply(std::string_view message);

// HTTP, in http_codec.cc.

std::string EscapePathSegment(std::string_view text);
std::string ModelPath(const ModelRef& model);
std::string RegionJson(const std::string& key, uint64_t bytes);
Request EncodeHttpInfer(const InferRequest& request, bool binary);
absl::StatusOr<InferResponse> DecodeHttpInfer(const Reply& reply);
absl::Status HttpError(int http_status, std::string_view body);

}  // namespace inferd::client

#endif  // INFERD_CLIENT_WIRE_CODEC_H_
