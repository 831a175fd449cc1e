// Operators that make tensors from nothing: constants, ranges and random numbers.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/graph/tensor.h"
#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"
#include "engine/onnx/ops/float_sizes.h"

namespace inferd::importer {
namespace {

constexpr int64_t kTypicalRangeLength = 64;

Outputs Constant(Call& c) {
  if (c.Has("value")) return {c.Constant("value")};
  Tensor tensor;
  if (c.Has("value_int")) {
    tensor = Tensor::FromInts(DType::kI64, {}, {{c.Int("value_int")}});
  } else if (c.Has("value_float")) {
    tensor = Tensor::FromDoubles(DType::kF32, {}, {{c.Float("value_float")}});
  } else if (c.Has("value_ints")) {
    const std::vector<int64_t> values = c.Ints("value_ints");
    tensor = Tensor::FromInts(DType::kI64, {std::ssize(values)}, values);
  } else if (c.Has("value_floats")) {
    const std::vector<double> values = c.Floats("value_floats");
    tensor = Tensor::FromDoubles(DType::kF32, {std::ssize(values)}, values);
  } else {
    return c.Unsupported("a constant that is not of numbers");
  }
  return Array(c.builder(), c.builder().Constant(tensor));
}

Shape CheckedShape(Call& c, Shape shape) {
  if (std::ranges::none_of(shape, [&](const Expr& size) { return c.sizes().Less(size, 0); })) {
    return shape;
  }
  c.Fail("a size cannot be negative");
  return {};
}

Outputs ConstantOfShape(Call& c) {
  const Array value = c.Has("value") ? c.Constant("value").tensor.Reshape({})
                                     : Iota(c.builder(), {}, 0, DType::kF32);
  return value.Broadcast(CheckedShape(c, c.read().Sizes(c.input(0))));
}

Outputs EyeLike(Call& c) {
  const Array x = c.input(0);
  if (x.rank() != 2) return c.Fail("needs a matrix, not ", x.ToString());
  return Equal(x.Positions(1) - x.Positions(0), c.Int("k", 0)).Cast(c.Type("dtype", x.dtype()));
}

// max(ceil(distance / delta), 0), as int64.
Array RangeLength(const Array& distance, const Array& delta) {
  if (IsFloat(delta.dtype())) {
    return Max(CastKeepingSizes(Apply(Fn::kCeil, distance / delta), DType::kI64), 0);
  }
  return Max((distance + delta - Apply(Fn::kSign, delta)) / delta, 0);
}

Outputs Range(Call& c) {
  const DType dtype = c.input(0).dtype();
  const auto scalar = [&](int i) {
    return IsFloat(dtype) ? c.input(i).Reshape({}).Wide()
                          : c.input(i).Reshape({}).Cast(DType::kI64);
  };
  const Array start = scalar(0);
  const Array limit = scalar(1);
  const Array delta = scalar(2);
  if (KnownElements(start) && KnownElements(limit) && KnownElements(delta)) {
    const int64_t step = c.read().Int(delta);
    if (step == 0 || step == INT64_MIN) return c.Fail("delta cannot be ", step);
    const Expr first = c.read().Size(start);
    const Expr distance = (c.read().Size(limit) - first) * (step > 0 ? 1 : -1);
    const Expr length = c.sizes().Less(distance, 0) ? 0 : CeilDiv(distance, std::abs(step));
    return Iota(c.builder(), {length}, first + Expr::Variable(0, length) * step, dtype);
  }
  const Expr length = c.read().Count(RangeLength(limit - start, delta), kTypicalRangeLength);
  return (Arange(c.builder(), length, start.dtype()) * delta + start).Cast(dtype);
}

// Uniform in (0, 1): SplitMix64 of each element's position, in a stream that the node chooses.
Array Uniform(Call& c, const Shape& shape, int draw = 0) {
  // Every trip would draw the same numbers. Failing has the loop unrolled.
  if (c.scope().in_loop_body()) return c.Fail("cannot draw random numbers in this loop");
  const auto word = [&](uint64_t value) {
    const Tensor tensor = Tensor::FromInts(DType::kU64, {}, {{std::bit_cast<int64_t>(value)}});
    return Array(c.builder(), c.builder().Constant(tensor));
  };
  const auto mix = [&](Array z) {
    const auto fold = [](const Array& x, int bits) {
      return Apply(Fn::kXor, x, Apply(Fn::kShiftRight, x, bits));
    };
    z = fold(z, 30) * word(0xBF58476D1CE4E5B9);
    return fold(fold(z, 27) * word(0x94D049BB133111EB), 31);
  };
  auto node = static_cast<uint64_t>(c.scope().lowering().nodes);
  if (c.Has("seed")) {
    node = c.node().op == "Dropout" ? c.Int("seed") : std::bit_cast<uint64_t>(c.Float("seed"));
  }
  const Array position = Iota(c.builder(), shape, Flatten(Coords(shape), shape) + 1, DType::kU64);
  const Array bits = mix(position * word(0x9E3779B97F4A7C15) + mix(word(2 * node + draw)));
  return (Apply(Fn::kShiftRight, bits, 41).Cast(DType::kF32) + 0.5) * 0x1p-23;
}

// The "Like" operators take their shape, and by default their type, from an input.
Shape RandomShape(Call& c) {
  return c.optional(0) ? c.input(0).shape() : CheckedShape(c, c.SizeList("shape", 0));
}

DType RandomType(Call& c) {
  return c.Type("dtype", c.optional(0) ? c.input(0).dtype() : DType::kF32);
}

Outputs RandomUniform(Call& c) {
  const double low = c.Float("low", 0);
  return (Uniform(c, RandomShape(c)) * (c.Float("high", 1) - low) + low).Cast(RandomType(c));
}

Outputs RandomNormal(Call& c) {
  const Shape shape = RandomShape(c);
  const Array radius = Sqrt(Log(Uniform(c, shape, 0)) * -2);
  const Array normal = radius * Apply(Fn::kCos, Uniform(c, shape, 1) * (2 * std::numbers::pi));
  return (normal * c.Float("scale", 1) + c.Float("mean", 0)).Cast(RandomType(c));
}

Outputs Bernoulli(Call& c) {
  return (Uniform(c, RandomShape(c)) < c.input(0).Cast(DType::kF32)).Cast(RandomType(c));
}

// The largest of the logits plus Gumbel noise is a sample of their softmax.
Outputs Multinomial(Call& c) {
  const Array logits = c.input(0).Cast(DType::kF32);
  const Array noise = Uniform(c, {logits.dim(0), c.Positive("sample_size", 1), logits.dim(1)});
  return (logits.Unsqueeze(1) - Log(-Log(noise)))
      .ArgExtreme(Fn::kMax, -1, false)
      .Cast(c.Type("dtype", DType::kI32));
}

Outputs Dropout(Call& c) {
  const Array x = c.input(0);
  if (!c.optional(2) || !c.read().Bool(c.input(2), false)) {
    const DType mask_type = c.opset() < 10 ? x.dtype() : DType::kBool;
    return {x, Iota(c.builder(), {}, 1, mask_type).Broadcast(x.shape())};
  }
  const Array noise = Uniform(c, x.shape());
  const Array ratio = c.optional(1) ? c.input(1).Cast(DType::kF32) : noise.Scalar(0.5);
  const Array kept = noise >= ratio;
  return {Where(kept, x / (1 - ratio).Cast(x.dtype()), 0), kept};
}

constexpr std::string_view kRandomNote =
    "Counter-based: the numbers depend on the node, its seed and the shape, so every request of "
    "one shape gets the same draw.";

constexpr Operator kOperators[] = {
    {"Bernoulli", Bernoulli, "As RandomUniform."},
    {"Constant", Constant},
    {"ConstantOfShape", ConstantOfShape},
    {"Dropout", Dropout, "In training mode, as RandomUniform."},
    {"EyeLike", EyeLike},
    {"Multinomial", Multinomial, "As RandomUniform."},
    {"RandomNormal", RandomNormal, "As RandomUniform."},
    {"RandomNormalLike", RandomNormal},
    {"RandomUniform", RandomUniform, kRandomNote},
    {"RandomUniformLike", RandomUniform},
    {"Range", Range},
};

}  // namespace

Family GeneratorOperators() { return {"Constants, ranges and random numbers", kOperators}; }

}  // namespace inferd::importer
