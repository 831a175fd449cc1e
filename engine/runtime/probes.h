// Small graphs that find out what a device can do.

#ifndef INFERD_ENGINE_RUNTIME_PROBES_H_
#define INFERD_ENGINE_RUNTIME_PROBES_H_

#include <string>

#include "absl/status/statusor.h"
#include "engine/kernels/generate.h"
#include "engine/runtime/context.h"

namespace inferd {

// Why the unit is not to be used, or empty if it gives the FMA kernel's results, and sooner. The
// verdict is kept on disk. Fails if the device cannot give one.
absl::StatusOr<std::string> CheckMatrixUnit(DeviceContext& context, MatrixUnit unit);

// The best that inferd's own kernels reach on large problems.
struct Ceilings {
  double bytes_per_second = 0;  // Read and written.
  double fp32_flops = 0;        // Per second, on the FMA unit.
  double fp16_flops = 0;        // Per second, on the given unit.
};

absl::StatusOr<Ceilings> MeasureCeilings(DeviceContext& context, MatrixUnit unit);

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_PROBES_H_
