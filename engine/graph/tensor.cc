#include "engine/graph/tensor.h"

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "engine/graph/dtype.h"
#include "engine/graph/saturating.h"

namespace inferd {
namespace {

static_assert(std::endian::native == std::endian::little);

struct Bool {
  uint8_t byte;
};

struct BFloat16 {
  uint16_t bits;
};

// Calls `visit` with a value of the C++ type that stores `dtype`.
template <typename Visitor>
auto WithStorageType(DType dtype, Visitor visit) {
  switch (dtype) {
    case DType::kBool:
      return visit(Bool{});
    case DType::kU8:
      return visit(uint8_t{});
    case DType::kU16:
      return visit(uint16_t{});
    case DType::kU32:
      return visit(uint32_t{});
    case DType::kU64:
      return visit(uint64_t{});
    case DType::kI8:
      return visit(int8_t{});
    case DType::kI16:
      return visit(int16_t{});
    case DType::kI32:
      return visit(int32_t{});
    case DType::kI64:
      return visit(int64_t{});
    case DType::kF16:
      return visit(_Float16{});
    case DType::kBF16:
      return visit(BFloat16{});
    case DType::kF32:
      return visit(float{});
    case DType::kF64:
      break;
  }
  return visit(double{});
}

// Converts as Fn::kCast does.
template <typename To, typename From>
To Convert(From value) {
  if constexpr (std::is_same_v<From, Bool>) {
    return Convert<To>(int64_t{value.byte != 0});
  } else if constexpr (std::is_same_v<From, BFloat16>) {
    return Convert<To>(std::bit_cast<float>(uint32_t{value.bits} << 16));
  } else if constexpr (std::is_same_v<From, _Float16>) {
    return Convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Bool>) {
    return Bool{value != 0};
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    const auto single = static_cast<float>(value);
    const auto bits = std::bit_cast<uint32_t>(single);
    if (std::isnan(single)) return BFloat16{static_cast<uint16_t>(bits >> 16 | 0x40)};
    return BFloat16{static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  } else if constexpr (std::is_same_v<To, _Float16>) {
    return static_cast<_Float16>(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    return static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

template <typename From>
Tensor FromValues(DType dtype, Dims dims, std::span<const From> values) {
  std::vector<std::byte> bytes(values.size() * SizeOf(dtype));
  WithStorageType(dtype, [&]<typename T>(T) {
    for (size_t i = 0; i < values.size(); ++i) {
      const T element = Convert<T>(values[i]);
      std::memcpy(&bytes[i * sizeof(T)], &element, sizeof(T));
    }
  });
  return Tensor::FromBytes(dtype, std::move(dims), std::move(bytes));
}

template <typename To>
To ElementAt(const Tensor& tensor, int64_t index) {
  return WithStorageType(tensor.dtype, [&]<typename T>(T element) {
    std::memcpy(&element, &tensor.bytes[index * sizeof(T)], sizeof(T));
    return Convert<To>(element);
  });
}

}  // namespace

int64_t ElementCount(std::span<const int64_t> dims) {
  int64_t count = 1;
  for (const int64_t dim : dims) count = SaturatingMul(count, dim);
  return count;
}

Tensor Tensor::FromDoubles(DType dtype, Dims dims, std::span<const double> values) {
  return FromValues(dtype, std::move(dims), values);
}

Tensor Tensor::FromInts(DType dtype, Dims dims, std::span<const int64_t> values) {
  return FromValues(dtype, std::move(dims), values);
}

Tensor Tensor::FromBytes(DType dtype, Dims dims, std::vector<std::byte> bytes) {
  auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  return {.dtype = dtype, .dims = std::move(dims), .bytes = *owner, .owner = owner};
}

double Tensor::DoubleAt(int64_t index) const { return ElementAt<double>(*this, index); }

int64_t Tensor::IntAt(int64_t index) const { return ElementAt<int64_t>(*this, index); }

}  // namespace inferd
