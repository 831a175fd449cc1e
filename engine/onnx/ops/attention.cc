// ONNX's own attention operators, and the parts that onnxruntime's share.

#include "engine/onnx/ops/attention.h"

#include <cmath>
#include <cstdint>
#include <string_view>
#include <vector>

#include "engine/onnx/operators.h"

namespace inferd::importer {
namespace {

Array RepeatHeads(const Array& x, const Expr& heads) {
  const Expr repeats = FloorDiv(heads, Max(x.dim(1), 1));
  return x.Unsqueeze(2)
      .Broadcast(Join({x.dims(0, 2), {repeats}, x.dims(2)}))
      .Reshape(x.ShapeWith(1, heads));
}

Array ApplyMasks(Call& c, Array scores) {
  if (Array mask = c.optional(3)) {
    const bool is_bool = mask.dtype() == DType::kBool;
    if (!is_bool) mask = mask.Cast(scores.dtype());
    if (c.opset() >= 24 && mask.rank() > 0 && c.sizes().Less(mask.dim(-1), scores.dim(-1))) {
      mask = mask.Pad(-1, 0, scores.dim(-1), mask.Lowest());
    }
    mask = mask.Broadcast(scores.shape());
    scores = is_bool ? Mask(scores, mask) : scores + mask;
  }
  if (c.optional(6)) scores = Mask(scores, scores.Positions(-1) < c.input(6).Trailing(3));
  return c.Flag("is_causal") ? MaskFuture(scores, c.optional(4) ? c.input(4).dim(2) : 0) : scores;
}

Outputs Attention(Call& c) {
  const bool flat = c.input(0).rank() == 3;
  const auto heads = [&](int input, std::string_view count) {
    return flat ? SplitHeads(c.input(input), c.Positive(count)) : c.input(input);
  };
  const Array queries = heads(0, "q_num_heads");
  const Array keys = Append(c.optional(4), heads(1, "kv_num_heads"));
  const Array values = Append(c.optional(5), heads(2, "kv_num_heads"));

  const Array scores = AttentionScores(queries, keys, c.Float("scale", 0));
  const Array capped = SoftCap(c, scores);
  const Array masked = ApplyMasks(c, capped);
  Array weights = masked.Softmax();  // Computed in fp32 or better, whatever softmax_precision says.
  if (c.optional(3) || c.optional(6)) {
    weights = Where(Apply(Fn::kIsNan, weights), weights.Scalar(0), weights);
  }
  const Array y = WeighValues(weights, values);

  const Array stages[] = {scores, capped, masked, weights};
  const int64_t stage = c.Int("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) return c.Fail("qk_matmul_output_mode cannot be ", stage);
  return {flat ? JoinHeads(y) : y, keys, values, stages[stage]};
}

Outputs FlexAttention(Call& c) {
  const auto modify = [&](std::string_view name, const Array& x) {
    if (!c.Has(name)) return x;
    const std::vector<Item> outputs = c.scope().RunSubgraph(c.Subgraph(name), {{Item(x)}});
    return outputs.size() == 1 && outputs[0].tensor ? outputs[0].tensor
                                                    : c.Fail(name, " must give one tensor");
  };
  const DType precision = c.Type("softmax_precision", c.input(0).Wide().dtype());
  const Array scores = AttentionScores(c.input(0), c.input(1), c.Float("scale", 0)).Cast(precision);
  return WeighValues(modify("prob_mod", modify("score_mod", scores).Softmax()), c.input(2));
}

Outputs RotaryEmbedding(Call& c) {
  const bool flat = c.input(0).rank() == 3;
  const Array x = flat ? SplitHeads(c.input(0), c.Positive("num_heads")) : c.input(0);
  const Expr width = c.Flag("rotary_embedding_dim") ? c.Positive("rotary_embedding_dim") : x.dim(3);
  if (c.sizes().Less(2 * c.input(1).dim(-1), width) ||
      !c.sizes().Equal(c.input(1).dim(-1), c.input(2).dim(-1))) {
    return c.Fail("the caches are too narrow");
  }
  const auto angles = [&](const Array& cache) {
    return (c.optional(3) ? cache.Take(0, c.input(3)) : cache).Slice(-1, 0, FloorDiv(width, 2));
  };
  const Array y = Rotate(x, angles(c.input(1)), angles(c.input(2)), c.Flag("interleaved"));
  return flat ? JoinHeads(y) : y;
}

constexpr Operator kOperators[] = {
    {"Attention", Attention,
     "A row whose keys are all masked by false or minus infinity gives zeros."},
    {"RotaryEmbedding", RotaryEmbedding},
    {"ai.onnx.preview.FlexAttention", FlexAttention},
};

}  // namespace

Array SplitHeads(const Array& x, const Expr& heads) {
  return x.Reshape({x.dim(0), x.dim(1), heads, FloorDiv(x.dim(2), Max(heads, 1))}).MoveAxis(2, 1);
}

Array JoinHeads(const Array& x) {
  return x.MoveAxis(1, 2).Reshape({x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Array AttentionScores(const Array& queries, const Array& keys, double scale) {
  if (scale == 0) {
    scale = 1 / std::sqrt(static_cast<double>(queries.builder().sizes().Pin(queries.dim(3))));
  }
  return Contract(queries, RepeatHeads(keys, queries.dim(1)), {.batch = 2}) * scale;
}

Array WeighValues(const Array& weights, const Array& values) {
  const Array columns = RepeatHeads(values, weights.dim(1)).MoveAxis(2, 3);
  return Contract(weights.Cast(values.dtype()), columns, {.batch = 2});
}

Array SoftCap(Call& c, const Array& scores) {
  const double cap = c.Float("softcap", 0);
  return cap > 0 ? Tanh(scores / cap) * cap : scores;
}

Array Mask(const Array& scores, const Array& allowed) {
  return Where(allowed, scores, scores.Lowest());
}

Array MaskFuture(const Array& scores, const Expr& past) {
  return Mask(scores, scores.Positions(-1) <= scores.Positions(-2) + past);
}

Array Append(const Array& past, const Array& x) { return past ? Concat(past, x, 2) : x; }

Array Rotate(const Array& x, const Array& cos, const Array& sin, bool interleaved) {
  const Expr pairs = cos.dim(-1);
  const Expr rest = x.dim(3) - 2 * pairs;
  if (x.builder().sizes().Less(rest, 0)) return x.Fail("cannot rotate more than a whole head");
  const int64_t step = interleaved ? 2 : 1;
  const Array a = x.Slice(3, 0, pairs, step);
  const Array b = x.Slice(3, interleaved ? 1 : pairs, pairs, step);
  const Array real = a * cos.Unsqueeze(1) - b * sin.Unsqueeze(1);
  const Array imaginary = a * sin.Unsqueeze(1) + b * cos.Unsqueeze(1);
  const Array rotated = interleaved
                            ? Stack({{real, imaginary}}, -1).Reshape(x.ShapeWith(3, 2 * pairs))
                            : Concat(real, imaginary, 3);
  return Concat(rotated, x.Slice(3, 2 * pairs, rest), 3);
}

Family AttentionOperators() { return {"Attention", kOperators}; }

}  // namespace inferd::importer
