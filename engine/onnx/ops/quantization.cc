// Quantised tensors. Integer products are exact, in int32. Quantising divides, rather than
// multiplying by a reciprocal, and rounds half to even.

#include "engine/onnx/ops/quantization.h"

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/strings/strip.h"
#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"

namespace inferd::importer {
namespace {

// Casting saturates.
Array Quantize(const Array& scaled, const Array& zero_point, DType dtype) {
  const Array rounded = Apply(Fn::kRound, scaled);
  return (zero_point ? rounded + zero_point.Cast(scaled.dtype()) : rounded).Cast(dtype);
}

// A scale or zero point with one value, or one for each position on the axis that has `after` more
// axes after it, shaped to broadcast.
Array PerAxis(const Array& values, int after) {
  if (!values) return values;
  if (values.size() == 1) return values.Reshape({});
  return values.rank() == 1 ? values.Trailing(after) : values;
}

// Stretches each element of `values` over `block` positions of x's `axis`.
Array PerBlock(const Array& values, const Array& x, int axis, int64_t block) {
  const Array fitted = values.Broadcast(x.ShapeWith(axis, CeilDiv(x.dim(axis), block)));
  Index index = Coords(x.shape());
  index[axis] = FloorDiv(index[axis], block);
  return fitted.View(x.shape(), index);
}

// Input `i` of QuantizeLinear or DequantizeLinear.
Array Parameter(Call& c, int i) {
  const Array x = c.input(0);
  const Array values = i == 1 ? c.input(i) : c.optional(i);
  if (!values || values.size() == 1) return PerAxis(values, 0);
  const std::optional<int> axis = x.Axis(c.Int("axis", 1));
  if (!axis) return x;
  if (c.Flag("block_size")) return PerBlock(values, x, *axis, c.Positive("block_size"));
  return values.Reshape({x.dim(*axis)}).Trailing(x.rank() - 1 - *axis);
}

Outputs QuantizeLinear(Call& c) {
  const Array x = c.input(0);
  const Array scale = Parameter(c, 1);
  const Array zero_point = Parameter(c, 2);
  const bool shared = IsFloat(x.dtype()) && x.dtype() == scale.dtype();
  const DType precision = c.Type("precision", shared ? x.dtype() : DType::kF32);
  const Array scaled =
      (x.Cast(precision).Wide() / scale.Cast(precision).Wide()).Cast(precision).Wide();

  const int64_t named = c.Int("output_dtype", 0);
  if (!c.item(2).is_4_bit && named != kOnnxInt4 && named != kOnnxUint4) {
    return Quantize(scaled, zero_point,
                    zero_point ? zero_point.dtype() : c.Type("output_dtype", DType::kU8));
  }
  const bool is_signed = zero_point ? IsSignedInteger(zero_point.dtype()) : named == kOnnxInt4;
  const Array wide = Quantize(scaled, zero_point, is_signed ? DType::kI8 : DType::kU8);
  return Clamp(wide, is_signed ? -8 : 0, is_signed ? 7 : 15);
}

Outputs DequantizeLinear(Call& c) {
  return Dequantize(c.input(0), Parameter(c, 1), Parameter(c, 2))
      .Cast(c.Type("output_dtype", c.input(1).dtype()));
}

// Bytes, their scale and their zero point.
std::vector<Array> QuantizeByRange(const Array& x) {
  const Axes all = AxisRange(0, x.rank());
  const Array low = Min(x.Reduce(Fn::kMin, all), 0);
  const Array range = Max(x.Reduce(Fn::kMax, all), 0) - low;
  const Array scale = Where(Equal(range, 0), range.Scalar(1), range / 255);
  const Array zero_point = Quantize(-low / scale, {}, DType::kU8);
  return {Quantize(x / scale, zero_point, DType::kU8), scale, zero_point};
}

Outputs DynamicQuantizeLinear(Call& c) { return QuantizeByRange(c.input(0).Wide()); }

Array Centred(const Array& x, const Array& zero_point, int after) {
  const Array wide = x.Cast(DType::kI32);
  return zero_point ? wide - PerAxis(zero_point, after).Cast(DType::kI32) : wide;
}

Array IntegerMatMul(const Array& a, const Array& a_zero, const Array& b, const Array& b_zero) {
  return MatMul(Centred(a, a_zero, 1), Centred(b, b_zero, 0));
}

Array IntegerConv(Call& c, const Array& x, const Array& x_zero, const Array& w, const Array& w_zero,
                  const Array& bias) {
  return c.LowerOn("Conv", {Centred(x, x_zero, 0), Centred(w, w_zero, w.rank() - 1), bias});
}

// From int32 sums with this `scale` to the scale and zero point in input `first` and the next.
Array Requantize(Call& c, const Array& sums, const Array& scale, int first) {
  const Array zero_point = PerAxis(c.input(first + 1), 0);
  const Array multiplier = scale / PerAxis(c.input(first), 0).Wide();
  return Quantize(sums.Wide() * multiplier, zero_point, zero_point.dtype());
}

Array ProductScale(const Array& a_scale, const Array& b_scale) {
  return PerAxis(a_scale, 1).Wide() * PerAxis(b_scale, 0).Wide();
}

Outputs MatMulInteger(Call& c) {
  return IntegerMatMul(c.input(0), c.optional(2), c.input(1), c.optional(3));
}

Outputs ConvInteger(Call& c) {
  return IntegerConv(c, c.input(0), c.optional(2), c.input(1), c.optional(3), {});
}

Outputs QLinearMatMul(Call& c) {
  const Array sums = IntegerMatMul(c.input(0), c.input(2), c.input(3), c.input(5));
  return Requantize(c, sums, ProductScale(c.input(1), c.input(4)), 6);
}

Outputs QLinearConv(Call& c) {
  const Array sums = IntegerConv(c, c.input(0), c.input(2), c.input(3), c.input(5), c.optional(8));
  return Requantize(c, sums, PerAxis(c.input(1), 0) * PerAxis(c.input(4), sums.rank() - 2), 6);
}

Outputs QGemm(Call& c) {
  const auto factor = [&](int i, std::string_view flag) {
    return c.Flag(flag) ? c.input(i).MoveAxis(0, 1) : c.input(i);
  };
  const Array sums =
      AddIfGiven(IntegerMatMul(factor(0, "transA"), c.input(2), factor(3, "transB"), c.input(5)),
                 c.optional(6));
  const Array scale = ProductScale(c.input(1), c.input(4)) * c.Float("alpha", 1);
  return c.optional(7) ? Requantize(c, sums, scale, 7) : sums.Wide() * scale;
}

Outputs MatMulIntegerToFloat(Call& c) {
  const Array sums = IntegerMatMul(c.input(0), c.optional(4), c.input(1), c.optional(5));
  const Array y = sums.Wide() * ProductScale(c.input(2), c.input(3));
  return AddIfGiven(y.Cast(c.input(2).dtype()), c.optional(6));
}

Outputs DynamicQuantizeMatMul(Call& c) {
  const std::vector<Item> a = DynamicQuantizeLinear(c).items;
  return c.LowerOn("com.microsoft.MatMulIntegerToFloat",
                   {a[0], c.item(1), a[1], c.item(2), a[2], c.item(3), c.item(4)});
}

// A tensor, followed by its scale and zero point.
Array DequantizeInput(Call& c, int first) {
  return Dequantize(c.input(first), PerAxis(c.input(first + 1), 0),
                    PerAxis(c.optional(first + 2), 0));
}

// The float operator that "com.microsoft.QLinear" names, on `kInputs` quantised tensors.
template <int kInputs>
Outputs QLinear(Call& c) {
  const bool channels_last = c.Flag("channels_last");
  std::vector<Item> inputs;
  for (int i = 0; i < kInputs; ++i) {
    inputs.emplace_back(channels_last ? DequantizeInput(c, 3 * i).MoveAxis(-1, 1)
                                      : DequantizeInput(c, 3 * i));
  }
  const Array y = c.LowerOn(absl::StripPrefix(c.node().op, "com.microsoft.QLinear"), inputs);
  return Quantize((channels_last ? y.MoveAxis(1, -1) : y) / PerAxis(c.input(3 * kInputs), 0),
                  PerAxis(c.optional(3 * kInputs + 1), 0), c.input(0).dtype());
}

Outputs QLinearConcat(Call& c) {
  std::vector<Item> parts;
  for (int i = 2; i < std::ssize(c.items()); i += 3) parts.emplace_back(DequantizeInput(c, i));
  return Quantize(c.LowerOn("Concat", parts) / PerAxis(c.input(0), 0), PerAxis(c.input(1), 0),
                  c.input(1).dtype());
}

Outputs MatMulNBits(Call& c) {
  const Array a = c.input(0);
  const int64_t bits = c.Int("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    return c.Unsupported("weights of other than 2, 4 or 8 bits");
  if (c.optional(4) || c.Flag("weight_prepacked")) return c.Unsupported("reordered weights");
  const Expr columns = c.Positive("N");
  const int64_t block = c.Positive("block_size");
  const Expr blocks = CeilDiv(c.Positive("K"), block);
  // The first `count` fields of each column's bytes.
  const auto unpack = [&](const Array& packed, const Expr& count) {
    return UnpackBits(packed.Reshape({columns, CeilDiv(count * bits, 8)}), static_cast<int>(bits))
        .Slice(1, 0, count);
  };
  Array zero_points =
      c.optional(3) ? c.input(3) : a.Scalar(1 << (bits - 1)).Broadcast({columns, blocks});
  if (!IsFloat(zero_points.dtype())) zero_points = unpack(zero_points, blocks);
  const Array weights = Dequantize(
      unpack(c.input(1), blocks * block).Reshape({columns, blocks, block}),
      c.input(2).Reshape({columns, blocks, 1}), zero_points.Reshape({columns, blocks, 1}));
  const Array b =
      weights.Cast(a.dtype()).Reshape({columns, blocks * block}).Slice(1, 0, c.Positive("K"));
  return AddIfGiven(MatMul(a, b.MoveAxis(0, 1)), c.optional(5));
}

Outputs GatherBlockQuantized(Call& c) {
  // Types of four bits come unpacked; bytes hold their fields along the last axis.
  const bool packed = !c.item(0).is_4_bit;
  const int64_t bits = c.Int("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) return c.Unsupported("other than 2, 4 or 8 bits");
  const auto unpack = [&](const Array& x) {
    return packed ? UnpackBits(x, static_cast<int>(bits)) : x;
  };
  const Array table = unpack(c.input(0));
  const Array scales = c.input(2);
  const std::optional<int> axis = table.Axis(c.Int("quantize_axis", 1));
  const std::optional<int> rows = table.Axis(c.Int("gather_axis", 0));
  if (!axis || !rows) return table;
  const Array zero_points = c.optional(3) ? unpack(c.input(3)).Pad(-1, 0, scales.dim(-1))
                                          : table.Scalar(packed ? 1 << (bits - 1) : 0);
  const auto taken = [&](const Array& x) { return x.Take(*rows, c.input(1)); };
  const auto spread = [&](const Array& x) {
    return taken(PerBlock(x, table, *axis, c.Positive("block_size", 128)));
  };
  return Dequantize(taken(table), spread(scales), spread(zero_points)).Cast(scales.dtype());
}

constexpr Operator kOperators[] = {
    {"ConvInteger", ConvInteger},
    {"DequantizeLinear", DequantizeLinear, "Also from int4 and uint4, inside a graph."},
    {"DynamicQuantizeLinear", DynamicQuantizeLinear,
     "Takes one scale from all rows, so requests are not batched."},
    {"MatMulInteger", MatMulInteger},
    {"QLinearConv", QLinearConv},
    {"QLinearMatMul", QLinearMatMul},
    {"QuantizeLinear", QuantizeLinear},
    {"com.microsoft.DequantizeLinear", DequantizeLinear},
    {"com.microsoft.DynamicQuantizeMatMul", DynamicQuantizeMatMul},
    {"com.microsoft.GatherBlockQuantized", GatherBlockQuantized},
    {"com.microsoft.MatMulIntegerToFloat", MatMulIntegerToFloat},
    {"com.microsoft.MatMulNBits", MatMulNBits,
     "2, 4 or 8 bits, and not with g_idx. Computes in the input's type, whatever accuracy_level "
     "allows."},
    {"com.microsoft.QGemm", QGemm},
    {"com.microsoft.QLinearAdd", QLinear<2>},
    {"com.microsoft.QLinearAveragePool", QLinear<1>},
    {"com.microsoft.QLinearConcat", QLinearConcat},
    {"com.microsoft.QLinearGlobalAveragePool", QLinear<1>},
    {"com.microsoft.QLinearLeakyRelu", QLinear<1>},
    {"com.microsoft.QLinearMul", QLinear<2>},
    {"com.microsoft.QLinearSigmoid", QLinear<1>},
    {"com.microsoft.QLinearSoftmax", QLinear<1>},
    {"com.microsoft.QuantizeLinear", QuantizeLinear},
};

}  // namespace

Array Dequantize(const Array& x, const Array& scale, const Array& zero_point) {
  return (zero_point ? x.Wide() - zero_point.Wide() : x.Wide()) * scale.Wide();
}

Array RoundToBytes(const Array& x) {
  const std::vector<Array> parts = QuantizeByRange(x);
  return Dequantize(parts[0], parts[1], parts[2]);
}

Family QuantizationOperators() { return {"Quantization", kOperators}; }

}  // namespace inferd::importer
