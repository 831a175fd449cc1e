// A blocking client for any server of the Open Inference Protocol (KServe v2), over gRPC or HTTP.

#ifndef INFERD_CLIENT_CLIENT_H_
#define INFERD_CLIENT_CLIENT_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/endpoint.h"
#include "client/messages.h"
#include "client/tensor.h"  // IWYU pragma: export

namespace inferd::client {

// Connects on first use, and again when the connection is lost. Errors carry the server's code and
// message; a server out of reach is Unavailable. Not thread-safe: give each thread its own.
class Client {
 public:
  static absl::StatusOr<Client> Create(const Endpoint& endpoint);
  static absl::StatusOr<Client> Create(std::string_view url);

  Client(Client&&) noexcept;
  Client& operator=(Client&&) noexcept;
  ~Client();

  absl::StatusOr<InferResponse> Infer(const InferRequest& request);

  absl::StatusOr<bool> IsReady();
  absl::StatusOr<bool> IsReady(const ModelRef& model);
  absl::StatusOr<ServerInfo> GetServerInfo();
  absl::StatusOr<ModelInfo> GetModelInfo(const ModelRef& model);

  // The rest are Triton's extensions; ServerInfo says which a server has.
  absl::StatusOr<BatchingConfig> GetBatchingConfig(const ModelRef& model);
  // Summed over all versions, unless `model` names one.
  absl::StatusOr<Statistics> GetStatistics(const ModelRef& model);
  absl::StatusOr<std::vector<ModelState>> ListModels();
  absl::Status Load(const std::string& model);
  absl::Status Unload(const std::string& model);
  // Names the first `bytes` of the POSIX shared-memory object `key`.
  absl::Status RegisterSharedMemory(const std::string& region, const std::string& key,
                                    uint64_t bytes);
  absl::Status UnregisterSharedMemory(const std::string& region);

 private:
  class Connection;
  explicit Client(std::unique_ptr<Connection> connection);

  std::unique_ptr<Connection> connection_;
};

}  // namespace inferd::client

#endif  // INFERD_CLIENT_CLIENT_H_
