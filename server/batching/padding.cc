#include "server/batching/padding.h"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace inferd::server {
namespace {

// Appends the corner of `bytes`, which has sizes `from`, that has sizes `to`.
void AppendCorner(std::span<const std::byte> bytes, std::span<const int64_t> from,
                  std::span<const int64_t> to, std::vector<std::byte>& corner) {
  if (bytes.empty()) return;
  const size_t stride = bytes.size() / from[0];
  if (std::ranges::equal(from.subspan(1), to.subspan(1))) {
    const auto kept = bytes.first(stride * to[0]);
    corner.insert(corner.end(), kept.begin(), kept.end());
    return;
  }
  for (int64_t i = 0; i < to[0]; ++i) {
    AppendCorner(bytes.subspan(i * stride, stride), from.subspan(1), to.subspan(1), corner);
  }
}

}  // namespace

int64_t Padding::Length(std::span<const Tensor> tensors) const {
  const int64_t length = tensors[inputs[0]].dims[1];
  const auto agrees = [&](size_t input) { return tensors[input].dims[1] == length; };
  return std::ranges::all_of(inputs, agrees) ? length : 0;
}

void Padding::SetLength(std::span<Dims> dims, int64_t length) const {
  for (size_t input : inputs) dims[input][1] = length;
}

bool Padding::Matches(size_t index, const Tensor& output, int64_t length) const {
  return std::ranges::all_of(output_axes[index], [&](size_t axis) {
    return axis < output.dims.size() && output.dims[axis] == length;
  });
}

Tensor Padding::Trim(size_t index, const Tensor& output, int64_t length) const {
  Dims dims = output.dims;
  for (size_t axis : output_axes[index]) dims[axis] = length;
  if (dims == output.dims) return output;
  const size_t size = ElementCount(dims) * SizeOf(output.dtype);
  if (dims[0] == 1 && output_axes[index] == std::vector<size_t>{1}) {
    return {output.dtype, std::move(dims), output.bytes.first(size), output.owner};
  }
  std::vector<std::byte> corner;
  corner.reserve(size);
  AppendCorner(output.bytes, output.dims, dims, corner);
  return Tensor::FromBytes(output.dtype, std::move(dims), std::move(corner));
}

Tensor SliceRows(const Tensor& tensor, int64_t first, int64_t count) {
  const size_t row_bytes = tensor.bytes.size() / tensor.dims[0];
  Tensor rows = tensor;
  rows.dims[0] = count;
  rows.bytes = tensor.bytes.subspan(first * row_bytes, count * row_bytes);
  return rows;
}

}  // namespace inferd::server
