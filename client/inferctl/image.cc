#include "client/inferctl/image.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>

#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace inferd::client {
namespace {

constexpr int kDefaultSide = 224;

using Rgb = std::array<float, 3>;

// The source pixels that make up one resized pixel along an axis.
struct Taps {
  size_t first;
  std::vector<float> weights;
};

// Maps the central `span` of `source` pixels to `count`, by a triangle filter that widens when it
// shrinks: Pillow's bilinear resize, which most vision models were trained with.
std::vector<Taps> PlanAxis(int source, double span, int64_t count) {
  const double scale = span / static_cast<double>(count);
  const double radius = std::max(scale, 1.0);
  std::vector<Taps> plan;
  for (int i = 0; i < count; ++i) {
    const double centre = ((source - span) / 2) + ((i + 0.5) * scale);
    const int first = std::max(static_cast<int>(centre - radius), 0);
    const int end = std::min(static_cast<int>(centre + radius) + 1, source);
    Taps& taps = plan.emplace_back(first);
    float total = 0;
    for (int j = first; j < end; ++j) {
      total += taps.weights.emplace_back(std::max(1 - (std::abs(j + 0.5 - centre) / radius), 0.0));
    }
    for (float& weight : taps.weights) weight /= total;
  }
  return plan;
}

std::vector<Rgb> Resize(const Image& image, int64_t width, int64_t height, double crop) {
  double span_x = image.width;
  double span_y = image.height;
  if (crop > 0) {
    const double aspect = static_cast<double>(width) / static_cast<double>(height);
    span_y = crop * std::min(span_y, span_x / aspect);
    span_x = span_y * aspect;
  }
  const std::vector<Taps> columns = PlanAxis(image.width, span_x, width);
  std::vector<Rgb> resized;
  for (const Taps& row : PlanAxis(image.height, span_y, height)) {
    for (const Taps& column : columns) {
      Rgb& sum = resized.emplace_back();
      for (size_t y = 0; y < row.weights.size(); ++y) {
        const uint8_t* pixel = &image.pixels[(((row.first + y) * image.width) + column.first) * 4];
        for (const float weight : column.weights) {
          for (int c = 0; c < 3; ++c) {
            sum[c] += row.weights[y] * weight * static_cast<float>(pixel[c]);
          }
          pixel += 4;
        }
      }
    }
  }
  return resized;
}

double Sample(const Rgb& pixel, int64_t channel, int64_t channels, bool bgr) {
  if (channels == 1) return (0.299 * pixel[0]) + (0.587 * pixel[1]) + (0.114 * pixel[2]);
  return pixel[bgr ? 2 - channel : channel];
}

}  // namespace

absl::StatusOr<Tensor> ImageTensor(const Image& image, const TensorInfo& input,
                                   const ImageOptions& options) {
  const auto no_image = [&] {
    return absl::InvalidArgumentError(absl::StrCat(
        TypeName(input.type), " ", ShapeText(input.shape), " is not an image of 1 or 3 channels"));
  };
  const size_t rank = input.shape.size();
  if (rank < 3 || rank > 4 || input.type == DataType::kBytes) return no_image();
  Tensor tensor{input.name, input.type, input.shape};
  if (rank == 4) tensor.shape[0] = 1;

  const auto is_channels = [](int64_t size) { return size == 1 || size == 3; };
  int64_t* axes = &tensor.shape[rank - 3];
  const bool channels_last = !is_channels(axes[0]) && is_channels(axes[2]);
  int64_t& channels = axes[channels_last ? 2 : 0];
  int64_t& height = axes[channels_last ? 0 : 1];
  int64_t& width = axes[channels_last ? 1 : 2];
  if (channels < 0) channels = 3;
  if (width < 0 || !options.size.empty()) {
    width = options.size.empty() ? kDefaultSide : options.size.front();
  }
  if (height < 0 || !options.size.empty()) {
    height = options.size.empty() ? kDefaultSide : options.size.back();
  }
  ABSL_ASSIGN_OR_RETURN(const size_t count, ElementCount(tensor.shape));
  if (!is_channels(channels) || count == 0) return no_image();
  for (const std::vector<double>* values : {&options.mean, &options.std}) {
    if (values->size() != 1 && values->size() != static_cast<size_t>(channels)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--mean and --std take one value, or one for each of the ", channels, " channels"));
    }
  }

  const std::vector<Rgb> pixels = Resize(image, width, height, options.crop);
  for (size_t i = 0; i < count; ++i) {
    const auto channel = static_cast<int64_t>(channels_last ? i % channels : i / pixels.size());
    const Rgb& pixel = pixels[channels_last ? i / channels : i % pixels.size()];
    const double sample = Sample(pixel, channel, channels, options.bgr);
    const double mean = options.mean[channel % options.mean.size()];
    const double deviation = options.std[channel % options.std.size()];
    if (!tensor.Append(IsFloat(input.type) ? ((sample / 255) - mean) / deviation
                                           : std::round(sample))) {
      return absl::InvalidArgumentError(
          absl::StrCat(TypeName(input.type), " cannot hold the image's values"));
    }
  }
  return tensor;
}

}  // namespace inferd::client
