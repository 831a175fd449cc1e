#include "client/inferctl/inputs.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/inferctl/files.h"
#include "client/inferctl/npy.h"
#include "client/wire/json_tensor.h"

namespace inferd::client {
namespace {

absl::Status At(std::string_view place, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(place, ": ", status.message())};
}

class InputReader {
 public:
  InputReader(const ModelInfo& model, const ImageOptions& image) : model_(model), image_(image) {}

  absl::Status Read(std::string_view argument) {
    const TensorInfo* input = model_.inputs.size() == 1 ? &model_.inputs.front() : nullptr;
    std::string source(argument);
    // A path may hold '=' too, as in data/day=1/x.npy.
    if (const size_t equals = argument.find('='); equals != std::string_view::npos) {
      const std::string_view name = argument.substr(0, equals);
      const absl::StatusOr<const TensorInfo*> named = FindInput(model_, name);
      if (named.ok()) {
        input = *named;
        source = argument.substr(equals + 1);
      } else if (name.find_first_of("/{[") == std::string_view::npos) {
        return named.status();
      }
    }
    if (source.starts_with('[') || source.starts_with('{')) return Decode(source, input);
    ABSL_ASSIGN_OR_RETURN(const std::string file, ReadFile(source));
    return At(source, Decode(file, input));
  }

  std::vector<Tensor> Take() { return std::move(tensors_); }

 private:
  absl::Status Decode(std::string_view file, const TensorInfo* input) {
    Json json;
    if (!file.starts_with(kNpyMagic) && !IsImage(file)) {
      if (file.starts_with("PK")) {
        return absl::InvalidArgumentError("this is an archive: save each array with numpy.save");
      }
      ABSL_ASSIGN_OR_RETURN(json, ParseJson(file));
      if (json.is_object()) return DecodeObject(json);
    }
    if (input == nullptr) {
      return absl::InvalidArgumentError(
          absl::StrCat("say which input this is, as NAME=FILE: ", Describe(model_.inputs)));
    }
    if (file.starts_with(kNpyMagic)) return Add(DecodeNpy(file), *input);
    if (!IsImage(file)) return Add(TensorFromArray(json, input->type), *input);
    ABSL_ASSIGN_OR_RETURN(const Image image, DecodeImage(file));
    return Add(ImageTensor(image, *input, image_), *input);
  }

  absl::Status DecodeObject(const Json& json) {
    const auto listed = json.find("inputs");
    if (listed != json.end() && listed->is_array() && !listed->empty() &&
        listed->front().is_object()) {
      for (const Json& object : *listed) {
        ABSL_ASSIGN_OR_RETURN(Tensor tensor, TensorFromJson(object));
        ABSL_RETURN_IF_ERROR(tensor.Validate());
        ABSL_ASSIGN_OR_RETURN(const TensorInfo* input, FindInput(model_, tensor.name));
        ABSL_RETURN_IF_ERROR(Add(std::move(tensor), *input));
      }
      return absl::OkStatus();
    }
    for (const auto& [name, array] : json.items()) {
      ABSL_ASSIGN_OR_RETURN(const TensorInfo* input, FindInput(model_, name));
      ABSL_RETURN_IF_ERROR(Add(TensorFromArray(array, input->type), *input));
    }
    return absl::OkStatus();
  }

  absl::Status Add(absl::StatusOr<Tensor> tensor, const TensorInfo& input) {
    const std::string place = absl::StrCat("input '", input.name, "'");
    if (std::ranges::contains(tensors_, input.name, &Tensor::name)) {
      return absl::InvalidArgumentError(place + " is given twice");
    }
    if (tensor.ok()) tensor = Convert(*std::move(tensor), input.type);
    ABSL_RETURN_IF_ERROR(At(place, tensor.status()));
    tensor->name = input.name;
    Shape batched = tensor->shape;
    batched.insert(batched.begin(), 1);
    if (CheckShape(batched, input).ok()) tensor->shape = batched;
    ABSL_RETURN_IF_ERROR(CheckShape(tensor->shape, input));
    tensors_.push_back(*std::move(tensor));
    return absl::OkStatus();
  }

  const ModelInfo& model_;
  const ImageOptions& image_;
  std::vector<Tensor> tensors_;
};

}  // namespace

absl::StatusOr<std::vector<Tensor>> ReadInputs(const std::vector<std::string>& arguments,
                                               const ModelInfo& model, const ImageOptions& image) {
  InputReader reader(model, image);
  for (const std::string& argument : arguments) ABSL_RETURN_IF_ERROR(reader.Read(argument));
  return reader.Take();
}

absl::StatusOr<const TensorInfo*> FindInput(const ModelInfo& model, std::string_view name) {
  const auto found = std::ranges::find(model.inputs, name, &TensorInfo::name);
  if (found != model.inputs.end()) return &*found;
  return absl::InvalidArgumentError(absl::StrCat("'", model.name, "' has no input '", name,
                                                 "'; it takes ", Describe(model.inputs)));
}

absl::Status CheckShape(const Shape& shape, const TensorInfo& input) {
  const auto fits = [](int64_t size, int64_t wanted) { return wanted < 0 || size == wanted; };
  if (std::ranges::equal(shape, input.shape, fits)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "input '", input.name, "' takes shape ", ShapeText(input.shape), ", not ", ShapeText(shape)));
}

}  // namespace inferd::client
