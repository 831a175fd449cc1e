#include "engine/graph/dtype.h"

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>

namespace inferd {
namespace {

struct Description {
  std::string_view name;
  int size;
};

// In the order of DType.
constexpr std::array<Description, 13> kTypes = {{
    {"BOOL", 1},
    {"UINT8", 1},
    {"UINT16", 2},
    {"UINT32", 4},
    {"UINT64", 8},
    {"INT8", 1},
    {"INT16", 2},
    {"INT32", 4},
    {"INT64", 8},
    {"FP16", 2},
    {"BF16", 2},
    {"FP32", 4},
    {"FP64", 8},
}};

}  // namespace

int SizeOf(DType type) { return kTypes[static_cast<size_t>(type)].size; }

bool IsFloat(DType type) { return type >= DType::kF16; }

bool IsSignedInteger(DType type) { return type >= DType::kI8 && type <= DType::kI64; }

std::string_view DTypeName(DType type) { return kTypes[static_cast<size_t>(type)].name; }

std::optional<DType> ParseDType(std::string_view name) {
  for (size_t i = 0; i < kTypes.size(); ++i) {
    if (kTypes[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace inferd
