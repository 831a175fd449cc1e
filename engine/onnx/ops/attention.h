#ifndef INFERD_ENGINE_ONNX_OPS_ATTENTION_H_
#define INFERD_ENGINE_ONNX_OPS_ATTENTION_H_

#include <cstdint>

#include "engine/graph/expr.h"
#include "engine/onnx/array.h"
#include "engine/onnx/call.h"

namespace inferd::importer {

// Between [batch, length, heads * size] and [batch, heads, length, size].
Array SplitHeads(const Array& x, const Expr& heads);
Array JoinHeads(const Array& x);

// These take their heads split. Keys and values may have fewer heads, each serving several of the
// queries'. A scale of 0 stands for 1 / sqrt(size).
Array AttentionScores(const Array& queries, const Array& keys, double scale);
Array WeighValues(const Array& weights, const Array& values);

// tanh(scores / cap) * cap, if the node has a `softcap`.
Array SoftCap(Call& c, const Array& scores);

// Minus infinity where not `allowed`.
Array Mask(const Array& scores, const Array& allowed);

// Hides from each query the keys after its own, which is `past` keys in.
Array MaskFuture(const Array& scores, const Expr& past);

// `x` after `past` on the axis of lengths, if there is a past.
Array Append(const Array& past, const Array& x);

// Rotates pairs among the first elements of each head. `cos` and `sin` are [batch, length, pairs].
Array Rotate(const Array& x, const Array& cos, const Array& sin, bool interleaved);

}  // namespace inferd::importer

#endif  // INFERD_ENGINE_ONNX_OPS_ATTENTION_H_
