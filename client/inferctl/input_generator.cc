#include "client/inferctl/input_generator.h"

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/inferctl/inputs.h"

namespace inferd::client {
namespace {

enum class Fill : uint8_t { kZeros, kOnes, kPositions, kLength, kTokens, kPixels, kUniform };

bool HasBatchAxis(const TensorInfo& input) { return !input.shape.empty() && input.shape[0] < 0; }

Fill FillFor(const TensorInfo& input) {
  const auto named = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(words, [&](std::string_view word) {
      return absl::StrContainsIgnoreCase(input.name, word);
    });
  };
  if (named({"mask"})) return Fill::kOnes;
  if (IsFloat(input.type)) return Fill::kUniform;
  if (input.type == DataType::kUint8) return Fill::kPixels;
  if (input.type == DataType::kBool || named({"type", "segment"})) return Fill::kZeros;
  if (named({"position"})) return Fill::kPositions;
  if (named({"length"})) return Fill::kLength;
  // Zero is the one index that is always in range.
  return named({"id", "token", "input", "text"}) ? Fill::kTokens : Fill::kZeros;
}

absl::StatusOr<std::pair<std::string, Shape>> ParseShape(std::string_view text) {
  const size_t colon = text.rfind(':');
  Shape shape;
  for (std::string_view size : absl::StrSplit(text.substr(colon + 1), absl::ByAnyChar(",x"))) {
    if (colon == std::string_view::npos || !absl::SimpleAtoi(size, &shape.emplace_back())) {
      return absl::InvalidArgumentError(
          absl::StrCat("--shape takes NAME:1,3,224,224, not '", text, "'"));
    }
  }
  return std::pair(std::string(text.substr(0, colon)), shape);
}

}  // namespace

InputGenerator::InputGenerator(const ModelInfo& model, const InputOptions& options)
    : inputs_(model.inputs),
      batch_(options.batch.value_or(1)),
      shortest_(std::ranges::min(options.length)),
      longest_(std::ranges::max(options.length)),
      vocabulary_(options.vocabulary),
      random_(options.seed) {}

absl::StatusOr<InputGenerator> InputGenerator::Create(const ModelInfo& model,
                                                      const InputOptions& options) {
  InputGenerator generator(model, options);
  for (const std::string& text : options.shapes) {
    ABSL_ASSIGN_OR_RETURN(const auto named, ParseShape(text));
    ABSL_ASSIGN_OR_RETURN(const TensorInfo* input, FindInput(model, named.first));
    ABSL_RETURN_IF_ERROR(CheckShape(named.second, *input));
    generator.Adopt(*input, named.second);
  }
  ABSL_ASSIGN_OR_RETURN(std::vector<Tensor> given, ReadInputs(options.given, model, options.image));
  for (Tensor& tensor : given) {
    const TensorInfo& input = **FindInput(model, tensor.name);
    if (options.batch && HasBatchAxis(input) && tensor.shape[0] == 1) {
      tensor.shape[0] = *options.batch;
      ABSL_RETURN_IF_ERROR(ElementCount(tensor.shape).status());
      const std::string item = tensor.data;
      for (int64_t i = 1; i < *options.batch; ++i) tensor.data += item;
    }
    generator.Adopt(input, tensor.shape);
    generator.given_[input.name] = std::move(tensor);
  }
  if (std::ranges::none_of(model.inputs, HasBatchAxis)) generator.batch_ = 1;
  if (options.batch && *options.batch != generator.batch_) {
    return absl::InvalidArgumentError(absl::StrCat("--batch ", *options.batch,
                                                   " contradicts the shapes given or those of ",
                                                   Describe(model.inputs)));
  }
  return generator;
}

void InputGenerator::Adopt(const TensorInfo& input, const Shape& shape) {
  shapes_[input.name] = shape;
  if (HasBatchAxis(input)) batch_ = shape[0];
  if (shape.size() == 2 && input.shape[1] < 0) shortest_ = longest_ = shape[1];
}

Shape InputGenerator::ShapeOf(const TensorInfo& input, int64_t length) const {
  if (shapes_.contains(input.name)) return shapes_.at(input.name);
  Shape shape = input.shape;
  if (HasBatchAxis(input)) shape[0] = batch_;
  const auto is_channels = [](int64_t size) { return size == 1 || size == 3; };
  if (shape.size() == 4 && shape[1] < 0 && !is_channels(shape[3])) shape[1] = 3;
  const bool image = shape.size() == 4 && (is_channels(shape[1]) || is_channels(shape[3]));
  std::ranges::replace_if(shape, [](int64_t size) { return size < 0; }, image ? 224 : length);
  return shape;
}

absl::StatusOr<Tensor> InputGenerator::Generate(const TensorInfo& input, int64_t length) {
  Tensor tensor{input.name, input.type, ShapeOf(input, length)};
  ABSL_ASSIGN_OR_RETURN(const size_t count, ElementCount(tensor.shape));
  if (count * ElementBytes(input.type) > kMaxMessageBytes) {
    return absl::InvalidArgumentError(Describe(tensor) + " is past the protocol's limit of 2 GiB");
  }
  tensor.data.reserve(count * ElementBytes(input.type));
  const Fill fill = FillFor(input);
  const auto value = [&](size_t index) -> Number {
    // clang-format off
    switch (fill) {
      case Fill::kOnes: return 1;
      case Fill::kPositions: return tensor.shape.empty() ? 0 : index % tensor.shape.back();
      case Fill::kLength: return length;
      case Fill::kTokens: return 1 + (random_() % (vocabulary_ - 1));  // 0 is often padding.
      case Fill::kPixels: return random_() % 256;
      case Fill::kUniform: return std::uniform_real_distribution<float>()(random_);
      default: return 0;
    }
    // clang-format on
  };
  for (size_t i = 0; i < count; ++i) {
    if (input.type == DataType::kBytes) {
      tensor.AppendString(absl::StrCat(random_() % 1000));
    } else if (!tensor.Append(value(i))) {
      return absl::InvalidArgumentError(Describe(input) + " cannot hold the generated values");
    }
  }
  return tensor;
}

absl::StatusOr<std::vector<Tensor>> InputGenerator::Next() {
  const int64_t length = std::exchange(first_, false)
                             ? longest_
                             : std::uniform_int_distribution(shortest_, longest_)(random_);
  std::vector<Tensor> tensors;
  for (const TensorInfo& input : inputs_) {
    if (given_.contains(input.name)) {
      tensors.push_back(given_.at(input.name));
    } else {
      ABSL_ASSIGN_OR_RETURN(tensors.emplace_back(), Generate(input, length));
    }
  }
  return tensors;
}

}  // namespace inferd::client
