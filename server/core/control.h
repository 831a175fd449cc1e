// Every call but inference and health, once for both protocols: gRPC passes these messages as they
// are, and HTTP as JSON. Those that may load a model block until it is there.

#ifndef INFERD_SERVER_CORE_CONTROL_H_
#define INFERD_SERVER_CORE_CONTROL_H_

#include "absl/status/statusor.h"
#include "proto/grpc_service.pb.h"
#include "server/core/core.h"

namespace inferd::server::control {

using namespace inference;  // NOLINT(google-build-using-namespace): the protocol's own names.

absl::StatusOr<ServerMetadataResponse> Call(Core& core, const ServerMetadataRequest& request);
absl::StatusOr<ModelReadyResponse> Call(Core& core, const ModelReadyRequest& request);
absl::StatusOr<ModelMetadataResponse> Call(Core& core, const ModelMetadataRequest& request);
absl::StatusOr<ModelConfigResponse> Call(Core& core, const ModelConfigRequest& request);
absl::StatusOr<ModelStatisticsResponse> Call(Core& core, const ModelStatisticsRequest& request);
absl::StatusOr<RepositoryIndexResponse> Call(Core& core, const RepositoryIndexRequest& request);
absl::StatusOr<RepositoryModelLoadResponse> Call(Core& core,
                                                 const RepositoryModelLoadRequest& request);
absl::StatusOr<RepositoryModelUnloadResponse> Call(Core& core,
                                                   const RepositoryModelUnloadRequest& request);
absl::StatusOr<SystemSharedMemoryStatusResponse> Call(
    Core& core, const SystemSharedMemoryStatusRequest& request);
absl::StatusOr<SystemSharedMemoryRegisterResponse> Call(
    Core& core, const SystemSharedMemoryRegisterRequest& request);
absl::StatusOr<SystemSharedMemoryUnregisterResponse> Call(
    Core& core, const SystemSharedMemoryUnregisterRequest& request);

}  // namespace inferd::server::control

#endif  // INFERD_SERVER_CORE_CONTROL_H_
