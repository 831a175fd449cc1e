"""Convolution, pooling, resizing and sampling, on images whose sizes vary."""

from itertools import product

from tests.conformance.generated_case import Case, between

IMAGE = "float[N,4,H,W] x"
INDEPENDENT = {"batch": "independent"}
PADDINGS = {
    "unpadded": "pads=[0,0,0,0]",
    "uneven": "pads=[1,0,2,1]",
    "upper": 'auto_pad="SAME_UPPER"',
    "lower": 'auto_pad="SAME_LOWER"',
}


def convolutions():
    for (name, pads), stride, dilation, group in product(
        PADDINGS.items(), (1, 2), (1, 2), (1, 2, 4)
    ):
        if dilation > 1 and "SAME" in pads:  # onnxruntime refuses these.
            continue
        suffix = f"{name}_s{stride}_d{dilation}_g{group}"
        window = (
            f"{pads}, strides=[{stride},{2 * stride - 1}], dilations=[{dilation},1], group={group}"
        )
        yield Case(
            f"conv_{suffix}",
            f"{IMAGE}, float[8,{4 // group},3,3] w, float[8] b",
            f"y = Conv<{window}>(x, w, b)",
        )
        yield Case(
            f"conv_transpose_{suffix}",
            f"{IMAGE}, float[4,2,3,4] w, float[{2 * group}] b",
            f"y = ConvTranspose<{window}, output_padding=[{stride - 1},0]>(x, w, b)",
        )
    yield Case(
        "conv_1d", "float[N,3,W] x, float[5,3,4] w", "y = Conv<strides=[3], pads=[2,1]>(x, w)"
    )
    yield Case(
        "conv_3d", "float[N,2,T,H,W] x, float[3,2,2,3,1] w", "y = Conv<pads=[1,1,0,0,1,0]>(x, w)"
    )
    yield Case(
        "conv_transpose_shuffle",
        f"{IMAGE}, float[4,3,2,2] w",
        "y = ConvTranspose<strides=[2,2]>(x, w)",
    )
    yield Case(
        "conv_transpose_gaps",
        "float[N,2,W] x, float[2,3,2] w, float[3] b",
        "y = ConvTranspose<strides=[4]>(x, w, b)",
    )
    yield Case(
        "conv_deformable",
        f"{IMAGE}, float[6,2,3,3] w, float[N,36,H,W] offset, float[6] b, float[N,18,H,W] mask",
        "y = DeformConv<pads=[1,1,1,1], group=2, offset_group=2>(x, w, offset, b, mask)",
    )


def poolings():
    operators = {
        "max": "y, y_indices = MaxPool<",
        "average": "y = AveragePool<",
        "average_with_pads": "y = AveragePool<count_include_pad=1, ",
        "lp": "y = LpPool<p=3, ",
    }
    for (op, start), (name, pads), ceil in product(operators.items(), PADDINGS.items(), (0, 1)):
        if not (ceil and "SAME" in pads):
            body = f"{start}kernel_shape=[3,2], strides=[3,2], ceil_mode={ceil}, {pads}>(x)"
            yield Case(f"pool_{op}_{name}_ceil{ceil}", IMAGE, body)
    yield Case(
        "pool_bytes",
        "uint8[N,2,H,W] x",
        "y = MaxPool<kernel_shape=[2,2], pads=[1,1,1,1], dilations=[2,1]>(x)",
        claims=INDEPENDENT,
    )
    yield Case(
        "pool_global",
        IMAGE,
        "y1 = GlobalAveragePool(x) y2 = GlobalMaxPool(x) y3 = GlobalLpPool<p=3>(x)",
        claims=INDEPENDENT,
    )
    yield Case(
        "lrn",
        "float[N,7,H,W] x",
        "y = LRN<size=5, alpha=0.7, beta=0.6, bias=2.0>(x)",
        claims=INDEPENDENT,
    )


def resizes():
    modes = {
        **{
            f"nearest_{rounding}": f'mode="nearest", nearest_mode="{rounding}"'
            for rounding in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
        },
        "linear": 'mode="linear"',
        "cubic": 'mode="cubic", cubic_coeff_a=-0.5',
        "cubic_inside": 'mode="cubic", exclude_outside=1',
    }
    transforms = "half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"
    targets = {
        "doubled": ("(x, , scales)", "float[4] scales = {1, 1, 2, 3}"),
        "scaled": ("(x, , scales)", "float[4] scales = {1, 1, 0.6, 1.7}"),
        "sized": ("(x, , , sizes)", "int64[2] plane = {5, 17}"),
    }
    sizes = "outer = Shape<end=2>(x) sizes = Concat<axis=0>(outer, plane)"
    for (name, mode), transform, (target, (inputs, constants)) in product(
        modes.items(), transforms, targets.items()
    ):
        body = f'y = Resize<{mode}, coordinate_transformation_mode="{transform}">{inputs}'
        body = f"{sizes} {body}" if target == "sized" else body
        yield Case(
            f"resize_{name}_{transform}_{target}", IMAGE, body, constants, 18, claims=INDEPENDENT
        )
    for mode, (target, (inputs, constants)) in product(("linear", "cubic"), targets.items()):
        body = f'y = Resize<mode="{mode}", antialias=1>{inputs}'
        yield Case(
            f"resize_antialias_{mode}_{target}",
            IMAGE,
            f"{sizes} {body}" if target == "sized" else body,
            constants,
        )
    for mode, (op, opset, height) in product(
        ("nearest", "linear"), (("Upsample", 9, 1.5), ("Resize", 10, 0.6))
    ):
        yield Case(
            f"{op}_{opset}_{mode}".lower(),
            IMAGE,
            f'y = {op}<mode="{mode}">(x, scales)',
            f"float[4] scales = {{1, 1, {height}, 2}}",
            opset,
        )


def samplings():
    for mode, padding, corners in product(
        ("linear", "nearest", "cubic"), ("zeros", "border", "reflection"), (0, 1)
    ):
        yield Case(
            f"grid_sample_{mode}_{padding}_{corners}",
            f"{IMAGE}, float[N,S,T,2] grid",
            f'y = GridSample<mode="{mode}", padding_mode="{padding}", '
            f"align_corners={corners}>(x, grid)",
            claims=INDEPENDENT,
        )
    boxes = "far = Add(near, extent) rois = Concat<axis=1>(near, far)"
    for mode, ratio, transform in product(
        ("avg", "max"), (0, 2), ("half_pixel", "output_half_pixel")
    ):
        yield Case(
            f"roi_align_{mode}_{ratio}_{transform}",
            f"{IMAGE}, float[T,2] near, float[T,2] extent, int64[T] images",
            f'{boxes} y = RoiAlign<mode="{mode}", sampling_ratio={ratio}, '
            "output_height=2, output_width=3,"
            f'spatial_scale=0.5, coordinate_transformation_mode="{transform}">(x, rois, images)',
            values={"near": between(-4, 14), "extent": between(0.1, 16), "images": between(0, "N")},
        )
    yield Case(
        "max_roi_pool",
        f"{IMAGE}, float[T,2] near, float[T,2] extent, float[T,1] images",
        f"{boxes} all = Concat<axis=1>(images, rois) y = MaxRoiPool<pooled_shape=[2,3]>(x, all)",
        values={"near": between(-2, 7), "extent": between(0, 8), "images": between(0, "N")},
    )


def retired():
    yield Case(
        "retired_operators",
        IMAGE,
        "y1 = ImageScaler<scale=0.5, bias=[1.0, 2.0, 3.0, 4.0]>(x) y2 = Scale<scale=3.0>(x)"
        "y3 = Crop<border=[1,2,3,0]>(x) y4 = Crop<border=[1,2,0,0], scale=[4,5]>(x)"
        "y5 = Affine<alpha=2.0, beta=0.5>(x) y6 = ScaledTanh<alpha=2.0, beta=0.5>(x)"
        "y7 = ParametricSoftplus<alpha=2.0, beta=0.5>(x) y8 = DynamicSlice(x, one, three, three)",
        "int64[1] one = {1}, int64[1] three = {3}",
        opset=9,
        claims=INDEPENDENT,
    )


def diffusion():
    """What onnxruntime's optimiser writes for the U-Nets of diffusion models."""
    to_planes, to_pixels = "Transpose<perm=[0,3,1,2]>", "Transpose<perm=[0,2,3,1]>"
    yield Case(
        "ms_nhwc_conv",
        "float[N,H,W,4] x, float[6,3,2,2] w, float[6] b",
        "y = com.microsoft.NhwcConv<group=2, pads=[1,0,1,1], strides=[2,1]>(x, w, b)",
        equivalent=f"p = {to_planes}(x) k = {to_planes}(w) "
        f"c = Conv<group=2, pads=[1,0,1,1], strides=[2,1]>(p, k, b) y = {to_pixels}(c)",
    )
    norm = "GroupNormalization<num_groups=2, epsilon=0.01>"
    yield Case(
        "ms_group_norm",
        f"{IMAGE}, float[4] g, float[4] b",
        "y = com.microsoft.GroupNorm<groups=2, epsilon=0.01, activation=0, channels_last=0>"
        "(x, g, b)",
        equivalent=f"y = {norm}(x, g, b)",
    )
    for name, skip, spread in (
        ("image", "N,H,W,6", "Identity(s)"),
        ("row", "N,6", "Unsqueeze(s, axes)"),
    ):
        yield Case(
            f"ms_skip_group_norm_{name}",
            f"float[N,H,W,6] x, float[6] g, float[6] b, float[{skip}] s, float[6] c",
            "y, y_sum = com.microsoft.SkipGroupNorm<groups=2, epsilon=0.01, activation=1>"
            "(x, g, b, s, c)",
            "int64[2] axes = {1, 2}",
            equivalent=f"t = {spread} sum = Sum(x, t, c) p = {to_planes}(sum) n = {norm}(p, g, b) "
            f"gate = Sigmoid(n) m = Mul(n, gate) y = {to_pixels}(m) y_sum = Identity(sum)",
        )
    yield Case(
        "ms_biased_feed_forward",
        "float[N,S,6] x, float[6] b, float[6,6] w",
        "y1 = com.microsoft.BiasSplitGelu(x, b) y2 = com.microsoft.BiasAdd(x, b, x) "
        "y3 = com.microsoft.GemmFastGelu(x, w, b)",
        equivalent="t = Add(x, b) u, v = Split<axis=2, num_outputs=2>(t) gate = Gelu(v) "
        "y1 = Mul(u, gate) y2 = Add(t, x) p = MatMul(x, w) q = Add(p, b) "
        'y3 = Gelu<approximate="tanh">(q)',
    )


CASES = [*convolutions(), *poolings(), *resizes(), *samplings(), *retired(), *diffusion()]
