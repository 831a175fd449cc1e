// Moves a benchmark's tensors out of its requests and into system shared memory.

#ifndef INFERD_CLIENT_INFERCTL_SHARED_MEMORY_H_
#define INFERD_CLIENT_INFERCTL_SHARED_MEMORY_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "client/client.h"
#include "client/messages.h"

namespace inferd::client {

// A region that is registered with the server for as long as this object lives.
class SharedRegion {
 public:
  // Rewrites `requests` to use the region. They all write to the same outputs, which are given
  // twice the room that `largest` needed. `client` must outlive the region.
  static absl::StatusOr<std::unique_ptr<SharedRegion>> Create(Client& client,
                                                              const InferResponse& largest,
                                                              std::vector<InferRequest>& requests);

  SharedRegion(Client& client, std::string name) : client_(client), name_(std::move(name)) {}
  SharedRegion(const SharedRegion&) = delete;
  SharedRegion& operator=(const SharedRegion&) = delete;
  ~SharedRegion() { client_.UnregisterSharedMemory(name_).IgnoreError(); }

 private:
  Client& client_;
  std::string name_;
};

}  // namespace inferd::client

#endif  // INFERD_CLIENT_INFERCTL_SHARED_MEMORY_H_
