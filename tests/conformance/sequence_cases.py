"""Recurrences, control flow, attention and signals, on sequences whose lengths vary."""

from itertools import product

import numpy as np

from tests.conformance.generated_case import Case, between

INDEPENDENT = {"batch": "independent"}
SMALL = between(-0.4, 0.4)


def lengths(rng, shape, sizes):
    return rng.integers(sizes["S"], size=shape) + 1


def recurrences():
    options = {
        "RNN": (
            1,
            'activations=["LeakyRelu", "ScaledTanh"], '
            "activation_alpha=[0.2, 0.9], activation_beta=[0.7]",
        ),
        "GRU": (3, "linear_before_reset=1, clip=0.8"),
        "LSTM": (4, "input_forget=1, clip=0.8"),
    }
    for (op, (gates, unusual)), direction in product(
        options.items(), ("forward", "reverse", "bidirectional")
    ):
        d = 2 if direction == "bidirectional" else 1
        inputs = f"float[S,N,3] x, float[{d},{5 * gates},3] w, float[{d},{5 * gates},5] r"
        start = f'y, y_h{", y_c" * (op == "LSTM")} = {op}<hidden_size=5, direction="{direction}"'
        yield Case(f"{op}_{direction}".lower(), inputs, f"{start}>(x, w, r)", values={"r": SMALL})
        more = f", float[{d},N,5] c, float[{d},15] p" * (op == "LSTM")
        yield Case(
            f"{op}_{direction}_everything".lower(),
            f"{inputs}, float[{d},{10 * gates}] b, int32[N] lengths, float[{d},N,5] h{more}",
            f"{start}{f', {unusual}' * (d == 2)}>"
            f"(x, w, r, b, lengths, h{', c, p' * (op == 'LSTM')})",
            values={"r": SMALL, "lengths": lengths},
        )


def loop(name, arguments, body, carried="float[N,?] a", stacked=""):
    """A loop over `x`, whose body computes `go`, `b` and perhaps `s` from `i`, `on` and `a`."""
    outputs = f"bool go, {carried.replace(' a', ' b')}{f', {stacked} s' if stacked else ''}"
    return Case(
        f"loop_{name}",
        "float[N,S] x, int64 n",
        "width = Shape<start=1>(x) length = Squeeze(width)"
        f"y{', y_stacked' * bool(stacked)} = Loop({arguments})"
        f"<body = step(int64 i, bool on, {carried}) => ({outputs}) {{ {body} }}>",
        "bool yes = {1}, float two = {2}, float limit = {100}, "
        "int64[1] axis = {1}, int64[1] zero = {0}",
        values={"n": between(1, 9), "x": between(0.5, 1)},
    )


def control_flow():
    doubles = "b = Mul(a, two) top = ReduceMax<keepdims=0>(b) go = Less(top, limit)"
    yield loop(
        "over_columns",
        "length, yes, x",
        "go = Identity(on) s = Gather<axis=1>(x, i) b = Sin(a)",
        stacked="float[N]",
    )
    yield loop(
        "count_from_data",
        "n, yes, x",
        "go = Identity(on) b = Add(a, x) s = Neg(a)",
        stacked="float[N,S]",
    )
    yield loop("while", '"", yes, x', doubles)
    yield loop("while_stacking", '"", yes, x', f"{doubles} s = Neg(b)", stacked="float[N,S]")
    yield loop("stops_early", "n, yes, x", f"{doubles} s = Neg(b)", stacked="float[N,S]")
    yield loop("growing", "n, yes, x", "go = Identity(on) b = Concat<axis=1>(a, x)")
    yield loop(
        "slice_by_counter",
        "length, yes, x",
        "go = Identity(on) end = Unsqueeze(i, zero) part = Slice(x, zero, end, axis)"
        "sum = ReduceSum(part, axis) b = Add(a, sum)",
    )
    yield loop(
        "slice_by_data",
        "n, yes, x",
        "top = ReduceMax(a) whole = Cast<to=7>(top) end = Reshape(whole, axis) "
        "stop = Add(end, axis) part = Slice(x, zero, stop, axis) sum = ReduceSum(part, axis) "
        "b = Add(a, sum) go = Identity(on)",
    )
    yield Case(
        "scan_reversed",
        "float[N,3] start, float[N,S,3] x",
        "y, y_all = Scan(start, x)<num_scan_inputs=1, "
        "scan_input_axes=[1], scan_input_directions=[1],"
        "scan_output_axes=[1], body = step(float[N,3] a, "
        "float[N,3] e) => (float[N,3] b, float[N,3] s)"
        "{ sum = Add(a, e) b = Tanh(sum) s = Mul(b, start) }>",
        claims=INDEPENDENT,
    )
    yield Case(
        "if_on_data",
        "float[N,S] x",
        "sum = ReduceSum<keepdims=0>(x) c = Less(sum, zero) y = If(c)<"
        "then_branch = a() => (float[?,?] t) { t = Transpose(x) },"
        "else_branch = b() => (float[?,?] e) { e = Concat<axis=0>(x, x) }>",
        "float zero = {0}",
        values={"x": lambda rng, shape, sizes: rng.uniform(0, 1, shape) * (-1) ** sizes["N"]},
    )
    yield Case(
        "local_functions",
        "float[N,S] x",
        "y1 = local.Twice<slope=0.5>(x) y2 = local.Leak(x)",
        functions='<domain: "local", opset_import: ["": 21]> Leak<a: float = 0.25>(p) => (q)'
        "{ q = LeakyRelu<alpha: float = @a>(p) }"
        '<domain: "local", opset_import: ["": 21, "local": 1]> Twice<slope>(p) => (q)'
        "{ once = local.Leak<a: float = @slope>(p) q = local.Leak<a: float = @slope>(once) }",
        claims=INDEPENDENT,
    )
    yield Case(
        "unbind_and_split",
        "float[N,3,T] x",
        "rows = SplitToSequence<axis=1, keepdims=0>(x) y1 = SequenceAt(rows, last)"
        "rest = SequenceErase(rows) more = SequenceInsert(rest, y1, last)"
        "y2 = ConcatFromSequence<axis=-1, new_axis=1>(more)"
        "chunks = SplitToSequence<axis=2>(x, three) "
        "y3 = SequenceAt(chunks, last) y4 = SequenceLength(chunks)",
        "int64 last = {-1}, int64 three = {3}",
    )


def mask_with_first_key(rng, shape, sizes):
    return (rng.random(shape) < 0.7) | (np.arange(shape[-1]) == 0)


def attention():
    projected = "float[N,S,6] x, float[6,24] w, float[24] b"
    masks = {
        "lengths": ("int32[N] m", lengths),
        "keys": ("int32[N,S] m", mask_with_first_key),
        "pairs": ("int32[N,S,S] m", mask_with_first_key),
    }
    for (name, (mask, values)), causal in product(masks.items(), (0, 1)):
        options = f"<num_heads=2, unidirectional={causal}>"
        yield Case(
            f"ms_attention_{name}_{causal}",
            f"{projected}, {mask}",
            f"y = com.microsoft.Attention{options}(x, w, b, m)",
            values={"m": values},
        )
        yield Case(
            f"ms_multi_head_{name}_{causal}",
            "float[N,S,8] q, float[N,S,8] k, float[N,S,4] v, "
            f"float[20] b, {mask}, float[1,2,S,S] bias",
            f"y = com.microsoft.MultiHeadAttention{options}(q, k, v, b, m, bias)",
            values={"m": values},
        )
    yield Case(
        "ms_attention_past",
        f"{projected}, float[2,N,2,P,4] past",
        "y, y_present = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, , past)",
    )
    yield Case(
        "ms_attention_widths",
        f"{projected}, float[N,2,S,S] bias",
        "y = com.microsoft.Attention<num_heads=2, qkv_hidden_sizes=[6,6,12], scale=0.3>"
        "(x, w, b, , , bias)",
    )
    yield Case(
        "ms_multi_head_past",
        "float[N,S,8] q, float[N,S,8] k, float[N,S,8] v, float[N,2,P,4] pk, float[N,2,P,4] pv",
        "y, y_k, y_v = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>"
        "(q, k, v, , , , pk, pv)",
        claims=INDEPENDENT,
    )
    yield Case(
        "ms_multi_head_cross",
        "float[N,S,8] q, float[N,2,T,4] k, float[N,2,T,4] v, float[24] b",
        "y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, v, b)",
        values={"b": lambda rng, shape, sizes: rng.standard_normal(shape) * (np.arange(24) < 8)},
    )
    for name, options in {
        "plain": "",
        "rotary": ", do_rotary=1, softcap=3.0",
        "window": ", local_window_size=3",
    }.items():
        yield Case(
            f"ms_group_query_{name}",
            "float[1,S,64] q, float[1,S,32] k, float[1,S,32] v, "
            "float[1,2,P,16] pk, float[1,2,P,16] pv,"
            "int32[1] last, int32 total, float[16,8] cos, float[16,8] sin",
            f"y, y_k, y_v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2{options}>"
            "(q, k, v, pk, pv, last, total, cos, sin)",
            values={
                "last": lambda rng, shape, s: [s["S"] + s["P"] - 1],
                "total": lambda rng, shape, s: s["S"] + s["P"],
            },
        )
    for interleaved in 0, 1:
        yield Case(
            f"ms_rotary_{interleaved}",
            "float[N,S,16] x, int64[N,S] at, float[16,2] cos, float[16,2] sin",
            f"y = com.microsoft.RotaryEmbedding<interleaved={interleaved}, "
            "num_heads=2, rotary_embedding_dim=4>(x, at, cos, sin)",
            values={"at": between(0, 16)},
        )
    yield Case(
        "attention_rows_masked_wholly",
        "float[N,4,S,6] q, float[N,2,T,6] k, bool[N,1,S,T] m",
        "y = Attention(q, k, k, m)",
        opset=23,
        values={
            "m": lambda rng, shape, sizes: (
                rng.random(shape) < (np.arange(shape[2]) % 3 != 1)[:, None] * 0.8
            )
        },
        claims=INDEPENDENT,
    )


def signals():
    yield Case(
        "dft_real",
        "float[N,W,1] x",
        "y1 = DFT<onesided=1>(x) y2 = DFT(x, n)",
        "int64 n = {10}",
        claims=INDEPENDENT,
    )
    yield Case("dft_inverse", "float[N,H,W,2] x", "y = DFT<axis=1, inverse=1>(x)", opset=17)
    yield Case("dft_long", "float[1,4096,1] x", "y = DFT<onesided=1>(x)")
    yield Case(
        "stft", "float[N,W,1] x, float[4] window", "y = STFT(x, step, window)", "int64 step = {3}"
    )


CASES = [*recurrences(), *control_flow(), *attention(), *signals()]
