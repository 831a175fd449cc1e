// A model's inputs from the command line's files and literals.

#ifndef INFERD_CLIENT_INFERCTL_INPUTS_H_
#define INFERD_CLIENT_INFERCTL_INPUTS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/inferctl/image.h"
#include "client/messages.h"
#include "client/tensor.h"

namespace inferd::client {

// Each argument is NAME=FILE, NAME=[a JSON array], or a FILE alone for a model's only input. A file
// is .npy, JPEG, PNG or JSON. A JSON object holds several inputs, either by name or as the
// protocol's {"inputs": [...]}.
//
// Values are converted to the input's type if it can hold them, and a missing batch axis is added.
absl::StatusOr<std::vector<Tensor>> ReadInputs(const std::vector<std::string>& arguments,
                                               const ModelInfo& model, const ImageOptions& image);

// The errors list what the model takes.
absl::StatusOr<const TensorInfo*> FindInput(const ModelInfo& model, std::string_view name);
absl::Status CheckShape(const Shape& shape, const TensorInfo& input);

// "pixels FP32 [-1, 3, 224, 224]", for a Tensor or a TensorInfo.
template <typename T>
std::string Describe(const T& tensor) {
  return tensor.name + " " + std::string(TypeName(tensor.type)) + " " + ShapeText(tensor.shape);
}
template <typename T>
std::string Describe(const std::vector<T>& tensors) {
  std::string text;
  for (const T& tensor : tensors) text += (text.empty() ? "" : ", ") + Describe(tensor);
  return text;
}

}  // namespace inferd::client

#endif  // INFERD_CLIENT_INFERCTL_INPUTS_H_
