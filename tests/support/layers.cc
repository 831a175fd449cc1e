#include "tests/support/layers.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

namespace inferd {
namespace {

double FanInScale(int64_t terms) {
  return 1 / std::sqrt(static_cast<double>(std::max<int64_t>(terms, 1)));
}

}  // namespace

Value Layers::Weights(const Dims& dims, double scale, DType dtype) {
  std::vector<double> values(ElementCount(dims));
  for (double& value : values) value = (static_cast<double>(random_() % 17) / 8 - 1) * scale;
  return b_.Constant(Tensor::FromDoubles(dtype, dims, values));
}

Value Layers::Linear(Value x, int64_t columns, bool bias) {
  const int64_t terms = x->shape.back().constant();
  const Value weights =
      b_.Transpose(Weights({terms, columns}, FanInScale(terms), x->dtype), std::vector{1, 0});
  const Value product = b_.MatMul(x, weights, {.m = x->rank() - 1});
  return bias ? b_.Map(Fn::kAdd, {Weights({columns}, 1, x->dtype), product}) : product;
}

Value Layers::LayerNorm(Value x) {
  const Value count = b_.Cast(b_.Iota({}, Max(x->shape.back(), 1)), x->dtype);
  const auto mean = [&](Value v) {
    return b_.Map(Fn::kDiv, {b_.Reduce(Fn::kAdd, v, std::vector{-1}, true), count});
  };
  const Value centred = b_.Map(Fn::kSub, {x, mean(x)});
  const Value variance = mean(b_.Map(Fn::kMul, {centred, centred}));
  const Value padded = b_.Map(Fn::kAdd, {variance, b_.Scalar(x->dtype, 0.25)});
  return b_.Map(Fn::kMul, {centred, b_.Map(Fn::kRsqrt, {padded})});
}

Value Layers::Attention(Value x, int64_t heads) {
  const int64_t width = x->shape[2].constant();
  const std::vector swap = {0, 2, 1, 3};
  const auto project = [&] {
    return b_.Transpose(
        b_.Reshape(Linear(x, width), {x->shape[0], x->shape[1], heads, width / heads}), swap);
  };
  const Value scale = b_.Scalar(x->dtype, std::sqrt(FanInScale(width / heads)));
  const Value queries = b_.Map(Fn::kMul, {project(), scale});
  const Value keys = b_.Map(Fn::kMul, {project(), scale});
  const Value values = b_.Transpose(project(), std::vector{0, 1, 3, 2});
  const Value weights = b_.Softmax(b_.MatMul(queries, keys, {.batch = 2}));
  return b_.Reshape(b_.Transpose(b_.MatMul(weights, values, {.batch = 2}), swap), x->shape);
}

Value Layers::Windows(Value x, int kernel, int stride, double fill) {
  const Shape& in = x->shape;
  const auto count = [&](const Expr& size) {
    return FloorDiv(size + kernel / 2 * 2 - kernel, stride) + 1;
  };
  const Shape shape = {in[0], count(in[2]), count(in[3]), in[1], kernel, kernel};
  const std::vector<Expr> at = Coords(shape);
  const Expr row = at[1] * stride + at[4] - kernel / 2;
  const Expr column = at[2] * stride + at[5] - kernel / 2;
  return b_.View(x, shape, {at[0], at[3], row, column},
                 {row, in[2] - 1 - row, column, in[3] - 1 - column}, b_.Scalar(x->dtype, fill));
}

Value Layers::Conv(Value x, int64_t channels, int kernel, int stride, int64_t groups) {
  const int64_t depth = x->shape[1].constant() / groups;
  const Value windows = Windows(x, kernel, stride, 0);
  const Shape& s = windows->shape;
  const Value left =
      b_.Transpose(b_.Reshape(windows, {s[0], s[1], s[2], groups, depth, kernel, kernel}),
                   std::vector{3, 0, 1, 2, 5, 6, 4});
  const Value weights = Weights({groups, channels / groups, depth, kernel, kernel},
                                FanInScale(depth * kernel * kernel), x->dtype);
  const Value product = b_.MatMul(left, b_.Transpose(weights, std::vector{0, 1, 3, 4, 2}),
                                  {.batch = 1, .m = 3, .k = 3});
  return b_.Reshape(b_.Transpose(product, std::vector{1, 0, 4, 2, 3}),
                    {s[0], channels, s[1], s[2]});
}

Value Layers::Depthwise(Value x, int kernel, int stride) {
  const Value weights = Weights({x->shape[1].constant(), kernel, kernel}, 1.0 / kernel, x->dtype);
  const Value terms = b_.Map(Fn::kMul, {Windows(x, kernel, stride, 0), weights});
  return b_.Transpose(b_.Reduce(Fn::kAdd, terms, std::vector{4, 5}, false),
                      std::vector{0, 3, 1, 2});
}

Value Layers::MaxPool(Value x, int kernel, int stride) {
  const Value largest =
      b_.Reduce(Fn::kMax, Windows(x, kernel, stride, -4), std::vector{4, 5}, false);
  return b_.Transpose(largest, std::vector{0, 3, 1, 2});
}

Value Layers::BatchNorm(Value x) {
  const Dims dims = {x->shape[1].constant(), 1, 1};
  x = b_.Map(Fn::kSub, {x, Weights(dims, 1, x->dtype)});
  x = b_.Map(Fn::kDiv, {x, b_.Map(Fn::kExp, {Weights(dims, 0.25, x->dtype)})});
  x = b_.Map(Fn::kMul, {x, Weights(dims, 1, x->dtype)});
  return b_.Map(Fn::kAdd, {x, Weights(dims, 1, x->dtype)});
}

Value Layers::Relu(Value x) { return b_.Map(Fn::kMax, {x, b_.Scalar(x->dtype, 0)}); }

}  // namespace inferd
