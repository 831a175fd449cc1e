#include "server/commands/profile_inputs.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <random>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/graph/dtype.h"
#include "server/base/text.h"

namespace inferd {
namespace {

// For each input, the values that flags give it, in order.
using Mentions = std::vector<std::vector<std::string_view>>;

// Names may hold the separator themselves, as TensorFlow's "input:0" does, so the longest wins.
absl::StatusOr<Mentions> GroupByInput(const Signature& signature,
                                      std::span<const std::string> flags, char separator) {
  const std::vector<TensorSpec>& inputs = signature.inputs;
  Mentions mentions(inputs.size());
  for (const std::string_view flag : flags) {
    std::optional<size_t> best;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!flag.starts_with(inputs[i].name + separator)) continue;
      if (!best || inputs[i].name.size() > inputs[*best].name.size()) best = i;
    }
    if (!best) {
      const std::string names = absl::StrJoin(
          inputs, ", ", [](std::string* text, const TensorSpec& spec) { *text += spec.name; });
      return absl::InvalidArgumentError(
          absl::StrCat("'", flag, "' does not start with an input's name and '",
                       std::string(1, separator), "'; the inputs are ", names));
    }
    mentions[*best].push_back(flag.substr(inputs[*best].name.size() + 1));
  }
  return mentions;
}

std::string_view ForCase(std::span<const std::string_view> values, size_t case_number) {
  return values[std::min(case_number, values.size() - 1)];
}

absl::StatusOr<Dims> ParseDims(const TensorSpec& spec, std::string_view text) {
  Dims dims;
  for (const std::string_view word : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(word, &dims.emplace_back()) || dims.back() < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("'", word, "' is no size, for input ", spec.name));
    }
  }
  const auto agree = [](int64_t declared, int64_t given) {
    return declared < 0 || declared == given;
  };
  if (!std::ranges::equal(spec.dims, dims, agree)) {
    return absl::InvalidArgumentError(absl::StrCat("input ", spec.name, " has the shape ",
                                                   server::ShapeText(spec.dims), ", not ",
                                                   server::ShapeText(dims)));
  }
  return dims;
}

absl::StatusOr<std::vector<Dims>> ShapesOfCase(const Signature& signature,
                                               std::span<const Dims> example,
                                               const Mentions& shapes, size_t case_number) {
  const std::vector<TensorSpec>& inputs = signature.inputs;
  std::vector<Dims> dims(inputs.size());
  std::map<int64_t, int64_t> changes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (shapes[i].empty()) continue;
    ABSL_ASSIGN_OR_RETURN(dims[i], ParseDims(inputs[i], ForCase(shapes[i], case_number)));
    for (size_t axis = 0; !example.empty() && axis < dims[i].size(); ++axis) {
      if (inputs[i].dims[axis] < 0) changes.emplace(example[i][axis], dims[i][axis]);
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!shapes[i].empty()) continue;
    dims[i] = inputs[i].dims;
    for (size_t axis = 0; axis < dims[i].size(); ++axis) {
      if (dims[i][axis] >= 0) continue;
      if (example.empty()) {
        return absl::InvalidArgumentError(absl::StrCat("give --shape for input ", inputs[i].name));
      }
      dims[i][axis] = changes.emplace(example[i][axis], example[i][axis]).first->second;
    }
  }
  return dims;
}

absl::StatusOr<Tensor> ReadTensor(const TensorSpec& spec, const Dims& dims,
                                  const std::filesystem::path& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) {
    return absl::NotFoundError(absl::StrCat("cannot read ", path.string(), ": ", error.message()));
  }
  const int64_t expected = ElementCount(dims) * SizeOf(spec.dtype);
  if (!std::cmp_equal(size, expected)) {
    return absl::InvalidArgumentError(
        absl::StrCat(path.string(), " has ", size, " bytes, but input ", spec.name, " as raw ",
                     DTypeName(spec.dtype), server::ShapeText(dims), " has ", expected));
  }
  std::vector<std::byte> bytes(size);
  std::ifstream file(path, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(bytes.data()), expected)) {
    return absl::NotFoundError(absl::StrCat("cannot read ", path.string()));
  }
  return Tensor::FromBytes(spec.dtype, dims, std::move(bytes));
}

// Repeats a random stretch, since converting values one by one is slow for a large tensor.
Tensor Generate(const TensorSpec& spec, const Dims& dims, int integer_limit) {
  constexpr int64_t kPeriod = 100'003;
  std::vector<double> values(std::min(ElementCount(dims), kPeriod), 1);
  std::mt19937 random;  // NOLINT(cert-msc51-cpp)
  std::normal_distribution<double> normal;
  if (spec.dtype != DType::kBool && !absl::StrContainsIgnoreCase(spec.name, "mask")) {
    for (double& value : values) {
      value = IsFloat(spec.dtype) ? normal(random) : static_cast<double>(random() % integer_limit);
    }
  }
  const Tensor stretch = Tensor::FromDoubles(spec.dtype, {std::ssize(values)}, values);
  std::vector<std::byte> bytes(ElementCount(dims) * SizeOf(spec.dtype));
  for (size_t at = 0; at < bytes.size(); at += stretch.bytes.size()) {
    std::copy_n(stretch.bytes.begin(), std::min(stretch.bytes.size(), bytes.size() - at),
                &bytes[at]);
  }
  return Tensor::FromBytes(spec.dtype, dims, std::move(bytes));
}

}  // namespace

absl::StatusOr<std::vector<std::vector<Dims>>> ChooseShapes(const Signature& signature,
                                                            std::span<const Dims> example,
                                                            std::span<const std::string> shapes,
                                                            std::span<const std::string> files) {
  ABSL_ASSIGN_OR_RETURN(const Mentions shapes_of, GroupByInput(signature, shapes, ':'));
  ABSL_ASSIGN_OR_RETURN(const Mentions files_of, GroupByInput(signature, files, '='));
  size_t count = 1;
  for (size_t i = 0; i < shapes_of.size(); ++i) {
    count = std::max({count, shapes_of[i].size(), files_of[i].size()});
  }
  std::vector<std::vector<Dims>> cases(count);
  for (size_t c = 0; c < count; ++c) {
    ABSL_ASSIGN_OR_RETURN(cases[c], ShapesOfCase(signature, example, shapes_of, c));
  }
  return cases;
}

absl::StatusOr<std::vector<Tensor>> MakeInputs(const Signature& signature,
                                               std::span<const Dims> dims,
                                               std::span<const std::string> files,
                                               size_t case_number, int integer_limit) {
  ABSL_ASSIGN_OR_RETURN(const Mentions files_of, GroupByInput(signature, files, '='));
  std::vector<Tensor> inputs(dims.size());
  for (size_t i = 0; i < dims.size(); ++i) {
    const TensorSpec& spec = signature.inputs[i];
    if (files_of[i].empty()) {
      inputs[i] = Generate(spec, dims[i], integer_limit);
    } else {
      ABSL_ASSIGN_OR_RETURN(inputs[i],
                            ReadTensor(spec, dims[i], ForCase(files_of[i], case_number)));
    }
  }
  return inputs;
}

}  // namespace inferd
