#include "engine/onnx/skeleton.h"

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"

namespace inferd::importer {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

// Field numbers are those of onnx.proto.
enum class Part { kModel, kFunction, kGraph, kNode, kAttribute, kTensor, kData };
constexpr struct {
  Part parent;
  int field;
  Part child;
} kPathsToData[] = {
    {Part::kModel, 7, Part::kGraph},      {Part::kModel, 25, Part::kFunction},
    {Part::kFunction, 7, Part::kNode},    {Part::kGraph, 1, Part::kNode},
    {Part::kGraph, 5, Part::kTensor},     {Part::kNode, 5, Part::kAttribute},
    {Part::kAttribute, 5, Part::kTensor}, {Part::kAttribute, 6, Part::kGraph},
    {Part::kTensor, 4, Part::kData},  // Packed floats and doubles are laid out as raw data is.
    {Part::kTensor, 9, Part::kData},      {Part::kTensor, 10, Part::kData}};
constexpr int kSegmentField = 3;

constexpr size_t kMinStrippedBytes = 1024;
constexpr int kMaxDepth = 100;  // As in protobuf's parser.

std::optional<Part> Child(Part parent, int field) {
  for (const auto& path : kPathsToData) {
    if (path.parent == parent && path.field == field) return path.child;
  }
  return std::nullopt;
}

void AppendField(int field, WireFormatLite::WireType type, uint64_t value, std::string& out) {
  uint8_t bytes[16];
  uint8_t* end = WireFormatLite::WriteTagToArray(field, type, bytes);
  out.append(bytes, CodedOutputStream::WriteVarint64ToArray(value, end));
}

void AppendMessage(int field, std::string_view message, std::string& out) {
  AppendField(field, WireFormatLite::WIRETYPE_LENGTH_DELIMITED, message.size(), out);
  out += message;
}

bool Strip(Part part, std::string_view message, const char* origin, int depth, std::string& out) {
  if (depth > kMaxDepth) return false;
  CodedInputStream in(reinterpret_cast<const uint8_t*>(message.data()),
                      static_cast<int>(message.size()));
  for (size_t start = 0; start < message.size(); start = in.CurrentPosition()) {
    const uint32_t tag = in.ReadTag();
    const int field = WireFormatLite::GetTagFieldNumber(tag);
    int length = 0;
    const bool read =
        WireFormatLite::GetTagWireType(tag) == WireFormatLite::WIRETYPE_LENGTH_DELIMITED
            ? in.ReadVarintSizeAsInt(&length) && in.Skip(length)
            : WireFormatLite::SkipField(&in, tag);
    if (!read) return false;

    const size_t end = in.CurrentPosition();
    const std::string_view content = message.substr(end - length, length);
    const std::optional<Part> child = Child(part, field);
    std::string stripped;
    if (!child || content.size() < kMinStrippedBytes) {
      out += message.substr(start, end - start);
    } else if (child == Part::kData) {
      const uint64_t offset = content.data() - origin;
      AppendField(1, WireFormatLite::WIRETYPE_VARINT, offset, stripped);
      AppendField(2, WireFormatLite::WIRETYPE_VARINT, offset + content.size(), stripped);
      AppendMessage(kSegmentField, stripped, out);
    } else {
      if (!Strip(*child, content, origin, depth + 1, stripped)) return false;
      AppendMessage(field, stripped, out);
    }
  }
  return true;
}

constexpr struct {
  size_t offset;
  std::string_view magic;
  std::string_view description;
} kOtherFormats[] = {
    {0, "version https://git-lfs", "a Git LFS pointer, not the model itself: run `git lfs pull`"},
    {0, "PK\3\4", "a zip archive, such as a PyTorch checkpoint, not an ONNX model"},
    {0, "\x1f\x8b", "a gzip archive, not an ONNX model"},
    {0, "\x80\2", "a Python pickle, not an ONNX model"},
    {0, "\x89HDF", "an HDF5 (Keras) file, not an ONNX model"},
    {0, "GGUF", "a GGUF file, not an ONNX model"},
    {0, "ftrt", "a TensorRT plan, not an ONNX model"},
    {0, "<", "an HTML or XML page, not an ONNX model"},
    {4, "TFL3", "a TensorFlow Lite model, not an ONNX model"},
    {4, "ORTM", "in onnxruntime's own format, not an ONNX model"},
    {6, {"\0\0{\"", 4}, "a safetensors file, not an ONNX model"}};

}  // namespace

absl::StatusOr<std::string> Skeleton(std::string_view model) {
  if (model.empty()) return absl::InvalidArgumentError("the file is empty");
  if (model.size() > std::numeric_limits<int>::max()) {
    return absl::InvalidArgumentError("the file is too large for protobuf: use external data");
  }
  // Every exporter starts with the IR version, which is field 1.
  const bool starts_as_onnx = model[0] == 0x08;
  for (const auto& format : kOtherFormats) {
    if (!starts_as_onnx && model.size() > format.offset &&
        model.substr(format.offset).starts_with(format.magic)) {
      return absl::InvalidArgumentError(absl::StrCat("the file is ", format.description));
    }
  }
  std::string skeleton;
  if (Strip(Part::kModel, model, model.data(), 0, skeleton)) return skeleton;
  return absl::InvalidArgumentError(starts_as_onnx ? "the file is truncated or damaged"
                                                   : "the file is not an ONNX model");
}

}  // namespace inferd::importer
