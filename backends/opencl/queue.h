// Recording and replay on OpenCL, which has neither.

#ifndef INFERD_BACKENDS_OPENCL_QUEUE_H_
#define INFERD_BACKENDS_OPENCL_QUEUE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "backends/device.h"
#include "backends/opencl/device.h"

namespace inferd::opencl {

absl::StatusOr<std::unique_ptr<Queue>> OpenQueue(Context& context);

}  // namespace inferd::opencl

#endif  // INFERD_BACKENDS_OPENCL_QUEUE_H_
