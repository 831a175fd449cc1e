#ifndef INFERD_ENGINE_GRAPH_TENSOR_H_
#define INFERD_ENGINE_GRAPH_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "engine/graph/dtype.h"

namespace inferd {

using Dims = std::vector<int64_t>;

// The product of `dims`, which must not be negative. Saturates at INT64_MAX.
int64_t ElementCount(std::span<const int64_t> dims);

// Row-major, little-endian elements on the host. Copies share the bytes, which never change and
// need not be aligned.
struct Tensor {
  DType dtype = DType::kF32;
  Dims dims;
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> owner;  // Keeps `bytes` alive. Null if the caller does.

  // These convert each value to `dtype`.
  static Tensor FromDoubles(DType dtype, Dims dims, std::span<const double> values);
  static Tensor FromInts(DType dtype, Dims dims, std::span<const int64_t> values);
  static Tensor FromBytes(DType dtype, Dims dims, std::vector<std::byte> bytes);

  int64_t size() const { return ElementCount(dims); }
  double DoubleAt(int64_t index) const;
  int64_t IntAt(int64_t index) const;
};

}  // namespace inferd

#endif  // INFERD_ENGINE_GRAPH_TENSOR_H_
