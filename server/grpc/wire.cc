#include "server/grpc/wire.h"

#include <grpcpp/support/proto_buffer_reader.h>

#include <cstddef>
#include <tuple>

#include "absl/status/status_macros.h"
#include "server/base/text.h"
#include "server/core/request.h"
#include "server/grpc/field_count.h"

namespace inferd::server {

absl::Status Parse(grpc::ByteBuffer& bytes, google::protobuf::Message& message) {
  const auto invalid = [&] {
    return BadRequest("the message is not a valid ", message.GetDescriptor()->name());
  };
  grpc::ByteBuffer spent;
  spent.Swap(&bytes);
  if (!spent.Valid()) return invalid();
  {
    grpc::ProtoBufferReader reader(&spent);
    ABSL_RETURN_IF_ERROR(CheckFieldCount(reader, *message.GetDescriptor()));
  }
  grpc::ProtoBufferReader reader(&spent);
  return message.ParseFromZeroCopyStream(&reader) ? absl::OkStatus() : invalid();
}

absl::Status ParseSmall(grpc::ByteBuffer bytes, google::protobuf::Message& message) {
  if (bytes.Length() > kMaxControlBytes)
    return BadRequest("the message is too large for this call");
  return Parse(bytes, message);
}

grpc::ByteBuffer Serialize(const google::protobuf::MessageLite& message) {
  grpc_slice bytes = grpc_slice_malloc(message.ByteSizeLong());
  std::ignore = message.SerializeWithCachedSizesToArray(GRPC_SLICE_START_PTR(bytes));
  const grpc::Slice slice(bytes, grpc::Slice::STEAL_REF);
  return {&slice, 1};
}

std::string ErrorText(const absl::Status& status) {
  constexpr size_t kMaxErrorBytes = 2000;  // Clients drop trailers over 8 KiB, escapes included.
  return Printable(status.message().substr(0, kMaxErrorBytes));
}

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), ErrorText(status)};
}

std::string_view Metadata(const grpc::ServerContext& context, const char* key) {
  const auto found = context.client_metadata().find(key);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

}  // namespace inferd::server
