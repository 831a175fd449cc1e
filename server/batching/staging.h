#ifndef INFERD_SERVER_BATCHING_STAGING_H_
#define INFERD_SERVER_BATCHING_STAGING_H_

#include <cstddef>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "engine/graph/tensor.h"
#include "server/base/thread_pool.h"

namespace inferd::server {

// The inputs of one request, or of some of its rows.
using Part = std::span<const Tensor>;

// Lays the parts one after another into `staging`, whose tensors have sizes `dims`. Rows shorter
// than those of `dims` end in zeros. InvalidArgument if a part's shared memory has shrunk.
absl::Status FillStaging(std::span<const Part> parts, std::span<const Dims> dims,
                         std::span<const std::span<std::byte>> staging, ThreadPool& helpers);

}  // namespace inferd::server

#endif  // INFERD_SERVER_BATCHING_STAGING_H_
