// The geometry that convolution and pooling share.

#ifndef INFERD_ENGINE_ONNX_OPS_WINDOW_H_
#define INFERD_ENGINE_ONNX_OPS_WINDOW_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/graph/expr.h"
#include "engine/onnx/array.h"
#include "engine/onnx/call.h"

namespace inferd::importer {

// A window that slides along one spatial axis of an image.
struct WindowAxis {
  Expr image;   // The axis's length.
  Expr places;  // How many the window takes.
  Expr kernel;
  int64_t stride = 1;
  int64_t dilation = 1;
  Expr pad_before;
  Expr pad_after;

  Expr extent() const { return (kernel - 1) * dilation + 1; }

  // The position in the image of one tap of the window at `place`. It may lie in the padding.
  Expr Source(const Expr& place, const Expr& tap) const {
    return place * stride + tap * dilation - pad_before;
  }
};

struct Window {
  // These read the node's strides, dilations, pads, auto_pad and the like, and fail on bad ones.
  static std::optional<Window> OverImage(Call& c, const Shape& image, const Shape& kernel);
  // The inverse, for ConvTranspose and MaxUnpool: finds the image from the places.
  static std::optional<Window> FromPlaces(Call& c, const Shape& places, const Shape& kernel);

  int rank() const { return static_cast<int>(axes.size()); }
  Shape image() const;
  Shape places() const;
  Shape kernel() const;

  // The view of the images `x` whose element is x[batch, channel, the source of (place, tap)...].
  Array Unfold(const Array& x, Shape shape, const Expr& batch, const Expr& channel,
               const Index& place, const Index& tap, const Array& fill = {}) const;

  // [N, places..., C, kernel...], where each of x's channels comes `repeats` times.
  Array UnfoldChannels(const Array& x, const Array& fill = {}, const Expr& repeats = 1) const;
  Axes kernel_axes() const { return AxisRange(rank() + 2, 2 * rank() + 2); }  // Of that.

  std::vector<WindowAxis> axes;
};

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_OPS_WINDOW_H_
