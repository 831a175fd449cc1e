// The attention operators that onnxruntime's optimiser and model builder write.

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/onnx/array.h"
#include "engine/onnx/call.h"
#include "engine/onnx/operators.h"
#include "engine/onnx/ops/attention.h"
#include "engine/onnx/ops/slicing.h"

namespace inferd::importer {
namespace {

// These operators gain options with each release of onnxruntime. None may be ignored.
void RefuseOptions(Call& c, int known_inputs, std::initializer_list<std::string_view> flags) {
  for (int i = known_inputs; i < std::ssize(c.items()); ++i) {
    if (c.optional(i)) c.Unsupported(absl::StrCat("input ", i));
  }
  for (const std::string_view flag : flags) {
    if (c.Int(flag, 0) > 0) c.Unsupported(flag);
  }
}

// Which keys are not padding. The mask is their number (followed, if it has two values for each
// row, by the first of them), or else nonzero at each.
Array Unpadded(Call& c, const Array& mask, const Array& scores) {
  if (mask.rank() == 2) return mask.Unsqueeze(1).Unsqueeze(1) > 0;
  if (mask.rank() == 3) return mask.Unsqueeze(1) > 0;
  if (mask.rank() != 1) return c.Unsupported("a mask of this rank");
  const Array keys = scores.Positions(-1, mask.dtype());
  if (c.sizes().Equal(mask.dim(0), scores.dim(0))) return keys < mask.Trailing(3);
  const Array bounds = mask.Reshape({2, scores.dim(0), 1, 1, 1});
  return (keys < bounds.At(0, 0)) & (keys >= bounds.At(0, 1));
}

// `keys` and `values` start with `past` earlier ones.
Array Attend(Call& c, const Array& queries, const Array& keys, const Array& values,
             const Expr& past, const Array& mask, const Array& bias) {
  Array scores = AddIfGiven(AttentionScores(queries, keys, c.Float("scale", 0)), bias);
  if (mask) {
    scores = scores + Where(Unpadded(c, mask, scores), scores.Scalar(0),
                            c.Float("mask_filter_value", -10000));
  }
  if (c.Flag("unidirectional")) scores = MaskFuture(scores, past);
  return JoinHeads(WeighValues(scores.Softmax(), values));
}

// `projected` is the queries, keys and values side by side.
Outputs SelfAttention(Call& c, const Array& projected, const Array& mask, const Array& past,
                      const Array& bias) {
  const std::vector<int64_t> given = c.Ints("qkv_hidden_sizes");
  const Shape widths =
      given.empty() ? Shape(3, FloorDiv(projected.dim(2), 3)) : Shape(given.begin(), given.end());
  const std::vector<Array> parts = SplitInto(projected, 2, widths);
  if (parts.size() != 3) return c.Fail("qkv_hidden_sizes needs three values");
  const int64_t heads = c.Positive("num_heads");
  const Array keys = Append(past ? past.At(0, 0) : past, SplitHeads(parts[1], heads));
  const Array values = Append(past ? past.At(0, 1) : past, SplitHeads(parts[2], heads));
  const Array y =
      Attend(c, SplitHeads(parts[0], heads), keys, values, past ? past.dim(3) : 0, mask, bias);
  if (!c.Wants(1)) return y;
  return {y, Stack({{keys, values}}, 0)};
}

Outputs Attention(Call& c) {
  RefuseOptions(c, 6, {"do_rotary", "past_present_share_buffer"});
  const Array projected = AddIfGiven(MatMul(c.input(0), c.input(1)), c.optional(2));
  return SelfAttention(c, projected, c.optional(3), c.optional(4), c.optional(5));
}

Outputs QAttention(Call& c) {
  RefuseOptions(c, 9, {"do_rotary", "past_present_share_buffer"});
  const Array projected =
      c.LowerOn("com.microsoft.MatMulIntegerToFloat",
                {c.item(0), c.item(1), c.item(3), c.item(4), c.item(6), c.item(7), c.item(2)});
  return SelfAttention(c, projected, c.optional(5), c.optional(8), {});
}

Outputs MultiHeadAttention(Call& c) {
  RefuseOptions(c, 8, {});
  const int64_t heads = c.Positive("num_heads");
  Array parts[3];  // Queries, keys and values.
  Expr bias_start = 0;
  for (int i = 0; i < 3; ++i) {
    // An input of five axes packs itself with those after it.
    int source = i;
    while (source > 0 && !c.optional(source)) --source;
    const Array x = c.input(source);
    if (source != i && x.rank() != 5) return c.Fail("needs a tensor as input ", i);
    if (x.rank() == 5 && c.sizes().Less(x.dim(3), 3 - source))
      return c.Fail("cannot unpack ", x.ToString());
    parts[i] = x.rank() == 5   ? x.At(3, i - source).MoveAxis(2, 1)
               : x.rank() == 3 ? SplitHeads(x, heads)
                               : x;

    // Keys and values that come split have had their bias.
    const Expr width = heads * parts[i].dim(3);
    if (c.optional(3) && x.rank() != 4) {
      if (c.sizes().Less(c.input(3).size(), bias_start + width))
        return c.Fail("the bias is too short");
      parts[i] = parts[i] +
                 c.input(3).Flat().Slice(0, bias_start, width).Reshape({heads, 1, parts[i].dim(3)});
    }
    bias_start = bias_start + width;
  }
  const Array keys = Append(c.optional(6), parts[1]);
  const Array values = Append(c.optional(7), parts[2]);
  const Expr past = c.optional(6) ? c.input(6).dim(2) : 0;
  return {Attend(c, parts[0], keys, values, past, c.optional(4), c.optional(5)), keys, values};
}

Array RotateAt(const Array& x, const Array& positions, const Array& cos, const Array& sin,
               bool interleaved) {
  return Rotate(x, cos.Take(0, positions), sin.Take(0, positions), interleaved);
}

Outputs RotaryEmbedding(Call& c) {
  RefuseOptions(c, 4, {"is_packed_batching"});
  Array x = c.input(0);
  const bool flat = x.rank() == 3;
  const Expr pairs =
      c.Flag("rotary_embedding_dim") ? c.Positive("rotary_embedding_dim") / 2 : c.input(2).dim(1);
  if (flat)
    x = SplitHeads(
        x, c.Flag("num_heads") ? c.Positive("num_heads") : FloorDiv(x.dim(2), Max(2 * pairs, 1)));
  if (c.sizes().Less(Min(c.input(2).dim(1), c.input(3).dim(1)), pairs))
    return c.Fail("the caches are too narrow");
  Array positions = c.input(1);
  if (positions.rank() < 2) positions = positions.Reshape({1, 1}) + Arange(c.builder(), x.dim(2));
  const Array y = RotateAt(x, positions, c.input(2).Slice(1, 0, pairs),
                           c.input(3).Slice(1, 0, pairs), c.Flag("interleaved"));
  return flat ? JoinHeads(y) : y;
}

// A cache of `length` with, in each row, `past` up to `start`, then `fresh`, then zeros.
Array UpdateCache(const Array& past, const Array& fresh, const Array& start, const Expr& length) {
  const Shape shape = fresh.ShapeWith(2, length);
  const Array source = Arange(fresh.builder(), length).Trailing(1) - start.Trailing(3);
  const Array taken = fresh.TakeAlong(2, Clamp(source, 0, fresh.dim(2) - 1).Broadcast(shape));
  const Array cache = Where(source < fresh.dim(2), taken, 0);
  return Where(source < 0, past ? past.Pad(2, 0, length) : cache.Scalar(0), cache);
}

Outputs GroupQueryAttention(Call& c) {
  RefuseOptions(c, 11,
                {"smooth_softmax", "qk_output", "kv_cache_bit_width", "sliding_window_cache"});
  if (!c.Flag("causal", true)) return c.Unsupported("causal = 0");
  const Expr heads = c.Positive("num_heads");
  const Expr shared = c.Positive("kv_num_heads");
  std::vector<Array> parts =
      c.optional(1)
          ? std::vector{SplitHeads(c.input(0), heads), SplitHeads(c.input(1), shared),
                        SplitHeads(c.input(2), shared)}
          : SplitInto(SplitHeads(c.input(0), heads + 2 * shared), 1, {{heads, shared, shared}});
  if (c.failed()) return parts[0];

  // A first prompt is padded on the right, and so starts at 0 however long it is.
  const Expr fresh = parts[0].dim(2);
  const Array lengths = c.input(5).Flat().Cast(DType::kI64) + 1;
  const Array start = Max(lengths - fresh, 0);
  const Array positions = start.Trailing(1) + Arange(c.builder(), fresh);
  for (int i = 0; i < 2 && c.Flag("do_rotary"); ++i) {
    parts[i] = RotateAt(parts[i], c.optional(9) ? c.input(9) : positions, c.input(7), c.input(8),
                        c.Flag("rotary_interleaved"));
  }
  const Expr total = c.read().Size(c.input(6), c.sizes().Example(fresh));
  const Expr length = Max(total, c.optional(3) ? c.input(3).dim(2) : 0);
  const Array keys = UpdateCache(c.optional(3), parts[1], start, length);
  const Array values = UpdateCache(c.optional(4), parts[2], start, length);

  Array scores = SoftCap(c, AttentionScores(parts[0], keys, c.Float("scale", 0)));
  if (c.optional(10)) scores = scores + c.input(10).Pad(3, 0, length);
  const Array age = positions.Unsqueeze(1).Trailing(1) - scores.Positions(-1);
  Array allowed = (age >= 0) & (scores.Positions(-1) < lengths.Trailing(3));
  if (const int64_t window = c.Int("local_window_size", -1); window > 0) {
    // A query in the padding keeps its keys, lest it have none.
    allowed =
        allowed & ((age < window) | (positions >= lengths.Trailing(1)).Unsqueeze(1).Trailing(1));
  }
  return {JoinHeads(WeighValues(Mask(scores, allowed).Softmax(), values)), keys, values};
}

constexpr Operator kOperators[] = {
    {"com.microsoft.Attention", Attention, "Not with do_rotary or past_present_share_buffer."},
    {"com.microsoft.GroupQueryAttention", GroupQueryAttention,
     "Not with smooth softmax, head sinks, norms or a quantised cache."},
    {"com.microsoft.MultiHeadAttention", MultiHeadAttention,
     "Not with a shared or indirect cache."},
    {"com.microsoft.QAttention", QAttention},
    {"com.microsoft.RotaryEmbedding", RotaryEmbedding},
};

}  // namespace

Family MicrosoftAttentionOperators() { return {"onnxruntime's attention", kOperators}; }

}  // namespace inferd::importer
