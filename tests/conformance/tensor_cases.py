"""Shapes, selection, norms, products and quantisation, on tensors whose sizes vary."""

import math
from itertools import product

from tests.conformance.generated_case import Case, between

X = "float[N,H,W] x"
INDEPENDENT = {"batch": "independent"}
END = 2**63 - 1


def ints(**lists):
    return ", ".join(f"int64[{len(v)}] {name} = {{{str(v)[1:-1]}}}" for name, v in lists.items())


def slices():
    bounds = (0, END), (1, -1), (-3, END), (10, 8), (8, 10), (-10, 9), (-1, -END), (11, -12)
    for (start, end), step in product(bounds, (1, 3, -1, -2)):
        constants = ints(s=[start], e=[end], a=[-1], k=[step])
        yield Case(
            f"slice_{start}_{end}_{step}",
            X,
            "y = Slice(x, s, e, a, k)",
            constants,
            claims=INDEPENDENT,
        )
    bound = between(-15, 15)
    yield Case(
        "slice_from_data",
        f"{X}, int64[2] s, int64[2] e",
        "y = Slice(x, s, e, a)",
        ints(a=[1, 2]),
        values={"s": bound, "e": bound},
    )
    for mode in "constant", "reflect", "edge", "wrap":
        yield Case(
            f"pad_{mode}",
            X,
            f'y = Pad<mode="{mode}">(x, p)',
            ints(p=[0, 2, 0, 0, 3, 4]),
            claims=INDEPENDENT,
        )
    yield Case(
        "pad_and_crop",
        X,
        'y1 = Pad(x, p) y2 = Pad<mode="edge">(x, p)',
        ints(p=[0, -2, 1, 0, 3, -4]),
    )
    yield Case(
        "split_uneven", X, "y1, y2, y3 = Split<axis=2, num_outputs=3>(x)", claims=INDEPENDENT
    )
    yield Case("tile", X, "y = Tile(x, r)", ints(r=[1, 2, 3]), claims=INDEPENDENT)
    yield Case(
        "sizes_through_floats",
        X,
        "shape = Shape(x) real = Cast<to=1>(shape) part = Div(real, by) up = Ceil(part)"
        "ends = Cast<to=7>(up) y = Slice(x, zeros, ends)",
        f"float[3] by = {{1, 2, 3}}, {ints(zeros=[0, 0, 0])}",
    )
    yield Case(
        "sizes_through_a_root",
        X,
        "shape = Shape(x) real = Cast<to=1>(shape) root = Sqrt(real) sizes = Cast<to=7>(root)"
        "y = ConstantOfShape<value=int32[1] {7}>(sizes)",
    )
    yield Case(
        "range_from_data",
        "float a, float b, int64 n",
        "y1 = Range(a, b, d) y2 = Range(n, z, m)",
        "float d = {0.125}, int64 z = {0}, int64 m = {-3}",
    )


def selections():
    few = {"x": between(0, 3)}
    yield Case("non_zero", "int32[N,H,W] x", "y = NonZero(x)", values=few)
    yield Case(
        "non_zero_none",
        "int32[N,W] x",
        "i = NonZero(x) y1 = Transpose(i) y2 = GatherND(x, y1)",
        values={"x": between(0, 1)},
    )
    yield Case("compress", f"{X}, bool[H] keep", "y = Compress<axis=1>(x, keep)")
    yield Case(
        "unique_rows",
        "int64[H,2] x",
        "y, y_first, y_inverse, y_counts = Unique<axis=0, sorted=0>(x)",
        values=few,
    )
    yield Case(
        "top_k_ties",
        "int32[N,H,W] x",
        "y1, y2 = TopK<axis=1>(x, k) y3, y4 = TopK<largest=0>(x, one)",
        ints(k=[4], one=[1]),
        values=few,
        claims=INDEPENDENT,
    )
    yield Case(
        "arg_max_ties",
        "int32[N,H,W] x",
        "y1 = ArgMax<axis=1>(x) y2 = ArgMin<axis=2, select_last_index=1>(x)",
        values=few,
        claims=INDEPENDENT,
    )
    for centred in 0, 1:
        yield Case(
            f"suppression_{centred}",
            "float[N,W,4] boxes, float[N,3,W] scores",
            f"y = NonMaxSuppression<center_point_box={centred}>"
            "(boxes, scores, most, overlap, least)",
            f"{ints(most=[4])}, float[1] overlap = {{0.2}}, float[1] least = {{-0.5}}",
            values={"boxes": between(0.1, 1)},
        )
    yield Case(
        "scatter_sums",
        f"{X}, int64[N,S,W] i, float[N,S,W] u",
        'y = ScatterElements<axis=1, reduction="add">(x, i, u)',
        values={"i": between(-7, 7)},
    )
    yield Case(
        "gather_by_rows",
        f"{X}, int64[N,S,1] i",
        "y = GatherND<batch_dims=1>(x, i)",
        values={"i": between(-7, 7)},
        claims=INDEPENDENT,
    )


def norms():
    # The tolerance is for onnxruntime's own error at this mean. traps_test.cc has exact values.
    far = {"x": between(999, 1001)}
    loose = {"tolerance": 2e-3, "batch": "independent"}
    yield Case(
        "instance_norm_far",
        "float[N,2,H,W] x",
        "y = InstanceNormalization(x, s, s)",
        "float[2] s = {1, 2}",
        values=far,
        claims=loose,
    )
    affine = "float[6] g, float[6] b"
    yield Case(
        "group_norm", f"float[N,6,W] x, {affine}", "y = GroupNormalization<num_groups=2>(x, g, b)"
    )
    yield Case(
        "batch_norm",
        f"float[N,6,W] x, {affine}, float[6] m, float[6] v",
        "y = BatchNormalization(x, g, b, m, v)",
        values={"v": between(0.1, 2)},
    )
    yield Case(
        "ms_skip_norm",
        f"float[N,S,6] x, float[N,S,6] s, {affine}, float[6] c",
        'y, "", "", y_sum = com.microsoft.SkipLayerNormalization(x, s, g, b, c)',
    )
    yield Case(
        "ms_skip_rms_norm",
        f"float[N,S,6] x, float[N,S,6] s, {affine}",
        "y1 = com.microsoft.SkipSimplifiedLayerNormalization(x, s, g, b) "
        "y2 = SimplifiedLayerNormalization(x, g)",
    )
    yield Case(
        "ms_embed_norm",
        "int32[N,S] ids, int32[N,S] types, float[20,6] words, float[9,6] places, "
        f"float[2,6] segments, {affine}, int32[N,S] mask",
        "y, y_lengths, y_sum = com.microsoft.EmbedLayerNormalization"
        "(ids, types, words, places, segments, g, b, mask)",
        values={"ids": between(0, 20), "types": between(0, 2), "mask": between(0, 2)},
    )
    yield Case(
        "ms_gelus",
        "float[N,6] x, float[6] b",
        "y1 = com.microsoft.Gelu(x) y2 = com.microsoft.FastGelu(x, b) "
        "y3 = com.microsoft.BiasGelu(x, b) y4 = com.microsoft.QuickGelu(x)",
    )
    yield Case(
        "old_softmaxes",
        X,
        "y1 = Softmax(x) y2 = LogSoftmax<axis=-2>(x) y3 = Hardmax(x)",
        opset=11,
        claims=INDEPENDENT,
    )


def products():
    equations = {
        "attention": ("nhsd,nhtd->nhst", "float[N,2,S,3] a, float[N,2,T,3] b"),
        "diagonal": ("iij,k->kj", "float[S,S,3] a, float[T] b"),
        "dot": ("i,i", "float[W] a, float[W] b"),
    }
    for name, (equation, inputs) in equations.items():
        yield Case(f"einsum_{name}", inputs, f'y = Einsum<equation="{equation}">(a, b)')
    yield Case(
        "einsum_three",
        "float[N,1,S,3] a, float[1,H,3,T] b, float[T] c",
        'y = Einsum<equation="...ij, ...jk, k -> ...i">(a, b, c)',
    )
    yield Case(
        "matmul_broadcast",
        "float[N,1,S,3] a, float[H,3,T] b, float[3] v",
        "y1 = MatMul(a, b) y2 = MatMul(a, v) y3 = MatMul(v, b)",
    )
    yield Case("determinant", "float[N,S,S] x", "y = Det(x)", claims=INDEPENDENT)
    yield Case(
        "ms_fused_matmul",
        "float[N,3,S] a, float[T,3] b",
        "y = com.microsoft.FusedMatMul<transA=1, transB=1, alpha=0.5>(a, b)",
    )
    yield Case(
        "ms_fused_activations",
        "float[N,2,H,W] x, float[2,2,1,1] k, float[N,3] a, float[3,2] b",
        'y1 = com.microsoft.FusedConv<activation="Clip", activation_params=[0.0, 0.6]>(x, k, , x)'
        'y2 = com.microsoft.FusedGemm<activation="LeakyRelu", activation_alpha=0.2>(a, b)',
    )
    yield Case(
        "integer_powers",
        "int64[N,W] x, int64[N,W] e",
        "y1 = Pow(x, e) y2 = Mod(x, m) y3 = Mul(x, big)",
        "int64 m = {-7}, int64 big = {9007199254740993}",
        values={"e": between(0, 8)},
    )


def quantized():
    # Scales are powers of two, so that no answer hangs on the order of roundings.
    scales = (
        "float s = {0.0625}, float t = {0.125}, float big = {16}, "
        "uint8 z = {120}, uint8 o = {3}, int8 i = {0}"
    )
    pair = "uint8[N,4,H,W] a, uint8[N,4,H,W] b"
    for op in "Add", "Mul":
        yield Case(
            f"ms_qlinear_{op}".lower(),
            pair,
            f"y = com.microsoft.QLinear{op}(a, s, z, b, s, z, u, z)",
            f"{scales}, float u = {{0.0771}}",
        )
    for op in (
        "Sigmoid",
        "LeakyRelu<alpha=0.3>",
        "GlobalAveragePool<channels_last=1>",
        "AveragePool<kernel_shape=[3,3]>",
    ):
        yield Case(
            f"ms_qlinear_{op.split('<')[0]}".lower(),
            pair,
            f"y = com.microsoft.QLinear{op}(a, s, z, u, z)",
            f"{scales}, float u = {{0.0771}}",
        )
    yield Case(
        "ms_qlinear_concat",
        pair,
        "y = com.microsoft.QLinearConcat<axis=1>(t, z, a, t, z, b, t, o)",
        scales,
    )
    yield Case(
        "qlinear_conv",
        f"{pair}, int8[6,2,3,3] w, int32[6] c",
        "y = QLinearConv<group=2, pads=[1,1,1,1]>(a, s, z, w, t, i, big, z, c)",
        scales,
    )
    matrices = "uint8[N,40] a, int8[40,5] w, float[5] ws, float[5] b"
    yield Case(
        "ms_qgemm",
        f"{matrices}, int32[5] c",
        "y = com.microsoft.QGemm(a, s, z, w, t, i, c, big, z)",
        scales,
    )
    yield Case(
        "ms_integer_to_float",
        matrices,
        "y = com.microsoft.MatMulIntegerToFloat(a, w, s, ws, z, , b)",
        scales,
    )
    yield Case(
        "ms_dynamic_matmul",
        matrices.replace("uint8", "float"),
        "y = com.microsoft.DynamicQuantizeMatMul(a, w, ws, , b)",
    )
    yield Case(
        "ms_quantized_attention",
        "uint8[N,S,6] x, int8[6,24] w, float[24] b",
        "y = com.microsoft.QAttention<num_heads=2>(x, w, b, u, u, , z, i)",
        f"{scales}, float u = {{0.01}}",
    )
    for bits, offset in product((4, 8), (False, True)):
        name = f"{bits}_bits{'_offset' * offset}"
        weights = f"float[5,3] s{f', uint8[5,{math.ceil(3 * bits / 8)}] z' * offset}"
        options = f"bits={bits}, block_size=16"
        yield Case(
            f"ms_matmul_{name}",
            f"float[N,S,40] a, uint8[5,3,{2 * bits}] w, {weights}",
            f"y = com.microsoft.MatMulNBits<K=40, N=5, {options}>(a, w, s{', z' * offset})",
        )
        yield Case(
            f"ms_gather_{name}",
            f"int64[N,S] i, uint8[5,{6 * bits}] w, {weights}",
            f"y = com.microsoft.GatherBlockQuantized<{options}>(w, i, s{', z' * offset})",
            values={"i": between(0, 5)},
        )
    yield Case(
        "ms_quantized_lstm",
        "float[S,N,3] x, int8[2,3,16] w, int8[2,4,16] r, float[2,32] b, float[2,16] s",
        'y = com.microsoft.DynamicQuantizeLSTM<hidden_size=4, direction="bidirectional">'
        "(x, w, r, b, , , , , s, z, s, z)",
        f"int8[2,16] z = {{{', '.join('0' * 32)}}}",
        values={"s": between(0.005, 0.01)},
    )


def exported():
    """Roundabout spellings that exporters and optimisers write."""
    yield Case(
        "range_as_nonzero",
        "float[N,S] x",
        "shape = Shape(x) length = Gather(shape, one) "
        "ones = ConstantOfShape<value = int64[1] {1}>(length) places = NonZero(ones) "
        "ramp = Cast<to=1>(places) y = Add(x, ramp)",
        ints(one=[1]),
        opset=10,
        claims=INDEPENDENT,
    )
    yield Case(
        "part_of_a_shape_as_data",
        X,
        "shape = Shape(x) sides = Slice(shape, one, three) real = Cast<to=1>(sides) "
        "first = Slice(x, one, three, two) y = Div(first, real)",
        ints(one=[1], two=[2], three=[3]),
        claims=INDEPENDENT,
    )
    yield Case(
        "token_at_argmax",
        "float[N,S,3] x",
        "shape = Shape(x) rows = Gather(shape, zero) length = Gather(shape, one) "
        "row = Range(zero, rows, one) starts = Mul(row, length) "
        "scores = Gather<axis=2>(x, one) best = ArgMax<axis=1, keepdims=0>(scores) "
        "at = Add(best, starts) flat = Flatten<axis=2>(x) y = Gather(flat, at)",
        "int64 zero = {0}, int64 one = {1}",
        claims=INDEPENDENT,
    )
    yield Case(
        "assignment_to_rows",
        "float[N,S] x",
        "shape = Shape(x) rows = Gather(shape, zero) row = Range(zero, rows, one) "
        "at = Unsqueeze(row, last) update = Sin(x) y = ScatterND(x, at, update)",
        f"int64 zero = {{0}}, int64 one = {{1}}, {ints(last=[1])}",
        claims=INDEPENDENT,
    )
    yield Case(
        "batch_norm_with_training_outputs",
        "float[N,3,W] x, float[3] g, float[3] b",
        "y, y_mean, y_variance, y_saved, y_inverse = BatchNormalization(x, g, b, b, g)",
        opset=11,
    )
    for flip_a, flip_b in product((0, 1), repeat=2):
        yield Case(
            f"ms_matmul_rows_first_{flip_a}{flip_b}",
            f"float[{'4,N,2,S' if flip_a else 'S,N,2,4'}] a, "
            f"float[{'T,N,2,4' if flip_b else '4,N,2,T'}] b",
            "y = com.microsoft.FusedMatMul"
            f"<transBatchA=1, transBatchB=1, transA={flip_a}, transB={flip_b}>(a, b)",
        )


CASES = [*slices(), *selections(), *norms(), *products(), *quantized(), *exported()]
