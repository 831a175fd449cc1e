// Experimental operators that left the standard in 2019. Models of that time have them, and
// onnxruntime still runs them.

#include <cstdint>
#include <vector>

#include "engine/graph/tensor.h"
#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"
#include "engine/onnx/ops/activation.h"

namespace inferd::importer {
namespace {

Outputs Scale(Call& c) { return c.input(0) * c.Float("scale", 1); }

Outputs ImageScaler(Call& c) {
  const Array y = c.input(0) * c.Float("scale", 1);
  const std::vector<double> bias = c.Floats("bias");
  if (bias.empty()) return y;
  const Tensor by_channel = Tensor::FromDoubles(y.dtype(), {std::ssize(bias), 1, 1}, bias);
  return y + Array(c.builder(), c.builder().Constant(by_channel));
}

Outputs ParametricSoftplus(Call& c) {
  return (*FindActivation("Softplus"))(c.input(0) * c.Float("beta")) * c.Float("alpha");
}

Outputs Crop(Call& c) {
  Array x = c.input(0);
  const std::vector<int64_t> border = c.Ints("border");  // Left, top, right, bottom.
  const std::vector<int64_t> kept = c.Ints("scale");     // Height, width.
  if (border.size() != 4 || (!kept.empty() && kept.size() != 2))
    return c.Fail("needs four borders");
  for (int i = 0; i < 2; ++i) {
    const Expr start = border[1 - i];
    const Expr room = x.dim(2 + i) - start;
    const Expr length = kept.empty() ? room - border[3 - i] : kept[i];
    if (c.sizes().Less(Min(start, length), 0) || c.sizes().Less(room, length)) {
      return c.Fail("its borders do not fit ", x.ToString());
    }
    x = x.Slice(2 + i, start, length);
  }
  return x;
}

Outputs DynamicSlice(Call& c) { return c.Lower("Slice"); }

constexpr Operator kOperators[] = {
    {"Affine", NamedActivation},
    {"Crop", Crop},
    {"DynamicSlice", DynamicSlice},
    {"ImageScaler", ImageScaler},
    {"ParametricSoftplus", ParametricSoftplus},
    {"Scale", Scale},
    {"ScaledTanh", NamedActivation},
};

}  // namespace

Family RetiredOperators() { return {"Retired from the standard", kOperators}; }

}  // namespace inferd::importer
