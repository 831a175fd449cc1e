#ifndef INFERD_ENGINE_GRAPH_DTYPE_H_
#define INFERD_ENGINE_GRAPH_DTYPE_H_

#include <cstdint>
#include <optional>
#include <string_view>

namespace inferd {

// Element types. A bool is one byte, 0 or 1.
enum class DType : uint8_t {
  kBool,
  kU8,
  kU16,
  kU32,
  kU64,
  kI8,
  kI16,
  kI32,
  kI64,
  kF16,
  kBF16,
  kF32,
  kF64
};

int SizeOf(DType type);
bool IsFloat(DType type);
bool IsSignedInteger(DType type);

// The Open Inference Protocol's names: "BOOL", "INT64", "FP32", ...
std::string_view DTypeName(DType type);
std::optional<DType> ParseDType(std::string_view name);

}  // namespace inferd

#endif  // INFERD_ENGINE_GRAPH_DTYPE_H_
