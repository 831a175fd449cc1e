#include "engine/onnx/tensor_proto.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/graph/dtype.h"
#include "engine/graph/tensor.h"
#include "onnx/onnx_pb.h"

namespace inferd::importer {
namespace {

absl::Status Borrow(std::shared_ptr<const Snapshot> file, uint64_t offset, uint64_t length,
                    Tensor& tensor) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(file->bytes()));
  if (offset > bytes.size() || length > bytes.size() - offset) {
    return absl::InvalidArgumentError(absl::StrCat("needs ", length, " bytes at offset ", offset,
                                                   " of a file of ", bytes.size(),
                                                   " bytes, which may be truncated"));
  }
  tensor.bytes = bytes.subspan(offset, length);
  tensor.owner = std::move(file);
  return absl::OkStatus();
}

absl::Status BorrowExternal(const onnx::TensorProto& proto, uint64_t length, ModelFiles& files,
                            Tensor& tensor) {
  std::string_view location;
  uint64_t offset = 0;
  for (const onnx::StringStringEntryProto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    uint64_t* number = entry.key() == "offset"   ? &offset
                       : entry.key() == "length" ? &length
                                                 : nullptr;
    if (number != nullptr && !absl::SimpleAtoi(entry.value(), number)) {
      return absl::InvalidArgumentError(
          absl::StrCat("has external data with the ", entry.key(), " ", Quote(entry.value())));
    }
  }
  ABSL_ASSIGN_OR_RETURN(auto file, files.External(location));
  return Borrow(std::move(file), offset, length, tensor);
}

// The low `width` bytes of each value. The typed fields hold narrower types that way.
template <typename Values>
std::vector<std::byte> Pack(const Values& values, size_t width) {
  width = std::min(width, sizeof(values[0]));
  std::vector<std::byte> bytes(values.size() * width);
  std::byte* next = bytes.data();
  for (const auto value : values) {
    std::memcpy(next, &value, width);
    next += width;
  }
  return bytes;
}

std::vector<std::byte> InlineData(const onnx::TensorProto& proto, DType dtype) {
  const size_t width = SizeOf(dtype);
  if (proto.has_raw_data()) return Pack(proto.raw_data(), 1);
  if (dtype == DType::kF32) return Pack(proto.float_data(), width);
  if (dtype == DType::kF64) return Pack(proto.double_data(), width);
  if (dtype == DType::kI64) return Pack(proto.int64_data(), width);
  if (dtype == DType::kU32 || dtype == DType::kU64) return Pack(proto.uint64_data(), width);
  return Pack(proto.int32_data(), width);
}

void Own(std::vector<std::byte> bytes, Tensor& tensor) {
  const auto owner = std::make_shared<const std::vector<std::byte>>(std::move(bytes));
  tensor.bytes = *owner;
  tensor.owner = owner;
}

}  // namespace

absl::StatusOr<TensorDef> ReadTensor(const onnx::TensorProto& proto, ModelFiles& files) {
  const Dims dims(proto.dims().begin(), proto.dims().end());
  const auto shape = [&] { return Escape(absl::StrCat("[", absl::StrJoin(dims, ", "), "]")); };
  if (std::ranges::any_of(dims,
                          [](int64_t size) { return size < 0 || size > kMaxModelElements; }) ||
      ElementCount(dims) > kMaxModelElements) {
    return absl::InvalidArgumentError(absl::StrCat("has the absurd shape ", shape()));
  }

  TensorDef def;
  Tensor& tensor = def.tensor;
  if (proto.data_type() == kOnnxUint4 || proto.data_type() == kOnnxInt4) {
    def.nibbles = {.is_signed = proto.data_type() == kOnnxInt4, .dims = dims};
    tensor.dtype = DType::kU8;
    tensor.dims = {(ElementCount(dims) + 1) / 2};
  } else {
    ABSL_ASSIGN_OR_RETURN(tensor.dtype, FromOnnxType(proto.data_type()));
    tensor.dims = dims;
  }

  const uint64_t length = tensor.size() * SizeOf(tensor.dtype);
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    ABSL_RETURN_IF_ERROR(BorrowExternal(proto, length, files, tensor));
  } else if (proto.has_segment()) {
    const uint64_t begin = proto.segment().begin();
    ABSL_RETURN_IF_ERROR(Borrow(files.model(), begin, proto.segment().end() - begin, tensor));
  } else {
    Own(InlineData(proto, tensor.dtype), tensor);
  }
  if (tensor.bytes.size() != length) {
    return absl::InvalidArgumentError(absl::StrCat(
        "has ", tensor.bytes.size(), " bytes of data, but its shape ", shape(), " needs ", length));
  }

  // Kernels count on a bool being 0 or 1.
  const auto is_large = [](std::byte value) { return value > std::byte{1}; };
  if (tensor.dtype == DType::kBool && std::ranges::any_of(tensor.bytes, is_large)) {
    std::vector<std::byte> bytes(tensor.bytes.begin(), tensor.bytes.end());
    std::ranges::replace_if(bytes, is_large, std::byte{1});
    Own(std::move(bytes), tensor);
  }
  return def;
}

}  // namespace inferd::importer
