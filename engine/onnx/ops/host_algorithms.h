// The serial algorithms, in the form that op::Host runs. Each gives first a count, as an int64
// scalar, and then arrays of which that many rows are meant.

#ifndef INFERD_ENGINE_ONNX_OPS_HOST_ALGORITHMS_H_
#define INFERD_ENGINE_ONNX_OPS_HOST_ALGORITHMS_H_

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/graph/tensor.h"

namespace inferd::importer {

// Takes fp32 corners [batch, boxes, 4] in either order, fp32 scores [batch, classes, boxes], and as
// scalars the most boxes to keep for a class, the overlap above which a box is dropped, and the
// score that it must exceed. Gives rows of (batch, class, box).
absl::StatusOr<std::vector<Tensor>> SuppressOverlaps(std::span<const Tensor> inputs);

// Takes a matrix, and whether to sort its distinct rows rather than keep their order. Gives where
// each first occurs, how often it does, and for every row of the matrix which of them it is.
absl::StatusOr<std::vector<Tensor>> FindDistinctRows(std::span<const Tensor> inputs);

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_OPS_HOST_ALGORITHMS_H_
