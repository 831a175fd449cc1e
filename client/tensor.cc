#include "client/tensor.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace inferd::client {
namespace {

static_assert(std::endian::native == std::endian::little, "tensor bytes are sent as they lie");

constexpr std::array<std::string_view, 14> kTypeNames = {
    "BOOL",  "UINT8", "UINT16", "UINT32", "UINT64", "INT8", "INT16",
    "INT32", "INT64", "FP16",   "BF16",   "FP32",   "FP64", "BYTES"};

// The upper half of a float.
struct Bf16 {
  Bf16() = default;
  explicit Bf16(Number value) {
    const auto wide = std::bit_cast<uint32_t>(static_cast<float>(value));
    const uint32_t to_even = std::isnan(value) ? 0 : 0x7fff + ((wide >> 16) & 1);
    bits = static_cast<uint16_t>((wide + to_even) >> 16);
  }
  explicit operator Number() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

// Calls `visit` with a value of the C++ type that stores a numeric `type`.
template <typename Visitor>
auto WithStorage(DataType type, Visitor visit) {
  // clang-format off
  switch (type) {
    case DataType::kUint16: return visit(uint16_t{});
    case DataType::kUint32: return visit(uint32_t{});
    case DataType::kUint64: return visit(uint64_t{});
    case DataType::kInt8: return visit(int8_t{});
    case DataType::kInt16: return visit(int16_t{});
    case DataType::kInt32: return visit(int32_t{});
    case DataType::kInt64: return visit(int64_t{});
    case DataType::kFp16: return visit(_Float16{});
    case DataType::kBf16: return visit(Bf16{});
    case DataType::kFp32: return visit(float{});
    case DataType::kFp64: return visit(double{});
    default: return visit(uint8_t{});
  }
  // clang-format on
}

}  // namespace

std::string_view TypeName(DataType type) { return kTypeNames[static_cast<size_t>(type)]; }

absl::StatusOr<DataType> ParseType(std::string_view name) {
  const auto* found = std::ranges::find(kTypeNames, name);
  if (found == kTypeNames.end()) {
    return absl::InvalidArgumentError(absl::StrCat("unknown datatype '", name, "'"));
  }
  return static_cast<DataType>(found - kTypeNames.begin());
}

size_t ElementBytes(DataType type) {
  return type == DataType::kBytes ? 0 : WithStorage(type, [](auto zero) { return sizeof(zero); });
}

bool IsFloat(DataType type) { return type >= DataType::kFp16 && type <= DataType::kFp64; }

std::string ShapeText(const Shape& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

absl::StatusOr<size_t> ElementCount(const Shape& shape) {
  Number count = 1;
  for (int64_t size : shape) {
    if (size < 0) {
      return absl::InvalidArgumentError(absl::StrCat("shape ", ShapeText(shape), " is negative"));
    }
    count = std::min<Number>(count * size, kMaxMessageBytes + 1);
  }
  if (count > kMaxMessageBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("shape ", ShapeText(shape), " is past the protocol's limit of 2 GiB"));
  }
  return static_cast<size_t>(count);
}

absl::Status Tensor::Validate() const {
  ABSL_ASSIGN_OR_RETURN(const size_t count, ElementCount(shape));
  size_t bytes = count * ElementBytes(type);
  bool counted = true;
  if (type == DataType::kBytes) {
    const std::vector<std::string_view> strings = Strings();
    for (std::string_view element : strings) bytes += sizeof(uint32_t) + element.size();
    counted = strings.size() == count;
  }
  if (counted && bytes == data.size()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("tensor '%s' is %s %s, which needs %d elements, but its %d bytes differ",
                      name, TypeName(type), ShapeText(shape), count, data.size()));
}

Number Tensor::At(size_t index) const {
  return WithStorage(type, [&](auto element) {
    std::memcpy(&element, data.data() + (index * sizeof(element)), sizeof(element));
    return static_cast<Number>(element);
  });
}

bool Tensor::Append(Number value) {
  return WithStorage(type, [&]<typename T>(T) {
    if constexpr (std::is_integral_v<T>) {
      const T highest = type == DataType::kBool ? 1 : std::numeric_limits<T>::max();
      const bool in_range = value >= std::numeric_limits<T>::min() && value <= highest;
      if (!in_range || value != std::trunc(value)) return false;
    }
    const auto element = static_cast<T>(value);
    if (std::isfinite(value) && !std::isfinite(static_cast<Number>(element))) return false;
    data.append(reinterpret_cast<const char*>(&element), sizeof(element));
    return true;
  });
}

std::vector<std::string_view> Tensor::Strings() const {
  std::vector<std::string_view> strings;
  for (std::string_view rest = data; rest.size() >= sizeof(uint32_t);) {
    uint32_t length = 0;
    std::memcpy(&length, rest.data(), sizeof(length));
    rest.remove_prefix(sizeof(length));
    if (length > rest.size()) break;
    strings.push_back(rest.substr(0, length));
    rest.remove_prefix(length);
  }
  return strings;
}

void Tensor::AppendString(std::string_view value) {
  const auto length = static_cast<uint32_t>(value.size());
  data.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(value);
}

absl::StatusOr<Tensor> Convert(Tensor tensor, DataType type) {
  if (tensor.type == type) return tensor;
  if (tensor.type == DataType::kBytes || type == DataType::kBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot convert ", TypeName(tensor.type), " to ", TypeName(type)));
  }
  Tensor result{tensor.name, type, tensor.shape};
  const size_t count = tensor.size();
  result.data.reserve(count * ElementBytes(type));
  for (size_t i = 0; i < count; ++i) {
    if (!result.Append(tensor.At(i))) {
      return absl::InvalidArgumentError(absl::StrFormat("element %d is %.10g, which %s cannot hold",
                                                        i, tensor.At(i), TypeName(type)));
    }
  }
  return result;
}

}  // namespace inferd::client
