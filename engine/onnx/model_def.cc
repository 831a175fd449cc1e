#include "engine/onnx/model_def.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace inferd::importer {
namespace {

using TypePair = std::pair<int, DType>;
constexpr TypePair kTypes[] = {
    {1, DType::kF32},  {2, DType::kU8},   {3, DType::kI8},   {4, DType::kU16},  {5, DType::kI16},
    {6, DType::kI32},  {7, DType::kI64},  {9, DType::kBool}, {10, DType::kF16}, {11, DType::kF64},
    {12, DType::kU32}, {13, DType::kU64}, {16, DType::kBF16}};

std::string MissingTypeName(int64_t type) {
  if (type == 8) return "string";
  if (type == 14 || type == 15) return "complex";
  if ((type >= 17 && type <= 20) || type == 24) return "float8";
  if (type == kOnnxUint4 || type == kOnnxInt4) return "int4";
  if (type == 23) return "float4";
  if (type == 25 || type == 26) return "int2";
  return absl::StrCat("number ", type);
}

}  // namespace

absl::StatusOr<DType> FromOnnxType(int64_t type) {
  const auto* found = std::ranges::find(kTypes, type, &TypePair::first);
  if (found != std::end(kTypes)) return found->second;
  return absl::UnimplementedError(absl::StrCat("element type ", MissingTypeName(type)));
}

int ToOnnxType(DType type) { return std::ranges::find(kTypes, type, &TypePair::second)->first; }

std::string Escape(std::string_view text) {
  constexpr size_t kMaxLength = 200;
  return absl::StrCat(absl::CHexEscape(text.substr(0, kMaxLength)),
                      text.size() > kMaxLength ? "..." : "");
}

std::string Quote(std::string_view text) { return absl::StrCat("\"", Escape(text), "\""); }

}  // namespace inferd::importer
