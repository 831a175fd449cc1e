#include "client/wire/codec.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/tensor.h"

namespace inferd::client {

Encoding BestEncoding(Protocol protocol, const ServerInfo& server) {
  if (protocol == Protocol::kGrpc) return Encoding::kProtobuf;
  return server.Has("binary_tensor_data") ? Encoding::kBinary : Encoding::kJson;
}

absl::StatusOr<Request> EncodeInfer(const InferRequest& request, Encoding encoding) {
  size_t bytes = 0;
  for (const Tensor& input : request.inputs) {
    if (request.shared_inputs.contains(input.name)) continue;
    ABSL_RETURN_IF_ERROR(input.Validate());
    bytes += input.data.size();
  }
  if (bytes > kMaxMessageBytes) {
    return absl::InvalidArgumentError("the inputs are past the protocol's limit of 2 GiB");
  }
  if (encoding == Encoding::kProtobuf) return EncodeGrpcInfer(request);
  return EncodeHttpInfer(request, encoding == Encoding::kBinary);
}

absl::StatusOr<InferResponse> DecodeInfer(const InferRequest& request, const Reply& reply,
                                          Encoding encoding) {
  ABSL_RETURN_IF_ERROR(reply.status);
  absl::StatusOr<InferResponse> response =
      encoding == Encoding::kProtobuf ? DecodeGrpcInfer(reply) : DecodeHttpInfer(reply);
  if (!response.ok()) return MalformedReply(response.status().message());
  for (const Tensor& output : response->outputs) {
    const auto asked = std::ranges::find(request.outputs, output.name, &RequestedOutput::name);
    if (asked != request.outputs.end() && asked->shared) continue;
    if (const absl::Status valid = output.Validate(); !valid.ok()) {
      return MalformedReply(valid.message());
    }
  }
  return response;
}

absl::Status MalformedReply(std::string_view why) {
  return absl::InternalError(absl::StrCat("the server's reply is malformed: ", why));
}

absl::Status TimeoutError(const Endpoint& endpoint) {
  return absl::DeadlineExceededError(
      absl::StrCat("no reply from ", endpoint.Url(), " in ", endpoint.timeout.count(), " s"));
}

}  // namespace inferd::client
