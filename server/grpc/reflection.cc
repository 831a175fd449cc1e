#include "server/grpc/reflection.h"

#include <google/protobuf/descriptor.pb.h>
#include <grpcpp/support/method_handler.h>
#include <grpcpp/support/sync_stream.h>

#include "proto/grpc_service.pb.h"
#include "proto/health.pb.h"
#include "proto/reflection.pb.h"
#include "server/grpc/wire.h"

namespace inferd::server {
namespace {

namespace protobuf = google::protobuf;
using reflection::Request;
using reflection::Response;

// Adds a file, and then those that it imports.
void AddFile(const protobuf::FileDescriptor& file, Response::Files& files) {
  protobuf::FileDescriptorProto description;
  file.CopyTo(&description);
  files.add_file_descriptor_proto(description.SerializeAsString());
  for (int i = 0; i < file.dependency_count(); ++i) AddFile(*file.dependency(i), files);
}

Response Answer(const Request& request) {
  const protobuf::DescriptorPool& pool = *protobuf::DescriptorPool::generated_pool();
  Response response;
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  const protobuf::FileDescriptor* file =
      request.has_file_by_filename()
          ? pool.FindFileByName(request.file_by_filename())
          : pool.FindFileContainingSymbol(request.file_containing_symbol());
  if (file != nullptr) {
    AddFile(*file, *response.mutable_files());
  } else if (request.has_list_services()) {
    for (const protobuf::Descriptor* message : {grpc::health::v1::HealthCheckRequest::descriptor(),
                                                inference::ModelInferRequest::descriptor()}) {
      response.mutable_services()->add_service()->set_name(
          message->file()->service(0)->full_name());
    }
  } else if (pool.FindMessageTypeByName(request.all_extension_numbers_of_type()) != nullptr) {
    response.mutable_extension_numbers()->set_base_type_name(
        request.all_extension_numbers_of_type());
  } else {
    response.mutable_error()->set_error_code(grpc::NOT_FOUND);
    response.mutable_error()->set_error_message("there is no such file, symbol or extension");
  }
  return response;
}

grpc::Status Converse(ReflectionService* /*service*/, grpc::ServerContext* /*context*/,
                      grpc::ServerReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>* stream) {
  for (grpc::ByteBuffer bytes; stream->Read(&bytes); bytes.Clear()) {
    Request request;
    if (const absl::Status status = ParseSmall(bytes, request); !status.ok()) return ToGrpc(status);
    if (!stream->Write(Serialize(Answer(request)))) break;
  }
  return grpc::Status::OK;
}

}  // namespace

ReflectionService::ReflectionService() {
  namespace stubs = grpc::internal;  // What generated services are made of.
  for (const char* path : {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
                           "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"}) {
    AddMethod(new stubs::RpcServiceMethod(
        path, stubs::RpcMethod::BIDI_STREAMING,
        new stubs::BidiStreamingHandler<ReflectionService, grpc::ByteBuffer, grpc::ByteBuffer>(
            Converse, this)));
  }
}

}  // namespace inferd::server
