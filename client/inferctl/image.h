// JPEG and PNG files as a vision model's input.

#ifndef INFERD_CLIENT_INFERCTL_IMAGE_H_
#define INFERD_CLIENT_INFERCTL_IMAGE_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/messages.h"
#include "client/tensor.h"

namespace inferd::client {

// Rows of RGBA pixels.
struct Image {
  int width = 0;
  int height = 0;
  std::vector<uint8_t> pixels;
};

bool IsImage(std::string_view file);
// Refuses more than 100 megapixels.
absl::StatusOr<Image> DecodeImage(std::string_view file);

struct ImageOptions {
  std::vector<int> size;  // Width and height, or one for both, where the model leaves them open.
  // The share of the short side that a centre crop keeps. 0 stretches the whole image instead.
  double crop = 1;
  // A float input gets (pixel / 255 - mean) / std. One value serves all channels.
  std::vector<double> mean = {0};
  std::vector<double> std = {1};
  bool bgr = false;
};

// Fits `input`: one or three channels, first or last, with or without a batch axis. Alpha is
// dropped, and an integer input gets the pixels as they are.
absl::StatusOr<Tensor> ImageTensor(const Image& image, const TensorInfo& input,
                                   const ImageOptions& options);

}  // namespace inferd::client

#endif  // INFERD_CLIENT_INFERCTL_IMAGE_H_
