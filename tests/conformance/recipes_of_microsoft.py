"""The operators of onnxruntime's own domain."""

from typing import Any

import numpy as np

from draws import MICROSOFT, Draw, Drawn, Known, known, recipe
from recipes_of_layers import scales


@recipe("BiasGelu FastGelu Gelu QuickGelu", MICROSOFT)
def gelu(d: Draw) -> Drawn:
    bias = {"BiasGelu": d.tensor([5]), "FastGelu": d.maybe(d.tensor([5]))}.get(d.op_type)
    return d.node(d.tensor([2, 3, 5]), bias, alpha=d.maybe(1.3) if d.op_type == "QuickGelu" else None)


@recipe("FusedMatMul", MICROSOFT)
def fused_product(d: Draw) -> Drawn:
    flags = {name: d.flag() for name in ("transA", "transB", "transBatchA", "transBatchB")}
    return d.node(d.tensor([3] * 4), d.tensor([3] * 4), alpha=d.maybe(0.5), **flags)


@recipe("FusedConv FusedGemm", MICROSOFT)
def fused_activation(d: Draw) -> Drawn:
    name, values = d.pick(("Relu", []), ("Tanh", []), ("LeakyRelu", [0.2]), ("HardSigmoid", [0.3, 0.4]))
    if d.op_type == "FusedGemm":
        parameters = dict(zip(("activation_alpha", "activation_beta"), values, strict=False))
        return d.node(
            d.tensor([3, 4]), d.tensor([5, 4]), d.tensor([5]), transB=1, activation=name, **parameters
        )
    inputs = [d.tensor([1, 2, 5, 5]), d.tensor([3, 2, 3, 3]), d.tensor([3]), d.maybe(d.tensor([1, 3, 3, 3]))]
    return d.node(*inputs, activation=name, activation_params=values or None)


@recipe("SkipLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT)
def skip_normalization(d: Draw) -> Drawn:
    shifts = [d.maybe(d.tensor([8])) for _ in range(1 if "Simplified" in d.op_type else 2)]
    inputs = [d.tensor([2, 3, 8]), d.tensor(d.pick([2, 3, 8], [1, 3, 8], [3, 8])), d.tensor([8]), *shifts]
    return d.node(*inputs, outputs=d.pick([0], [0, 3]), epsilon=d.maybe(0.1))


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
    return d.pick(None, ends, flags, np.repeat(flags[:, None], queries, 1))


@recipe("Attention MultiHeadAttention", MICROSOFT)
def attention(d: Draw) -> Drawn:
    time, past = d.integer(1, 4), d.maybe(d.integer(1, 3))
    keys = time + (past or 0)
    x, mask, bias = d.tensor([2, time, 8]), padding_mask(d, time, keys), d.maybe(d.tensor([1, 2, time, keys]))
    attributes = {"num_heads": 2, "unidirectional": d.flag(), "scale": d.maybe(0.2)}
    if d.op_type == "Attention":
        inputs = [x, d.tensor([8, 24]) / 4, d.tensor([24]), mask, past and d.tensor([2, 2, 2, past, 4])]
        return d.node(*inputs, None if past else bias, outputs=2 if past else 1, **attributes)
    caches = [past and d.tensor([2, 2, past, 4]) for _ in range(2)]
    inputs = [x, d.tensor(x.shape), d.tensor(x.shape), d.maybe(d.tensor([24])), mask, bias, *caches]
    return d.node(*inputs, outputs=3 if past else 1, **attributes)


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
    return d.node(
        *d.pick(parts, [np.concatenate(parts, 2), None, None]),
        *(d.tensor([batch, 2, past, 16]) for _ in range(2)),
        np.full([batch], total - 1, "i4"),
        known(total, "i4"),
        *(d.tensor([9, 8]) / 2 if rotates else None for _ in range(2)),
        None,
        d.maybe(d.tensor([batch, 1, time, total])),
        outputs=3,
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
    bias = d.maybe(d.tensor([columns]))
    return d.node(
        d.tensor([2, 3, inner]), *inputs, None, bias, K=inner, N=columns, bits=bits, block_size=block
    )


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
    "QGemm QLinearAdd QLinearConcat QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearSigmoid",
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
    if d.op_type in ("QLinearAdd", "QLinearMul"):
        return d.node(*x, *other, *result)
    attributes = {"QLinearGlobalAveragePool": {"channels_last": d.flag()}, "QLinearLeakyRelu": {"alpha": 0.2}}
    return d.node(*x, *result, **attributes.get(d.op_type, {}))
