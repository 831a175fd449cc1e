#include "engine/onnx/ops/window.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace inferd::importer {
namespace {

constexpr int64_t kMaxAttribute = std::numeric_limits<int32_t>::max();

// `count` values of at least `least`, which is also the default.
std::vector<int64_t> List(Call& c, std::string_view name, size_t count, int64_t least) {
  std::vector<int64_t> values = c.Ints(name);
  const auto valid = [&](int64_t value) { return value >= least && value <= kMaxAttribute; };
  if (values.size() == count && std::ranges::all_of(values, valid)) return values;
  if (!values.empty())
    c.Fail(name, " needs ", count, " values from ", least, " to ", kMaxAttribute);
  values.assign(count, least);
  return values;
}

std::string_view AutoPad(Call& c) {
  return c.Choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

// With the node's explicit pads, and neither image nor places.
std::optional<Window> ReadWindow(Call& c, size_t rank, const Shape& kernel) {
  if (rank == 0 || kernel.size() != rank) {
    c.Fail("its kernel has ", kernel.size(), " spatial axes and its input ", rank);
    return std::nullopt;
  }
  const std::vector<int64_t> strides = List(c, "strides", rank, 1);
  const std::vector<int64_t> dilations = List(c, "dilations", rank, 1);
  const std::vector<int64_t> pads =
      AutoPad(c) == "NOTSET" ? List(c, "pads", 2 * rank, 0) : std::vector<int64_t>(2 * rank);
  Window window;
  for (size_t i = 0; i < rank; ++i) {
    if (c.sizes().Less(kernel[i], 1) || c.sizes().Example(kernel[i]) > kMaxAttribute) {
      c.Fail("a kernel cannot have the size ", c.sizes().Example(kernel[i]));
    }
    window.axes.push_back({.kernel = kernel[i],
                           .stride = strides[i],
                           .dilation = dilations[i],
                           .pad_before = pads[i],
                           .pad_after = pads[i + rank]});
  }
  return c.failed() ? std::nullopt : std::optional(window);
}

void SharePadding(const Expr& total, bool odd_one_after, WindowAxis& axis) {
  axis.pad_before = odd_one_after ? FloorDiv(total, 2) : CeilDiv(total, 2);
  axis.pad_after = total - axis.pad_before;
}

Shape Collect(const std::vector<WindowAxis>& axes, Expr WindowAxis::* member) {
  Shape shape;
  for (const WindowAxis& axis : axes) shape.push_back(axis.*member);
  return shape;
}

}  // namespace

std::optional<Window> Window::OverImage(Call& c, const Shape& image, const Shape& kernel) {
  std::optional<Window> window = ReadWindow(c, image.size(), kernel);
  for (size_t i = 0; window && i < image.size(); ++i) {
    WindowAxis& axis = window->axes[i];
    axis.image = image[i];
    if (AutoPad(c).starts_with("SAME")) {
      axis.places = CeilDiv(axis.image, axis.stride);
      const Expr reach = (axis.places - 1) * axis.stride + axis.extent();
      const Expr total = reach - axis.image;
      SharePadding(IsNonNegative(axis.extent() - axis.stride) ? total : Max(total, 0),
                   AutoPad(c) == "SAME_UPPER", axis);
      continue;
    }
    Expr room = axis.image + axis.pad_before + axis.pad_after - axis.extent();
    if (c.Flag("ceil_mode")) room = room + axis.stride - 1;
    if (c.sizes().Less(room, 0)) {
      c.Fail("a window of ", c.sizes().Example(axis.extent()), " does not fit an axis of ",
             c.sizes().Example(axis.image));
      return std::nullopt;
    }
    axis.places = FloorDiv(room, axis.stride) + 1;
    // Rounding up must not start a window in the trailing padding.
    if (c.Flag("ceil_mode") && !IsNonNegative(axis.extent() - axis.pad_after - axis.stride)) {
      axis.places = Min(axis.places, CeilDiv(axis.image + axis.pad_before, axis.stride));
    }
  }
  return window;
}

std::optional<Window> Window::FromPlaces(Call& c, const Shape& places, const Shape& kernel) {
  std::optional<Window> window = ReadWindow(c, places.size(), kernel);
  const std::vector<int64_t> extra = List(c, "output_padding", places.size(), 0);
  const std::vector<int64_t> wanted = c.Ints("output_shape");  // Some exporters include N and C.
  if (!wanted.empty() && wanted.size() < places.size()) c.Fail("output_shape is too short");
  for (size_t i = 0; !c.failed() && i < places.size(); ++i) {
    WindowAxis& axis = window->axes[i];
    axis.places = places[i];
    const Expr reach = (axis.places - 1) * axis.stride + axis.extent() + extra[i];
    const bool upper = AutoPad(c) == "SAME_UPPER";
    if (!wanted.empty()) {
      axis.image = std::min(wanted[wanted.size() - places.size() + i], kMaxAttribute);
      SharePadding(Max(reach - axis.image, 0), upper, axis);
    } else {
      if (AutoPad(c).starts_with("SAME"))
        SharePadding(Max(reach - axis.places * axis.stride, 0), upper, axis);
      axis.image = reach - axis.pad_before - axis.pad_after;
    }
    if (c.sizes().Less(axis.image, 1)) c.Fail("its padding leaves no output");
  }
  return c.failed() ? std::nullopt : window;
}

Shape Window::image() const { return Collect(axes, &WindowAxis::image); }
Shape Window::places() const { return Collect(axes, &WindowAxis::places); }
Shape Window::kernel() const { return Collect(axes, &WindowAxis::kernel); }

Array Window::Unfold(const Array& x, Shape shape, const Expr& batch, const Expr& channel,
                     const Index& place, const Index& tap, const Array& fill) const {
  Index index = {batch, channel};
  Index conditions;
  for (int i = 0; i < rank(); ++i) {
    const WindowAxis& axis = axes[i];
    const Expr source = index.emplace_back(axis.Source(place[i], tap[i]));
    if (axis.pad_before != 0) conditions.push_back(source);
    // The algebra cannot see through the division in `places`, but the last window is known to fit.
    const Expr fitting = FloorDiv(axis.image + axis.pad_before - axis.extent(), axis.stride) + 1;
    if (axis.places != fitting) conditions.push_back(axis.image - 1 - source);
  }
  return x.View(std::move(shape), index, conditions, fill);
}

Array Window::UnfoldChannels(const Array& x, const Array& fill, const Expr& repeats) const {
  const Shape shape = Join({{x.dim(0)}, places(), {x.dim(1) * repeats}, kernel()});
  const Index at = Coords(shape);
  return Unfold(x, shape, at[0], FloorDiv(at[rank() + 1], repeats), Part(at, 1, rank() + 1),
                Part(at, rank() + 2, 2 * rank() + 2), fill);
}

}  // namespace inferd::importer
