#ifndef INFERD_SERVER_CORE_VALIDATION_H_
#define INFERD_SERVER_CORE_VALIDATION_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "server/batching/job.h"
#include "server/core/request.h"
#include "server/core/shared_memory.h"
#include "server/models/interface.h"

namespace inferd::server {

// What to do with one of the model's outputs.
struct OutputPlan {
  const Port* port = nullptr;
  const RequestedOutput* requested = nullptr;
  uint64_t classes = 0;  // If not 0, how many of the highest values to list.
  std::optional<SharedMemory::Range> destination;
};

// Sets the job's priority, deadline and timeout. Its arrival must be set.
absl::Status ReadScheduling(const InferRequest& request, Job& job);

// Sets the job's inputs, which refer to the request's bytes, and its rows. An error names the
// tensor, what was expected and what came.
absl::Status BindInputs(const InferRequest& request, const Interface& interface,
                        const SharedMemory& shared_memory, Job& job);

absl::StatusOr<std::vector<OutputPlan>> PlanOutputs(const InferRequest& request,
                                                    const Interface& interface,
                                                    const SharedMemory& shared_memory);

}  // namespace inferd::server

#endif  // INFERD_SERVER_CORE_VALIDATION_H_
