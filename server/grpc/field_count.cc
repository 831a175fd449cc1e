#include "server/grpc/field_count.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format.h>
#include <google/protobuf/wire_format_lite.h>

#include <cstdint>

#include "proto/grpc_service.pb.h"
#include "server/core/request.h"

namespace inferd::server {
namespace {

namespace protobuf = google::protobuf;
using Wire = protobuf::internal::WireFormatLite;

constexpr int64_t kMaxFields = 1 << 16;

bool IsTensorValue(const protobuf::FieldDescriptor& field, Wire::WireType type) {
  return field.containing_type() == inference::InferTensorContents::descriptor() &&
         field.is_packable() &&
         (type == Wire::WIRETYPE_LENGTH_DELIMITED ||
          type == protobuf::internal::WireFormat::WireTypeForFieldType(field.type()));
}

// False once `room` is spent. It stops at damage, which is for the parser to report. No request's
// type contains itself, so the recursion is shallow.
bool CountFields(protobuf::io::CodedInputStream& in, const protobuf::Descriptor& message,
                 int64_t& room) {
  for (uint32_t tag = in.ReadTag(); tag != 0; tag = in.ReadTag()) {
    const protobuf::FieldDescriptor* field =
        message.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
    const Wire::WireType type = Wire::GetTagWireType(tag);
    const bool counts = field == nullptr || !IsTensorValue(*field, type);
    if (type == Wire::WIRETYPE_START_GROUP || (counts && --room < 0)) return false;
    const bool may_nest = counts && field != nullptr && type == Wire::WIRETYPE_LENGTH_DELIMITED;
    if (may_nest && field->message_type() != nullptr) {
      const auto limit = in.ReadLengthAndPushLimit();
      if (!CountFields(in, *field->message_type(), room)) return false;
      in.PopLimit(limit);
      continue;
    }
    const int start = in.CurrentPosition();
    if (!Wire::SkipField(&in, tag)) break;
    // A packed list, such as a shape, may have an element in each byte.
    if (may_nest && field->is_packable()) room -= in.CurrentPosition() - start - 1;
  }
  return room >= 0;
}

}  // namespace

absl::Status CheckFieldCount(protobuf::io::ZeroCopyInputStream& bytes,
                             const protobuf::Descriptor& type) {
  protobuf::io::CodedInputStream in(&bytes);
  int64_t room = kMaxFields;
  if (CountFields(in, type, room)) return absl::OkStatus();
  return BadRequest("the message is not a ", type.name(), " of at most ", kMaxFields, " fields");
}

}  // namespace inferd::server
