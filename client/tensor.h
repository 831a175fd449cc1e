// Tensors as the Open Inference Protocol carries them.

#ifndef INFERD_CLIENT_TENSOR_H_
#define INFERD_CLIENT_TENSOR_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace inferd::client {

enum class DataType : uint8_t {
  kBool,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFp16,
  kBf16,
  kFp32,
  kFp64,
  kBytes,
};

// The protocol's spelling, such as "FP32".
std::string_view TypeName(DataType type);
absl::StatusOr<DataType> ParseType(std::string_view name);

// 0 for kBytes, whose elements vary in size.
size_t ElementBytes(DataType type);
bool IsFloat(DataType type);

using Shape = std::vector<int64_t>;

// "[1, 3, 224, 224]".
std::string ShapeText(const Shape& shape);

// The protocol's limit on one message, and so on one tensor.
inline constexpr size_t kMaxMessageBytes = INT32_MAX;

// InvalidArgument if a size is negative, or if no message could hold that many elements.
absl::StatusOr<size_t> ElementCount(const Shape& shape);

// Holds every value of every numeric type exactly, on x86-64 and on Linux for Arm.
using Number = long double;

struct Tensor {
  std::string name;
  DataType type = DataType::kFp32;
  Shape shape;
  // Little-endian, row-major and packed. A kBytes element is a uint32 length and that many bytes.
  std::string data;

  // T must be the C++ type that `type` names.
  template <typename T>
  static Tensor Of(std::string name, DataType type, Shape shape, std::span<const T> values) {
    return {std::move(name), type, std::move(shape),
            std::string(reinterpret_cast<const char*>(values.data()), values.size_bytes())};
  }

  // InvalidArgument unless `data` holds exactly the elements that `shape` asks for.
  absl::Status Validate() const;

  // For numeric types. Append rounds floats, and returns false for a value that the type cannot
  // hold: one out of range, or a fraction for an integer.
  size_t size() const { return data.size() / ElementBytes(type); }
  Number At(size_t index) const;
  [[nodiscard]] bool Append(Number value);

  // For kBytes. The views point into `data`, and stop before a truncated element.
  std::vector<std::string_view> Strings() const;
  void AppendString(std::string_view value);
};

// The same values in another numeric type. InvalidArgument names the first that does not fit.
absl::StatusOr<Tensor> Convert(Tensor tensor, DataType type);

}  // namespace inferd::client

#endif  // INFERD_CLIENT_TENSOR_H_
