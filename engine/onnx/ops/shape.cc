// Operators that report a shape, or give the same elements another.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/strings/str_join.h"
#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"

namespace inferd::importer {
namespace {

Outputs ShapeOf(Call& c) {
  const Array x = c.input(0);
  const auto bound = [&](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank()));
  };
  const Shape sizes = x.dims(bound(c.Int("start", 0)), bound(c.Int("end", x.rank())));
  return Array(c.builder(), c.builder().SizeVector(sizes));
}

Outputs Size(Call& c) { return Iota(c.builder(), {}, c.input(0).size()); }

Outputs Reshape(Call& c) {
  const Array x = c.input(0);
  Sizes& sizes = c.sizes();
  const Shape wanted = c.SizeList("shape", 1);
  const auto mismatch = [&] {
    return c.Fail("cannot reshape ", x.ToString(), " to ", ExampleShape(sizes, wanted));
  };
  Shape shape = wanted;
  std::optional<int> inferred;
  for (int i = 0; i < std::ssize(shape); ++i) {
    if (sizes.Less(shape[i], 0)) {
      if (inferred || !sizes.Equal(shape[i], -1)) return mismatch();
      inferred = i;
      shape[i] = 1;
    } else if (!c.Flag("allowzero") && i < x.rank() && shape[i] != x.dim(i) &&
               sizes.Equal(shape[i], 0)) {
      shape[i] = x.dim(i);
    }
  }
  if (inferred) {
    const Expr rest = Product(shape);
    const std::optional<Expr> quotient = rest == 0 ? std::nullopt : ExactDiv(x.size(), rest);
    if (quotient) {
      shape[*inferred] = *quotient;
    } else if (sizes.Less(0, rest)) {
      shape[*inferred] = FloorDiv(x.size(), rest);
    } else {
      // An empty tensor: as in onnxruntime, the axes that are not empty decide.
      const auto nonzero = [&](Shape list) {
        std::erase_if(list, [&](const Expr& size) { return sizes.Equal(size, 0); });
        return Product(list);
      };
      shape[*inferred] = FloorDiv(nonzero(x.shape()), nonzero(shape));
    }
  }
  return sizes.Equal(Product(shape), x.size()) ? x.Reshape(shape) : mismatch();
}

Outputs Flatten(Call& c) {
  const Array x = c.input(0);
  const int64_t given = c.Int("axis", 1);
  const int axis = given == x.rank() ? x.rank() : x.Axis(given).value_or(0);
  return x.Reshape({Product(x.dims(0, axis)), Product(x.dims(axis))});
}

Outputs Squeeze(Call& c) {
  const Array x = c.input(0);
  const Axes axes = c.CheckAxes(c.IntList("axes", 1), x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool listed = std::ranges::contains(axes, axis);
    if ((listed || axes.empty()) && c.sizes().Equal(x.dim(axis), 1)) continue;
    if (listed) return c.Fail("axis ", axis, " of ", x.ToString(), " is not of size 1");
    shape.push_back(x.dim(axis));
  }
  return x.Reshape(shape);
}

Outputs Unsqueeze(Call& c) {
  const Array x = c.input(0);
  const std::vector<int64_t> given = c.IntList("axes", 1);
  Axes axes = c.CheckAxes(given, x.rank() + static_cast<int>(given.size()));
  std::ranges::sort(axes);
  Shape shape = x.shape();
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return x.Reshape(shape);
}

Outputs Transpose(Call& c) {
  const Array x = c.input(0);
  if (c.Has("perm")) return x.Transpose(c.CheckAxes(c.Ints("perm"), x.rank()));
  Axes reversed = AxisRange(0, x.rank());
  std::ranges::reverse(reversed);
  return x.Transpose(reversed);
}

Outputs Expand(Call& c) {
  const Array x = c.input(0);
  const Shape shape = c.read().Sizes(c.input(1));
  for (const Expr& size : shape) {
    if (c.sizes().Less(size, 0)) return c.Fail("cannot expand to a negative size");
  }
  return x.Broadcast(BroadcastShapes(c.builder(), x.shape(), shape));
}

Outputs Tile(Call& c) {
  const Array x = c.input(0);
  Shape shape = c.read().Sizes(c.input(1));
  if (std::ssize(shape) != x.rank()) return c.Fail("needs a count for each axis of ", x.ToString());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (c.sizes().Less(shape[axis], 0)) return c.Fail("cannot repeat a negative number of times");
    shape[axis] = shape[axis] * x.dim(axis);
  }
  Index index = Coords(shape);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] != x.dim(axis)) index[axis] = Mod(index[axis], Max(x.dim(axis), 1));
  }
  return x.View(shape, index);
}

Outputs DepthToSpace(Call& c) {
  const Array x = c.input(0);
  if (x.rank() != 4) return c.Fail("needs four axes, not ", x.ToString());
  const Expr block = c.Positive("blocksize");
  const Expr depth = FloorDiv(x.dim(1), block * block);
  const Array blocks = c.Choice("mode", {"DCR", "CRD"}) == "DCR"
                           ? x.Reshape({x.dim(0), block, block, depth, x.dim(2), x.dim(3)})
                                 .Transpose({0, 3, 4, 1, 5, 2})
                           : x.Reshape({x.dim(0), depth, block, block, x.dim(2), x.dim(3)})
                                 .Transpose({0, 1, 4, 2, 5, 3});
  return blocks.Reshape({x.dim(0), depth, x.dim(2) * block, x.dim(3) * block});
}

Outputs SpaceToDepth(Call& c) {
  const Array x = c.input(0);
  if (x.rank() != 4) return c.Fail("needs four axes, not ", x.ToString());
  const Expr block = c.Positive("blocksize");
  const Expr height = FloorDiv(x.dim(2), block);
  const Expr width = FloorDiv(x.dim(3), block);
  return x.Reshape({x.dim(0), x.dim(1), height, block, width, block})
      .Transpose({0, 3, 5, 1, 2, 4})
      .Reshape({x.dim(0), x.dim(1) * block * block, height, width});
}

constexpr Operator kOperators[] = {
    {"DepthToSpace", DepthToSpace},
    {"Expand", Expand},
    {"Flatten", Flatten},
    {"Reshape", Reshape},
    {"Shape", ShapeOf},
    {"Size", Size},
    {"SpaceToDepth", SpaceToDepth},
    {"Squeeze", Squeeze},
    {"Tile", Tile},
    {"Transpose", Transpose},
    {"Unsqueeze", Unsqueeze, "A scalar is read as a list of one axis."},
};

}  // namespace

Family ShapeOperators() { return {"Shapes", kOperators}; }

}  // namespace inferd::importer
