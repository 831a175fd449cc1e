#include "client/inferctl/npy.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"

namespace inferd::client {
namespace {

struct NpyType {
  std::string_view code;
  DataType type;
};

constexpr auto kNpyTypes = std::to_array<NpyType>({
    {"b1", DataType::kBool},
    {"u1", DataType::kUint8},
    {"u2", DataType::kUint16},
    {"u4", DataType::kUint32},
    {"u8", DataType::kUint64},
    {"i1", DataType::kInt8},
    {"i2", DataType::kInt16},
    {"i4", DataType::kInt32},
    {"i8", DataType::kInt64},
    {"f2", DataType::kFp16},
    {"f4", DataType::kFp32},
    {"f8", DataType::kFp64},
});

// The header is a Python dict. Returns it from the value of `key` on, or nothing.
std::string_view ValueOf(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) return {};
  return absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

// Fortran order has the first axis moving fastest.
std::string ToRowMajor(std::string_view data, const Shape& shape, size_t width) {
  std::vector<size_t> strides(shape.size(), width);
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    strides[axis] = strides[axis - 1] * shape[axis - 1];
  }
  std::string result(data.size(), '\0');
  for (size_t i = 0; i < data.size() / width; ++i) {
    size_t from = 0;
    for (size_t axis = shape.size(), rest = i; axis-- > 0; rest /= shape[axis]) {
      from += rest % shape[axis] * strides[axis];
    }
    std::memcpy(&result[i * width], &data[from], width);
  }
  return result;
}

std::string WithHeader(std::string_view code, const Shape& shape, std::string_view data) {
  std::string header = absl::StrCat("{'descr': '", code, "', 'fortran_order': False, 'shape': (");
  for (int64_t size : shape) absl::StrAppend(&header, size, ", ");
  header += ")}";
  // The data starts at a multiple of 64 bytes.
  header.append(63 - ((kNpyMagic.size() + 4 + header.size()) % 64), ' ') += '\n';
  const std::string version_and_length = {1, 0, static_cast<char>(header.size()),
                                          static_cast<char>(header.size() >> 8)};
  return absl::StrCat(kNpyMagic, version_and_length, header, data);
}

}  // namespace

absl::StatusOr<Tensor> DecodeNpy(std::string_view file) {
  const absl::Status damaged = absl::InvalidArgumentError("the .npy header is damaged");
  if (file.size() < 12 || !file.starts_with(kNpyMagic)) return damaged;
  const size_t length_bytes = file[kNpyMagic.size()] == 1 ? 2 : 4;
  file.remove_prefix(kNpyMagic.size() + 2);
  uint32_t header_bytes = 0;
  std::memcpy(&header_bytes, file.data(), length_bytes);
  file.remove_prefix(length_bytes);
  if (header_bytes > file.size()) return damaged;
  const std::string_view header = file.substr(0, header_bytes);
  const std::string_view data = file.substr(header_bytes);

  const std::string_view descr = ValueOf(header, "descr");
  const std::string_view sizes = ValueOf(header, "shape");
  if (descr.size() < 5 || !sizes.starts_with('(')) return damaged;
  const std::string_view code = descr.substr(2, descr.find(descr[0], 2) - 2);
  const auto* known = std::ranges::find(kNpyTypes, code, &NpyType::code);
  if (known == kNpyTypes.end()) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "its dtype is %.20s: save booleans, integers or floats, or give text as JSON",
        descr.substr(0, descr.find(','))));
  }

  Tensor tensor{.type = known->type};
  for (std::string_view size : absl::StrSplit(sizes.substr(1, sizes.find(')') - 1),
                                              absl::ByAnyChar(", L"), absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(size, &tensor.shape.emplace_back())) return damaged;
  }
  ABSL_ASSIGN_OR_RETURN(const size_t count, ElementCount(tensor.shape));
  const size_t width = ElementBytes(tensor.type);
  if (data.size() != count * width) {
    return absl::InvalidArgumentError(
        absl::StrFormat("shape %s needs %d bytes of data, but the file has %d",
                        ShapeText(tensor.shape), count * width, data.size()));
  }
  tensor.data = ValueOf(header, "fortran_order").starts_with("True")
                    ? ToRowMajor(data, tensor.shape, width)
                    : std::string(data);
  if (descr[1] == '>') {
    for (size_t i = 0; i < data.size(); i += width) {
      std::reverse(tensor.data.data() + i, tensor.data.data() + i + width);
    }
  }
  return tensor;
}

std::string EncodeNpy(const Tensor& tensor) {
  if (tensor.type == DataType::kBf16) return EncodeNpy(*Convert(tensor, DataType::kFp32));
  if (tensor.type != DataType::kBytes) {
    const NpyType& known = *std::ranges::find(kNpyTypes, tensor.type, &NpyType::type);
    return WithHeader(absl::StrCat("<", known.code), tensor.shape, tensor.data);
  }
  const std::vector<std::string_view> strings = tensor.Strings();
  size_t width = 1;
  for (std::string_view element : strings) width = std::max(width, element.size());
  std::string data;
  for (std::string_view element : strings) {
    data.append(element).append(width - element.size(), '\0');
  }
  return WithHeader(absl::StrCat("|S", width), tensor.shape, data);
}

}  // namespace inferd::client
