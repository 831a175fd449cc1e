// Text for reports.

#ifndef INFERD_ENGINE_RUNTIME_DESCRIBE_H_
#define INFERD_ENGINE_RUNTIME_DESCRIBE_H_

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "engine/kernels/generate.h"
#include "engine/passes/schedule.h"

namespace inferd {

// Like "128x64x32 t256 s3 /2": the tile, then threads, stages and splits.
std::string DescribeTiling(const Tiling& tiling);

// Like "FP16[8,64] FP16[32,64] -> FP32[8,32]".
std::string DescribeShapes(const Step& step, std::span<const int64_t> symbols);

// The error, with the model's node that the step came from.
absl::Status BlameStep(const Step& step, const absl::Status& error);

}  // namespace inferd

#endif  // INFERD_ENGINE_RUNTIME_DESCRIBE_H_
