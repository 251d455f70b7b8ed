"""Products, convolutions, pools, norms, resampling, signals and quantization."""

from typing import Any

import numpy as np

from draws import Draw, Drawn, known, recipe


@recipe("MatMul")
def product(d: Draw) -> Drawn:
    batch, (rows, inner, columns), dtype = d.shape(0, 2), d.shape(3, 3), d.dtype()
    left = [inner] if d.chance(0.2) else [*d.broadcasting_to(batch), rows, inner]
    right = [inner] if d.chance(0.2) else [*d.broadcasting_to(batch), inner, columns]
    return d.node(d.tensor(left, dtype), d.tensor(right, dtype))


@recipe("Gemm")
def gemm(d: Draw) -> Drawn:
    (rows, inner, columns), dtype, flip_a, flip_b = d.shape(3, 3), d.dtype(), d.flag(), d.flag()
    a = d.tensor([inner, rows] if flip_a else [rows, inner], dtype)
    b = d.tensor([columns, inner] if flip_b else [inner, columns], dtype)
    c = d.tensor(d.broadcasting_to([rows, columns]), dtype) if d.opset < 11 or d.chance() else None
    return d.node(a, b, c, transA=flip_a, transB=flip_b, alpha=d.maybe(2.0), beta=d.pick(None, 0.0, -3.0))


@recipe("Einsum")
def einsum(d: Draw) -> Drawn:
    extents, dots, dtype = dict(zip("aBcd", d.shape(4, 4), strict=True)), d.pick("", "..."), d.dtype()
    terms = ["".join(d.pick(*extents) for _ in range(d.integer(1, 3))) for _ in range(d.integer(1, 3))]
    if any(len(set(term)) < len(term) for term in terms):  # onnxruntime crashes on an empty diagonal
        extents = {label: max(extent, 1) for label, extent in extents.items()}
    kept = "".join(d.rng.permutation(sorted(set("".join(terms))))[: d.integer(0, 3)])
    equation = ",".join(dots + term for term in terms) + d.pick("", f"->{dots}{kept}")
    shapes = [[d.pick(1, 3)] * bool(dots) + [extents[label] for label in term] for term in terms]
    return d.node(*(d.tensor(shape, dtype) for shape in shapes), equation=equation)


@recipe("Det")
def determinant(d: Draw) -> Drawn:
    return d.node(d.tensor([*d.shape(0, 2, empty=False), *[d.integer(1, 9)] * 2]))


def image(d: Draw, channels: int, rank: int, dtype: Any = "f4") -> Any:
    return d.tensor([0 if d.chance(0.03) else d.integer(1, 2), channels, *d.integers(5, 9, rank)], dtype)


def sliding(d: Draw, taps: list[int]) -> dict[str, Any]:
    auto_pad = d.pick(None, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")
    return {
        "auto_pad": auto_pad,
        "pads": None if auto_pad else d.maybe([d.integer(0, tap - 1) for tap in 2 * taps]),
        "strides": d.maybe(d.integers(1, 3, len(taps))),
        # onnxruntime leaves dilations out of the padding that SAME implies.
        "dilations": None if auto_pad and auto_pad != "VALID" else d.maybe(d.integers(1, 2, len(taps))),
    }


@recipe("Conv ConvTranspose")
def convolution(d: Draw) -> Drawn:
    taps, (groups, channels, filters) = d.integers(1, 3, d.integer(1, 3)), d.integers(1, 3, 3)
    attributes, x = sliding(d, taps), image(d, groups * channels, len(taps))
    shape = [groups * filters, channels] if d.op_type == "Conv" else [groups * channels, filters]
    extra = [d.integer(0, stride - 1) for stride in attributes["strides"] or [1] * len(taps)]
    weights, bias = d.tensor(shape + taps), d.maybe(d.tensor([groups * filters]))
    return d.node(x, weights, bias, group=groups, output_padding=d.maybe(extra), **attributes)


@recipe("DeformConv")
def deformable_convolution(d: Draw) -> Drawn:
    x, taps, sets = d.tensor([2, 4, 5, 6]), d.integers(1, 3, 2), d.integer(1, 2)
    groups, places = d.integer(1, 2), [5 - taps[0] + 2, 6 - taps[1] + 2]
    count = sets * taps[0] * taps[1]
    inputs = [x, d.tensor([6, 4 // groups, *taps]), d.tensor([2, 2 * count, *places]), d.maybe(d.tensor([6]))]
    mask = d.maybe(d.tensor([2, count, *places]))
    return d.node(*inputs, mask, group=groups, offset_group=sets, pads=[1, 0, 0, 1])


@recipe("AveragePool LpPool MaxPool")
def pool(d: Draw) -> Drawn:
    taps = d.integers(1, 3, d.integer(1, 3))
    attributes = sliding(d, taps)
    if attributes["auto_pad"] and attributes["strides"]:  # or onnxruntime's SAME pads by a negative amount
        attributes["strides"] = np.minimum(attributes["strides"], taps).tolist()
    return d.node(
        image(d, d.integer(1, 3), len(taps), d.dtype()),
        outputs=d.integer(1, d.schema.max_output),
        kernel_shape=taps,
        ceil_mode=None if attributes["auto_pad"] else d.flag(),
        count_include_pad=d.flag(),
        storage_order=d.flag(),
        p=d.pick(None, 1, 3),
        **attributes,
    )


@recipe("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(d: Draw) -> Drawn:
    return d.node(image(d, d.integer(1, 3), d.integer(1, 3), d.dtype()), p=d.pick(None, 1, 3))


@recipe("MaxUnpool")
def unpool(d: Draw) -> Drawn:
    x, shape = d.tensor([1, 2, 3, 3]), d.maybe([1, 2, *d.integers(6, 7, 2)])
    indices = d.rng.permutation(np.prod(shape or [72]))[: x.size].reshape(x.shape)
    return d.node(x, indices, shape and known(shape), kernel_shape=[2, 2], strides=[2, 2])


@recipe("Affine Crop DynamicSlice ImageScaler ParametricSoftplus Scale ScaledTanh")
def experimental(d: Draw) -> Drawn:
    d.opset, x = d.integer(7, 9), image(d, 3, 2)
    if d.op_type == "DynamicSlice":
        return d.node(x, known(d.integers(-3, 2, 2)), known(d.integers(1, 9, 2)), d.maybe(known([3, 1])))
    attributes = {
        "Crop": {"border": d.integers(0, 2, 4), "scale": d.maybe(d.integers(1, 3, 2))},
        "ImageScaler": {"scale": d.real(0, 2), "bias": d.tensor([3]).tolist()},
        "Scale": {"scale": d.real(0, 2)},
    }
    return d.node(x, **attributes.get(d.op_type, {"alpha": d.real(-2, 2), "beta": d.real(-2, 2)}))


@recipe("Col2Im")
def columns_to_image(d: Draw) -> Drawn:
    size, taps, pads = d.integers(5, 9, 2), d.integers(1, 3, 2), d.integers(0, 2, 4)
    strides, dilations = d.integers(1, 3, 2), d.integers(1, 2, 2)
    blocks = (np.add(size, pads[:2]) + pads[2:] - np.subtract(taps, 1) * dilations - 1) // strides + 1
    x = d.tensor([2, 2 * np.prod(taps), blocks.prod()])
    return d.node(x, known(size), known(taps), pads=pads, strides=strides, dilations=dilations)


@recipe("DepthToSpace SpaceToDepth")
def blocks(d: Draw) -> Drawn:
    size = d.integer(1, 3)
    return d.node(d.tensor([2, 2 * size * size, 2 * size, size]), blocksize=size, mode=d.maybe("CRD"))


@recipe("BatchNormalization")
def batch_normalization(d: Draw) -> Drawn:
    x, spatial = d.data(2, empty=False), d.flag() if d.opset < 9 else 1
    shape = x.shape[1:] if spatial == 0 else x.shape[1:2]
    parameters = [*(d.tensor(shape, x.dtype) for _ in range(3)), d.between(0.1, 2, shape, x.dtype)]
    training = spatial != 0 and d.opset >= 14 and d.chance(0.3)
    attributes = {"epsilon": d.maybe(0.1), "momentum": d.maybe(0.7), "training_mode": int(training)}
    return d.node(x, *parameters, outputs=3 if training else 1, spatial=spatial, **attributes)


@recipe("InstanceNormalization GroupNormalization")
def channel_normalization(d: Draw) -> Drawn:
    x = image(d, 6, d.integer(1, 3))
    return d.node(x, d.tensor([6]), d.tensor([6]), epsilon=d.maybe(0.1), num_groups=d.pick(1, 2, 3, 6))


@recipe("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_normalization(d: Draw) -> Drawn:
    x = d.tensor([*d.shape(0, 3), d.integer(3, 9)])
    axis, centered = d.axis(x.ndim), d.op_type == "LayerNormalization"
    gain, bias = d.tensor(x.shape[axis:]), d.maybe(d.tensor(x.shape[axis:])) if centered else None
    return d.node(
        x,
        gain,
        bias,
        outputs=d.integer(1, d.schema.max_output if d.schema else 2),
        axis=axis,
        epsilon=d.maybe(0.1),
    )


@recipe("LRN MeanVarianceNormalization")
def other_normalization(d: Draw) -> Drawn:
    reals = {name: d.maybe(d.real(0.5, 2)) for name in ("alpha", "beta", "bias")}
    if d.op_type != "LRN" and d.chance(0.3):  # before ONNX had it
        d.opset, d.schema = 8, None
        return d.node(image(d, 6, 2), across_channels=d.integer(0, 1), normalize_variance=d.integer(0, 1))
    return d.node(image(d, 6, 2), size=d.pick(1, 3, 5), axes=d.maybe([1, 2, 3]), **reals)


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d: Draw) -> Drawn:
    x = d.tensor([3, 4, *d.shape(0, 2, empty=False)])
    labels, weights = d.between(0, 3, [3, *x.shape[2:]]), d.maybe(d.between(0.5, 2, [4], "f4"))
    return d.node(x, labels, weights, reduction=d.pick(None, "sum", "none"), ignore_index=d.maybe(1))


@recipe("Resize Upsample")
def resize(d: Draw) -> Drawn:
    x = d.tensor([1, 2, *d.integers(2, 8, 2)])
    choices = (1, 1.5, 2, 2.25, 3) if d.op_type == "Upsample" else (0.5, 0.75, 1, 1.5, 2, 2.25)
    scales = [1.0, 1.0, *(float(d.pick(*choices)) for _ in range(2))]
    if d.opset < 11:
        return d.node(x, known(scales, "f4"), scales=scales, mode=d.maybe("linear"))
    mode = d.pick("nearest", "linear", "cubic")
    coordinates = d.pick(
        "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"
    )
    if d.opset >= 19 and d.chance(0.2):
        coordinates = "half_pixel_symmetric"
    region = [0, 0, d.real(-0.1, 0.4), d.real(0, 0.4), 1, 1, d.real(0.6, 1), d.real(0.6, 1.1)]
    by_sizes = coordinates == "tf_crop_and_resize" or d.chance()
    return d.node(
        x,
        known(region if coordinates == "tf_crop_and_resize" else [], "f4"),
        (known([], "f4") if d.opset < 13 else None) if by_sizes else known(scales, "f4"),
        known([1, 2, *d.integers(1, 12, 2)]) if by_sizes else None,
        mode=mode,
        coordinate_transformation_mode=coordinates,
        nearest_mode=d.pick(None, "round_prefer_ceil", "floor", "ceil"),
        cubic_coeff_a=d.maybe(-0.5),
        exclude_outside=d.flag() if mode == "cubic" else None,
        antialias=None if mode == "nearest" else d.flag(),
        extrapolation_value=d.maybe(7.0),
    )


@recipe("GridSample")
def grid_sample(d: Draw) -> Drawn:
    rank = d.integer(2, 3) if d.opset >= 20 else 2
    modes = ["nearest", *(("" if d.opset >= 20 else "bi") + name for name in ("linear", "cubic"))]
    return d.node(
        d.tensor([2, 2, *d.integers(1, 6, rank)]),
        d.between(-1.6, 1.6, [2, *d.integers(1, 4, rank), rank], "f4"),
        mode=d.pick(*modes[: 5 - rank]),
        padding_mode=d.pick(None, "border", "reflection"),
        align_corners=d.flag(),
    )


@recipe("AffineGrid")
def affine_grid(d: Draw) -> Drawn:
    rank = d.integer(2, 3)
    return d.node(
        d.tensor([2, rank, rank + 1]), known([2, 1, *d.integers(2, 5, rank)]), align_corners=d.flag()
    )


@recipe("RoiAlign MaxRoiPool")
def regions(d: Draw) -> Drawn:
    x, count, scale = d.tensor([2, 3, 9, 11]), d.integer(1, 5), d.pick(None, 0.5)
    corners = d.between(-2, 10, [count, 2], "f4")
    boxes = np.hstack([corners, corners + d.between(-1, 14, [count, 2], "f4")])
    images, (rows, columns) = d.between(0, 1, [count]), d.integers(1, 4, 2)
    if d.op_type == "MaxRoiPool":
        rois = np.hstack([images[:, None], np.round(2 * boxes) / 2]).astype("f4")
        return d.node(x, rois, pooled_shape=[rows, columns], spatial_scale=scale)
    return d.node(
        x,
        boxes,
        images,
        output_height=rows,
        output_width=columns,
        spatial_scale=scale,
        sampling_ratio=d.pick(None, 0, 1, 2),
        mode=d.maybe("max"),
        coordinate_transformation_mode=d.maybe("output_half_pixel"),
    )


@recipe("DFT")
def fourier_transform(d: Draw) -> Drawn:
    x, axis = d.tensor([2, *d.integers(2, 9, 2), d.integer(1, 2)]), d.integer(1, 2)
    inverse, length = d.flag(), d.maybe(known(d.integer(2, 12)))
    onesided = d.flag() if x.shape[-1] == (2 if inverse else 1) else None
    return d.node(x, length, known(axis), axis=axis, inverse=inverse, onesided=onesided)


@recipe("STFT")
def short_time_transform(d: Draw) -> Drawn:
    length = d.integer(2, 12)
    window = d.maybe(d.tensor([length]))
    return d.node(d.tensor([2, 30, 1]), known(d.integer(1, 7)), window, known(length), onesided=d.flag())


def scales(d: Draw, shape: Any = ()) -> Any:
    return d.between(0.02, 0.3, shape, "f4")


@recipe("QuantizeLinear DequantizeLinear")
def quantization(d: Draw) -> Drawn:
    shape, dtype = d.shape(1), d.pick("i1", "u1", *["i2", "u2"] * (d.opset >= 21))
    axis, block = d.axis(len(shape)), d.maybe(d.integer(2, 3)) if d.opset >= 21 else None
    per_axis = d.opset >= 13 and d.chance()
    scale = scales(d, [shape[axis]] if per_axis else [])
    if block:
        shape[axis] += block
        scale = scales(
            d, [-(-size // block) if at == axis % len(shape) else size for at, size in enumerate(shape)]
        )
    x = d.whole_range(shape, dtype)
    if d.op_type == "QuantizeLinear":  # at or near ties
        x = (d.between(-99, 99, shape) + 0.5).astype("f4") * (scale.flat[0] if scale.size else np.float32(1))
    return d.node(x, scale, d.maybe(d.tensor(scale.shape, dtype)), axis=axis, block_size=block)


@recipe("DynamicQuantizeLinear")
def dynamic_quantization(d: Draw) -> Drawn:
    x = d.tensor([*d.shape(0, 2, empty=False), 7]) + np.float32(d.pick(0, 9, -9))
    return d.node(d.pick(x, x, 0 * x), outputs=3)


@recipe("ConvInteger MatMulInteger QLinearConv QLinearMatMul")
def quantized_product(d: Draw) -> Drawn:
    convolves, taps, dtype = "Conv" in d.op_type, d.integers(1, 3, 2), d.pick("i1", "u1")
    x = d.whole_range([2, 3, 6, 5], "u1")
    weights = d.tensor([4, 3, *taps] if convolves else [5, 4], dtype)
    x_zero, weight_zero = d.whole_range([], "u1"), d.tensor([], dtype)
    attributes = sliding(d, taps)
    if d.op_type.endswith("Integer"):
        return d.node(x, weights, d.maybe(x_zero), d.maybe(weight_zero), **attributes)
    operands = [x, scales(d), x_zero, weights, scales(d, d.pick([], [4])), weight_zero]
    bias = d.maybe(d.between(-999, 999, [4], "i4"))
    return d.node(*operands, 5 * scales(d), d.whole_range([], "u1"), bias, **attributes)


@recipe("Attention")
def attention(d: Draw) -> Drawn:
    (shared, repeats, queries, keys), past = d.integers(1, 3, 4), d.maybe(d.integer(1, 3))
    heads = [shared * repeats, shared, shared]
    parts = [d.tensor([2, count, time, 4]) for count, time in zip(heads, [queries, keys, keys], strict=True)]
    if d.chance():
        parts = [part.reshape(2, part.shape[2], -1) for part in parts]
    mask = d.maybe(
        d.tensor([*d.broadcasting_to([2, heads[0]]), queries, keys + (past or 0)], d.pick("f4", "?"))
    )
    return d.node(
        *parts,
        mask,
        *(past and d.tensor([2, shared, past, 4]) for _ in range(2)),
        None if past else d.maybe(d.between(1, keys, [2])),
        outputs=3 if past else 1,
        q_num_heads=heads[0] if parts[0].ndim == 3 else None,
        kv_num_heads=shared if parts[0].ndim == 3 else None,
        is_causal=d.flag(),
        scale=d.maybe(0.3),
        softcap=d.maybe(1.5),
    )


@recipe("RNN GRU LSTM")
def recurrence(d: Draw) -> Drawn:
    direction, (time, batch, width, size) = d.pick(None, "reverse", "bidirectional"), d.integers(1, 4, 4)
    ways, rows = 2 if direction == "bidirectional" else 1, size * {"RNN": 1, "GRU": 3, "LSTM": 4}[d.op_type]
    optional = [[ways, 2 * rows], None, [ways, batch, size], [ways, batch, size], [ways, 3 * size]]
    return d.node(
        *(d.tensor(shape) / 2 for shape in ([time, batch, width], [ways, rows, width], [ways, rows, size])),
        *(d.maybe(d.tensor(shape) if shape else d.between(0, time, [batch], "i4")) for shape in optional),
        outputs=d.schema.max_output,
        hidden_size=size,
        direction=direction,
        linear_before_reset=d.flag(),
    )
