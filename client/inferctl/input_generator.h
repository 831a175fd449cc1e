// Inputs made up from a model's metadata, for bench and compare.

#ifndef INFERD_CLIENT_INFERCTL_INPUT_GENERATOR_H_
#define INFERD_CLIENT_INFERCTL_INPUT_GENERATOR_H_

#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/inferctl/image.h"
#include "client/messages.h"
#include "client/tensor.h"

namespace inferd::client {

struct InputOptions {
  std::vector<std::string> given;  // As for ReadInputs. The other inputs are generated.
  ImageOptions image;
  std::vector<std::string> shapes;  // "NAME:1,3,224,224".
  std::optional<int64_t> batch;
  std::vector<int64_t> length = {128};  // One length, or the lowest and the highest.
  int64_t vocabulary = 32;              // Token ids stay below it. Few models have a smaller one.
  uint64_t seed = 0;
};

// Open sizes become the batch on the first axis, 3x224x224 in an image, and the length elsewhere;
// a given input or shape sets the batch and length for the others. Values go by the input's name,
// so that token models accept them: masks are ones, positions count up, token types are zeros.
class InputGenerator {
 public:
  static absl::StatusOr<InputGenerator> Create(const ModelInfo& model, const InputOptions& options);

  // The first set has the highest length, and later ones a random one.
  absl::StatusOr<std::vector<Tensor>> Next();

  int64_t batch() const { return batch_; }
  bool varies_in_length() const { return shortest_ != longest_; }

 private:
  InputGenerator(const ModelInfo& model, const InputOptions& options);

  void Adopt(const TensorInfo& input, const Shape& shape);
  Shape ShapeOf(const TensorInfo& input, int64_t length) const;
  absl::StatusOr<Tensor> Generate(const TensorInfo& input, int64_t length);

  std::vector<TensorInfo> inputs_;
  std::map<std::string, Tensor> given_;
  std::map<std::string, Shape> shapes_;
  int64_t batch_;
  int64_t shortest_;
  int64_t longest_;
  int64_t vocabulary_;
  std::mt19937_64 random_;
  bool first_ = true;
};

}  // namespace inferd::client

#endif  // INFERD_CLIENT_INFERCTL_INPUT_GENERATOR_H_
