#ifndef INFERD_SERVER_BATCHING_PADDING_H_
#define INFERD_SERVER_BATCHING_PADDING_H_

#include <cstdint>
#include <span>
#include <vector>

#include "engine/graph/tensor.h"

namespace inferd::server {

// Lets sequences of different lengths share a batch: inputs grow with zeros along axis 1, and
// outputs are cut back.
struct Padding {
  std::vector<size_t> inputs;                    // Those that have a length. Not empty.
  std::vector<std::vector<size_t>> output_axes;  // For each output, the axes that equal the length.

  // The length that the inputs share, or 0 if they do not.
  int64_t Length(std::span<const Tensor> tensors) const;

  void SetLength(std::span<Dims> dims, int64_t length) const;

  // Whether output `index` came out as a run at `length` should give it.
  bool Matches(size_t index, const Tensor& output, int64_t length) const;

  // Output `index` as an unpadded run at `length` would give it. It may share the bytes.
  Tensor Trim(size_t index, const Tensor& output, int64_t length) const;
};

// A view of `count` rows. The tensor must have at least one.
Tensor SliceRows(const Tensor& tensor, int64_t first, int64_t count);

}  // namespace inferd::server

#endif  // INFERD_SERVER_BATCHING_PADDING_H_
