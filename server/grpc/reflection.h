#ifndef INFERD_SERVER_GRPC_REFLECTION_H_
#define INFERD_SERVER_GRPC_REFLECTION_H_

#include <grpcpp/impl/service_type.h>

namespace inferd::server {

// Describes the services to tools such as grpcurl. gRPC's own reflection parses whatever
// it is sent, and a message of unknown fields takes thirty times its size once parsed.
class ReflectionService final : public grpc::Service {
 public:
  ReflectionService();
};

}  // namespace inferd::server

#endif  // INFERD_SERVER_GRPC_REFLECTION_H_
