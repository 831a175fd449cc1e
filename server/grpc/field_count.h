#ifndef INFERD_SERVER_GRPC_FIELD_COUNT_H_
#define INFERD_SERVER_GRPC_FIELD_COUNT_H_

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/zero_copy_stream.h>

#include "absl/status/status.h"

namespace inferd::server {

// Refuses a message of very many fields, at any depth, known or not. Each takes two bytes on the
// wire and up to a hundred once parsed. The values of tensors do not count.
absl::Status CheckFieldCount(google::protobuf::io::ZeroCopyInputStream& bytes,
                             const google::protobuf::Descriptor& type);

}  // namespace inferd::server

#endif  // INFERD_SERVER_GRPC_FIELD_COUNT_H_
