"""The operators of onnxruntime's own domain."""

from typing import Any

import numpy as np

from draws import MICROSOFT, Draw, Drawn, Known, known, recipe
from recipes_of_layers import scales, sliding


@recipe("BiasGelu FastGelu Gelu QuickGelu", MICROSOFT)
def gelu(d: Draw) -> Drawn:
    bias = {"BiasGelu": d.tensor([5]), "FastGelu": d.maybe(d.tensor([5]))}.get(d.op_type)
    return d.node(d.tensor([2, 3, 5]), bias, alpha=d.maybe(1.3) if d.op_type == "QuickGelu" else None)


@recipe("FusedMatMul TransposeMatMul", MICROSOFT)
def fused_product(d: Draw) -> Drawn:
    names = ("transA", "transB", "transBatchA", "transBatchB")
    flags = {name: d.flag() for name in names[: 4 if d.op_type == "FusedMatMul" else 2]}
    return d.node(d.tensor([3] * 4), d.tensor([3] * 4), alpha=d.maybe(0.5), **flags)


@recipe("FusedConv FusedGemm", MICROSOFT)
def fused_activation(d: Draw) -> Drawn:
    shared = {"Relu": [], "Tanh": [], "Sigmoid": [], "LeakyRelu": [0.2], "HardSigmoid": [0.3, 0.4]}
    of_gemm = {
        "Softplus": [],
        "Softsign": [],
        "Elu": [0.7],
        "ThresholdedRelu": [0.6],
        "Selu": [1.5, None, 1.1],
    }
    of_gemm |= {"ScaledTanh": [0.3, 0.4], "ParametricSoftplus": [0.3, 0.4]}
    own = of_gemm if d.op_type == "FusedGemm" else {"Clip": [-1.0, 2.0]}
    name, values = d.pick(*(shared | own).items())
    if d.op_type == "FusedGemm":
        parameters = dict(
            zip(("activation_alpha", "activation_beta", "activation_gamma"), values, strict=False)
        )
        return d.node(
            d.tensor([3, 4]), d.tensor([5, 4]), d.tensor([5]), transB=1, activation=name, **parameters
        )
    inputs = [d.tensor([1, 2, 5, 5]), d.tensor([3, 2, 3, 3]), d.tensor([3]), d.maybe(d.tensor([1, 3, 3, 3]))]
    return d.node(*inputs, activation=name, activation_params=values or None)


@recipe("SkipLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT)
def skip_normalization(d: Draw) -> Drawn:
    shifts = [d.maybe(d.tensor([8])) for _ in range(1 if "Simplified" in d.op_type else 2)]
    inputs = [d.tensor([2, 3, 8]), d.tensor(d.pick([2, 3, 8], [1, 3, 8], [3, 8])), d.tensor([8]), *shifts]
    return d.node(*inputs, outputs=d.pick([0], [0, 3], 4), epsilon=d.maybe(0.1))


@recipe("EmbedLayerNormalization", MICROSOFT)
def embedding(d: Draw) -> Drawn:
    tokens, segments, positions = (d.between(0, 3, [2, 5], "i4") for _ in range(3))
    segments, mask = d.maybe(segments), (np.arange(5) < d.between(1, 5, [2, 1])).astype("i4")
    tables = [d.tensor([4, 8]), d.tensor([7, 8]), None if segments is None else d.tensor([4, 8])]
    rest = [d.tensor([8]), d.tensor([8]), d.maybe(mask), d.maybe(positions)]
    return d.node(tokens, segments, *tables, *rest, outputs=d.integer(2, 3), epsilon=d.maybe(0.1))


def padding_mask(d: Draw, queries: int, keys: int) -> Any:
    ends = d.between(1, keys, [2], "i4")
    flags = (np.arange(keys) < ends[:, None]).astype("i4")
    return d.pick(None, ends, np.append(ends, ends // 2), flags, np.repeat(flags[:, None], queries, 1))


@recipe("Attention MultiHeadAttention QAttention", MICROSOFT)
def attention(d: Draw) -> Drawn:
    time, past = d.integer(1, 4), d.maybe(d.integer(1, 3))
    keys = time + (past or 0)
    x, mask, bias = d.tensor([2, time, 8]), padding_mask(d, time, keys), d.maybe(d.tensor([1, 2, time, keys]))
    attributes = {"num_heads": 2, "unidirectional": d.flag(), "scale": d.maybe(0.2)}
    if d.op_type == "Attention":
        inputs = [x, d.tensor([8, 24]) / 4, d.tensor([24]), mask, past and d.tensor([2, 2, 2, past, 4])]
        return d.node(*inputs, None if past else bias, outputs=2 if past else 1, **attributes)
    if d.op_type == "QAttention":
        dtype, columns = d.pick("i1", "u1"), d.pick([], [24])
        operands = [d.whole_range(x.shape, "u1"), d.tensor([8, 24], dtype), d.tensor([24])]
        units = [
            scales(d) / 9,
            scales(d, columns) / 3,
            mask,
            d.whole_range([], "u1"),
            d.tensor(columns, dtype),
        ]
        cache = past and d.tensor([2, 2, 2, past, 4])
        return d.node(*operands, *units, cache, outputs=2 if past else 1, **attributes)
    caches = [past and d.tensor([2, 2, past, 4]) for _ in range(2)]
    inputs = [x, d.tensor(x.shape), d.tensor(x.shape), d.maybe(d.tensor([24])), mask, bias, *caches]
    return d.node(*inputs, outputs=d.integer(3, 4) if past else 1, **attributes)


@recipe("RotaryEmbedding", MICROSOFT)
def rotary_embedding(d: Draw) -> Drawn:
    width = d.maybe(4)
    x, positions = d.tensor(d.pick([2, 3, 16], [2, 2, 3, 8])), d.between(0, 5, d.pick([1], [2, 3]))
    tables = [d.tensor([9, (width or 8) // 2]) for _ in range(2)]
    return d.node(
        x, positions, *tables, interleaved=d.flag(), rotary_embedding_dim=width, num_heads=width and 2
    )


@recipe("GroupQueryAttention", MICROSOFT)
def group_query_attention(d: Draw) -> Drawn:
    time, past, rotates = d.integer(1, 4), d.integer(0, 4), d.flag()
    batch, total = 1 if past and time > 1 else 2, past + time
    parts = [d.tensor([batch, time, 16 * heads]) for heads in (4, 2, 2)]
    capacity, exposed = d.pick(past, total + 2), d.pick(None, None, 2)
    return d.node(
        *d.pick(parts, [np.concatenate(parts, 2), None, None]),
        *(d.tensor([batch, 2, capacity, 16]) for _ in range(2)),
        np.full([batch], total - 1, "i4"),
        known(total, "i4"),
        *(d.tensor([9, 8]) / 2 if rotates else None for _ in range(2)),
        None,
        d.maybe(d.tensor([batch, 1, time, total])),
        d.maybe(d.tensor([4])),
        outputs=4 if exposed else 3,
        qk_output=exposed,
        smooth_softmax=d.flag(),
        num_heads=4,
        kv_num_heads=2,
        do_rotary=rotates,
        rotary_interleaved=d.flag(),
        local_window_size=d.pick(None, -1, 2),
        softcap=d.maybe(2.0),
        scale=d.maybe(0.1),
    )


@recipe("MatMulNBits", MICROSOFT)
def product_with_blocks(d: Draw) -> Drawn:
    bits, block, inner, columns = d.pick(2, 4, 4, 8), d.pick(16, 32), d.integer(10, 100), d.integer(1, 5)
    blocks = -(-inner // block)
    weights = d.whole_range([columns, blocks, block * bits // 8], "u1")
    packed, plain = d.whole_range([columns, -(-blocks * bits // 8)], "u1"), d.tensor([columns, blocks])
    inputs = [Known(weights), Known(scales(d, [columns, blocks])), d.pick(None, Known(packed), Known(plain))]
    # With g_idx, onnxruntime takes the weights to have 4 bits, and ignores zero points that are packed.
    reorders = bits == 4 and (inputs[2] is None or inputs[2].array is plain) and d.chance(0.7)
    inputs += [
        Known(d.between(0, blocks - 1, [inner], "i4")) if reorders else None,
        d.maybe(d.tensor([columns])),
    ]
    return d.node(d.tensor([2, 3, inner]), *inputs, K=inner, N=columns, bits=bits, block_size=block)


@recipe("MatMulBnb4", MICROSOFT)
def product_with_bitsandbytes(d: Draw) -> Drawn:
    block, inner, columns = d.pick(16, 32), d.integer(10, 50), d.integer(1, 5)
    weights, largest = (
        d.whole_range([-(-inner * columns // 2)], "u1"),
        scales(d, [-(-inner * columns // block)]),
    )
    attributes = {"K": inner, "N": columns, "block_size": block, "quant_type": d.integer(0, 1)}
    return d.node(d.tensor([2, 3, inner]), Known(weights), Known(largest), **attributes)


@recipe("DynamicQuantizeLSTM", MICROSOFT)
def quantized_recurrence(d: Draw) -> Drawn:
    direction, (time, batch, width, size) = d.pick(None, "reverse", "bidirectional"), d.integers(1, 4, 4)
    ways = 2 if direction == "bidirectional" else 1
    weights = [Known(d.between(-63, 63, [ways, rows, 4 * size], "i1")) for rows in (width, size)]
    lengths = None if direction else d.maybe(d.between(1, time, [1], "i4").repeat(batch))
    states = [
        d.maybe(d.tensor(shape)) for shape in ([ways, batch, size], [ways, batch, size], [ways, 3 * size])
    ]
    shape = d.pick([ways], [ways, 4 * size])
    units = [unit for _ in weights for unit in (scales(d, shape) / 20, np.zeros(shape, "i1"))]
    inputs = [d.tensor([time, batch, width]), *weights, d.maybe(d.tensor([ways, 8 * size])), lengths, *states]
    return d.node(*inputs, *units, outputs=3, hidden_size=size, direction=direction)


@recipe("QEmbedLayerNormalization", MICROSOFT)
def quantized_embedding(d: Draw) -> Drawn:
    tokens, segments = d.between(0, 3, [2, 5], "i4"), d.maybe(d.between(0, 3, [2, 5], "i4"))
    shapes = [[4, 8], [7, 8], None if segments is None else [4, 8], [8], [8]]
    mask = d.maybe((np.arange(5) < d.between(1, 5, [2, 1])).astype("i4"))
    tables = [shape and d.whole_range(shape, "u1") for shape in shapes]
    units = [shape and scales(d) for shape in shapes] + [
        shape and d.whole_range([], "u1") for shape in shapes
    ]
    return d.node(tokens, segments, *tables, mask, *units, outputs=2, epsilon=0.1)


@recipe("NhwcMaxPool QLinearAveragePool QLinearConv", MICROSOFT)
def quantized_window(d: Draw) -> Drawn:
    taps, last = d.integers(2, 3, 2), d.flag()
    attributes = sliding(d, taps) | {"kernel_shape": taps}
    attributes["strides"] = d.maybe(d.integers(1, 2, 2))
    x = [d.whole_range([2, 6, 6, 6], "u1"), scales(d), d.whole_range([], "u1")]
    if d.op_type == "NhwcMaxPool":
        return d.node(x[0], **attributes)
    result = [5 * scales(d), d.whole_range([], "u1")]
    if d.op_type == "QLinearConv":
        weights = [d.tensor([4, 6, *taps], "i1"), scales(d, d.pick([], [4])), np.int8(0)]
        return d.node(*x, *weights, *result, channels_last=last, **attributes)
    attributes |= {"dilations": None, "count_include_pad": d.flag()}
    return d.node(*x, *result, channels_last=last, **attributes)


@recipe("GatherBlockQuantized", MICROSOFT)
def gather_from_blocks(d: Draw) -> Drawn:
    bits = d.pick(4, 8)
    table, zero_points = (Known(d.whole_range([5, count * bits // 8], "u1")) for count in (32, 2))
    inputs = [table, d.between(-5, 4, [2, 3]), Known(scales(d, [5, 2])), d.maybe(zero_points)]
    return d.node(*inputs, bits=bits, block_size=16)


@recipe("DynamicQuantizeMatMul MatMulIntegerToFloat", MICROSOFT)
def product_to_floats(d: Draw) -> Drawn:
    dtype, shape, bias = d.pick("i1", "u1"), d.pick([], [4]), d.maybe(d.tensor([4]))
    weights, scale, zero_point = d.tensor([5, 4], dtype), scales(d, shape), d.maybe(d.tensor(shape, dtype))
    if d.op_type == "DynamicQuantizeMatMul":
        return d.node(d.tensor([2, 3, 5]), weights, scale, zero_point, bias)
    x, x_zero = d.whole_range([2, 3, 5], "u1"), d.maybe(d.whole_range([], "u1"))
    return d.node(x, weights, scales(d), scale, x_zero, zero_point, bias)


@recipe(
    "QGemm QLinearAdd QLinearConcat QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearSigmoid "
    "QLinearSoftmax QLinearWhere",
    MICROSOFT,
)
def quantized(d: Draw) -> Drawn:
    dtype = d.pick("i1", "u1")
    x, other = ([d.whole_range([2, 3, 4, 5], dtype), scales(d), d.tensor([], dtype)] for _ in range(2))
    result = [scales(d), d.tensor([], dtype)]
    if d.op_type == "QGemm":
        right = [d.tensor([4, 5], dtype), scales(d, [4]), d.tensor([4], dtype), d.between(-99, 99, [4], "i4")]
        return d.node(x[0][0, 0], *x[1:], *right, *d.pick(result, []), transB=1, alpha=d.maybe(0.5))
    if d.op_type == "QLinearConcat":
        return d.node(*result, *x, *other, axis=d.axis(4))
    if d.op_type == "QLinearWhere":
        # onnxruntime crashes if only some of the scales and zero points are constants.
        units = [Known(np.asarray(unit)) for unit in (*x[1:], *other[1:], *result)]
        return d.node(d.tensor([4, 5], "?"), x[0], *units[:2], other[0], *units[2:])
    if d.op_type == "QLinearSoftmax":
        unit = [np.float32(d.pick(1 / 256, 0.005)), np.array(np.iinfo(dtype).min, dtype)]
        return d.node(*x, *unit, axis=d.axis(4), opset=d.pick(11, 17))
    if d.op_type in ("QLinearAdd", "QLinearMul"):
        return d.node(*x, *other, *result)
    attributes = {"QLinearGlobalAveragePool": {"channels_last": d.flag()}, "QLinearLeakyRelu": {"alpha": 0.2}}
    return d.node(*x, *result, **attributes.get(d.op_type, {}))
