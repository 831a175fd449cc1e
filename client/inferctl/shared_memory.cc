#include "client/inferctl/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/tensor.h"

namespace inferd::client {

absl::StatusOr<std::unique_ptr<SharedRegion>> SharedRegion::Create(
    Client& client, const InferResponse& largest, std::vector<InferRequest>& requests) {
  const std::string name = absl::StrCat("inferctl-", getpid(), "-", std::random_device()());
  const std::string key = "/" + name;
  const int file = shm_open(key.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  if (file < 0) return absl::ErrnoToStatus(errno, "cannot create shared memory");
  // The server holds the object once it is registered, so nothing is left behind if we are killed.
  const absl::Cleanup remove = [&] {
    close(file);
    shm_unlink(key.c_str());
  };

  uint64_t size = 0;
  const auto place = [&](uint64_t bytes) {
    const SharedRange range{name, size, bytes};
    size += (bytes / 64 * 64) + 64;
    return range;
  };
  std::vector<RequestedOutput> outputs;
  outputs.reserve(largest.outputs.size());
  for (const Tensor& output : largest.outputs) {
    outputs.push_back({.name = output.name, .shared = place(2 * output.data.size())});
  }
  for (InferRequest& request : requests) {
    request.outputs = outputs;
    for (const Tensor& input : request.inputs) {
      request.shared_inputs[input.name] = place(input.data.size());
    }
  }

  // Claims every page now: a server that touched a missing one would get SIGBUS.
  if (const int error = posix_fallocate(file, 0, static_cast<off_t>(size)); error != 0) {
    return absl::ErrnoToStatus(error, absl::StrCat("cannot get ", size, " bytes of shared memory"));
  }
  for (const InferRequest& request : requests) {
    for (const Tensor& input : request.inputs) {
      const auto offset = static_cast<off_t>(request.shared_inputs.at(input.name).offset);
      if (std::cmp_not_equal(pwrite(file, input.data.data(), input.data.size(), offset),
                             input.data.size())) {
        return absl::ErrnoToStatus(errno, "cannot write to shared memory");
      }
    }
  }
  ABSL_RETURN_IF_ERROR(client.RegisterSharedMemory(name, key, size));
  return std::make_unique<SharedRegion>(client, name);
}

}  // namespace inferd::client
