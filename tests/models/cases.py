"""Small models that optimizers and importers tend to get wrong. Each one's doc string says why."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper

from case_builder import FLOAT, INT64, Case, Graph

INT64_MAX = 2**63 - 1
INT64_MIN = -(2**63)


def radix_sum_split_attention(g: Graph) -> Case:
    """Sums over a 5-D view pair channel c with c + 16, not with its neighbour."""
    x = g.input("x", ["n", 8, "h", "w"])
    y = g.op("Relu", g.batch_norm(g.conv(x, 8, 32, 3, group=2), 32))
    n, h, w = g.dim(y, 0), g.dim(y, 2), g.dim(y, 3)
    splits = g.op("Reshape", y, g.dims(n, 2, -1, h, w))
    gap = g.op("GlobalAveragePool", g.op("ReduceSum", splits, g.i64([1]), keepdims=0))
    logits = g.conv(g.op("Relu", g.conv(gap, 16, 8, 1)), 8, 32, 1)
    logits = g.op("Reshape", logits, g.dims(n, 2, 2, -1))
    gates = g.op("Softmax", g.op("Transpose", logits, perm=[0, 2, 1, 3]), axis=1)
    gated = g.op("Mul", g.op("Reshape", gates, g.dims(n, 2, -1, 1, 1)), splits)
    g.op("ReduceSum", gated, g.i64([1]), keepdims=0, out="y")
    g.output("y", ["n", 16, "h", "w"])
    return Case([[g.normal(*s)] for s in [(1, 8, 16, 16), (2, 8, 7, 11), (3, 8, 1, 2)]])


def nhwc_space_to_batch_conv(g: Graph) -> Case:
    """An NHWC dilated conv is spelled as batch shuffles with uneven pads and crops."""

    def transpose(x: str, *perm: int) -> str:
        return g.op("Transpose", x, perm=perm)

    x = g.input("image:0", ["n", 9, 8, 3])
    stem = g.conv(transpose(x, 0, 3, 1, 2), 3, 8, 3)
    stem = g.op("Relu", transpose(stem, 0, 2, 3, 1))
    y = g.op("Pad", transpose(stem, 3, 0, 1, 2), g.i64([0, 0, 2, 2, 0, 0, 3, 2]))
    y = transpose(g.op("SpaceToDepth", y, blocksize=2), 1, 2, 3, 0)
    y = g.conv(transpose(y, 0, 3, 1, 2), 8, 8, 3, pads=[0] * 4)
    y = transpose(transpose(y, 0, 2, 3, 1), 3, 0, 1, 2)
    y = transpose(g.op("DepthToSpace", y, blocksize=2), 1, 2, 3, 0)
    y = g.op("Slice", y, g.i64([0, 0]), g.i64([-1, INT64_MAX]), g.i64([1, 2]))
    # Width equals the channel count, so a bias on the wrong axis still broadcasts.
    y = g.op("Add", y, g.const(g.normal(8)))
    g.op("Concat", g.op("Sigmoid", y), stem, axis=3, out="scores:0")
    g.output("scores:0", ["n", 9, 8, 16])
    return Case([[g.normal(n, 9, 8, 3)] for n in (1, 3)], opset=13)


def layernorm_squares_overflow(g: Graph) -> Case:
    """Inputs and outputs fit FP16, but the squares overflow and epsilon underflows."""
    x = g.input("x", ["n", "t", 64])
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes=[-1]))
    variance = g.op("ReduceMean", g.op("Pow", centred, g.f32(2)), axes=[-1])
    y = g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, g.f32(1e-12))))
    y = g.op("Mul", y, g.const(g.normal(64, mean=1, std=0.2)))
    g.linear(g.op("Add", y, g.const(g.normal(64, std=0.2))), 64, 32, out="y")
    g.output("y", ["n", "t", 32])
    outliers = g.normal(1, 9, 64, std=3)
    outliers[..., 17] += 4000
    padded = g.normal(3, 4, 64)
    padded[:, 3] = 0
    return Case([[g.normal(2, 5, 64, std=400)], [outliers], [padded]], opset=13)


def attention_lowest_float_mask(g: Graph) -> Case:
    """The -3.4e38 mask turns to NaN in FP16, and a fully masked row must be uniform."""
    x = g.input("x", ["n", "t", 32])
    mask = g.input("mask", ["n", "t"], INT64)

    def heads(*perm: int) -> str:
        split = g.op("Reshape", g.linear(x, 32, 32), g.i64([0, 0, 4, 8]))
        return g.op("Transpose", split, perm=perm)

    keep = g.op("Cast", g.op("Unsqueeze", mask, g.i64([1, 2])), to=FLOAT)
    bias = g.op("Mul", g.op("Sub", g.f32(1), keep), g.f32(np.finfo(np.float32).min))
    scores = g.op("MatMul", heads(0, 2, 1, 3), heads(0, 2, 3, 1))
    scores = g.op("Add", g.op("Div", scores, g.f32(8**0.5)), bias)
    y = g.op("MatMul", g.op("Softmax", scores, axis=-1), heads(0, 2, 1, 3))
    y = g.op("Reshape", g.op("Transpose", y, perm=[0, 2, 1, 3]), g.i64([0, 0, 32]))
    g.linear(y, 32, 32, out="y")
    g.output("y", ["n", "t", 32])
    masks = [
        [[1] * 7, [1] * 4 + [0] * 3],
        [[0] * 66 + [1, 1, 0, 1]],
        [[1, 1, 1, 0, 0], [0] * 5],
    ]
    arrays = [np.array(m, np.int64) for m in masks]
    return Case([[g.normal(*m.shape, 32), m] for m in arrays])


def computed_pad_before_max_pool(g: Graph) -> Case:
    """Shape-derived zero padding beats negative inputs, unlike MaxPool's own pads."""
    x = g.input("x", ["n", 4, "h", "w"])
    bottom, right = (g.op("Add", g.op("Mod", g.dim(x, axis), g.i64([2])), g.i64([1])) for axis in (2, 3))
    computed = g.op("Pad", x, g.dims(0, 0, 0, 0, 0, 0, bottom, right))
    g.op("MaxPool", computed, kernel_shape=[3, 3], strides=[2, 2], out="computed")
    fixed = g.op("Pad", x, g.i64([0, 0, 1, 1, 0, 0, 1, 1]))
    g.op("MaxPool", fixed, kernel_shape=[3, 3], strides=[2, 2], out="fixed")
    g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, out="own")
    for name in ("computed", "fixed", "own"):
        g.output(name, ["n", 4, "out_h", "out_w"])
    shapes = [(1, 4, 8, 8), (2, 4, 7, 10), (1, 4, 5, 3)]
    return Case([[g.normal(*s, mean=-4)] for s in shapes], opset=13)


def conv_bn_tapped_and_shared(g: Graph) -> Case:
    """Three convs share one weight, with different norms and one raw output exposed."""
    fine = g.input("fine", [2, 8, 10, 10])
    coarse = g.input("coarse", [2, 8, 5, 5])
    shared = g.kernel(8, 8, 3), g.const(g.normal(8))

    def tower(x: str, epsilon: float, tap: str = "") -> str:
        y = g.op("Conv", x, *shared, kernel_shape=[3, 3], pads=[1] * 4, out=tap)
        return g.batch_norm(y, 8, epsilon=epsilon)

    first = g.op("Relu", tower(fine, 1e-5, tap="raw"), out="first")
    g.op("Relu", tower(first, 1e-3), out="second")
    g.op("Relu", tower(coarse, 0.1), out="third")
    for name in ("raw", "first", "second"):
        g.output(name, [2, 8, 10, 10])
    g.output("third", [2, 8, 5, 5])
    return Case([[g.normal(2, 8, 10, 10), g.normal(2, 8, 5, 5)]])


def split_residual_concat(g: Graph) -> Case:
    """A residual operand is both half of a Split and a slice of a later Concat."""

    def silu(x: str) -> str:
        return g.op("Mul", x, g.op("Sigmoid", x))

    x = g.input("x", ["n", 8, "h", "w"])
    stem = silu(g.conv(x, 8, 32, 1))
    g.nodes.append(helper.make_node("Split", [stem, g.i64([16, 16])], ["left", "right"], axis=1))
    branch = silu(g.conv(silu(g.conv("right", 16, 16, 3)), 16, 16, 3))
    joined = g.op("Concat", "left", "right", g.op("Add", "right", branch), axis=1)
    g.conv(joined, 48, 8, 1, out="y")
    g.output("y", ["n", 8, "h", "w"])
    return Case([[g.normal(1, 8, 12, 12)], [g.normal(3, 8, 5, 9)]])


def resize_coordinate_modes(g: Graph) -> Case:
    """Resize nodes that differ only in their attributes must give different images."""
    x = g.input("x", ["n", 2, "h", "w"])
    sizes = g.dims(g.dim(x, 0), 2, 11, 13)
    variants: list[tuple[str, str, dict[str, Any]]] = [
        ("linear", "half_pixel", {}),
        ("linear", "align_corners", {}),
        ("linear", "asymmetric", {}),
        ("nearest", "asymmetric", {"nearest_mode": "floor"}),
        ("nearest", "half_pixel", {"nearest_mode": "round_prefer_ceil"}),
        ("cubic", "half_pixel", {"cubic_coeff_a": -0.5, "exclude_outside": 1}),
    ]
    for mode, coordinates, extra in variants:
        attrs = {"mode": mode, "coordinate_transformation_mode": coordinates, **extra}
        y = g.op("Resize", x, "", "", sizes, out=f"{mode}_{coordinates}", **attrs)
        g.output(y, ["n", 2, 11, 13])
    return Case([[g.normal(1, 2, 4, 5)], [g.normal(2, 2, 17, 8)]], opset=13)


def slice_int64_sentinels(g: Graph) -> Case:
    """Slice bounds and tensor values need all 64 bits, with steps of either sign."""
    x = g.input("x", ["n", 6, "w"])
    ticks = g.input("ticks", ["w"], INT64)

    def cut(data: str, start: int, end: int, axis: int, step: int, out: str) -> str:
        bounds = (g.i64([v]) for v in (start, end, axis, step))
        return g.op("Slice", data, *bounds, out=out)

    g.output(cut(x, -1, INT64_MIN, -1, -1, "flipped"), ["n", 6, "w"])
    g.output(cut(x, INT64_MAX, -INT64_MAX, 1, -4, "strided"), ["n", 2, "w"])
    g.output(cut(x, 1, INT64_MAX, 2, 2, "odd"), ["n", 6, "half_w"])
    g.output(cut(x, 4, 0, 1, -1, "without_first"), ["n", 4, "w"])
    g.output(cut(x, -100, 2**32 + 1, 1, 1, "whole"), ["n", 6, "w"])
    newest_first = cut(ticks, -1, INT64_MIN, 0, -1, "newest_first")
    g.op("Div", g.op("Sub", newest_first, g.i64(2**61)), g.i64(7), out="buckets")
    g.output("buckets", ["w"], INT64)
    sizes = [(1, 8), (2, 5), (3, 1)]
    return Case([[g.normal(n, 6, w), g.rng.integers(0, 2**62, w)] for n, w in sizes])


def old_softmax_listed_weights(g: Graph) -> Case:
    """Opset 9 Softmax spans all trailing axes, and IR 3 lists weights as inputs."""
    logits = g.conv("x", 3, 4, 3)
    g.op("Softmax", logits, out="default_axis")
    g.op("Softmax", logits, axis=2, out="per_plane")
    g.op("Softmax", logits, axis=3, out="per_row")
    for name in ("default_axis", "per_plane", "per_row"):
        g.output(name, [2, 4, 3, 5])
    for weight in g.initializers:
        g.input(weight.name, list(weight.dims))
    g.input("x", [2, 3, 3, 5])
    return Case([[g.normal(2, 3, 3, 5, std=2)]], opset=9, ir_version=3)


def empty_kv_cache(g: Graph) -> Case:
    """The first decoding step sends a zero-length cache through Gather and Concat."""
    x = g.input("x", ["n", "t", 16])
    past = g.input("past", [2, "n", "p", 16])
    key, value = (g.op("Concat", g.op("Gather", past, g.i64(i)), g.linear(x, 16, 16), axis=1) for i in (0, 1))
    scores = g.op("MatMul", x, g.op("Transpose", key, perm=[0, 2, 1]))
    weights = g.op("Softmax", g.op("Mul", scores, g.f32(0.25)), axis=-1)
    g.op("MatMul", weights, value, out="y")
    stacked = (g.op("Unsqueeze", part, g.i64([0])) for part in (key, value))
    g.op("Concat", *stacked, axis=0, out="present")
    g.op("ReduceSum", past, g.i64([2]), keepdims=0, out="past_sum")
    g.output("y", ["n", "t", 16])
    g.output("present", [2, "n", "total", 16])
    g.output("past_sum", [2, "n", 16])
    steps = [(1, 5, 0), (1, 1, 5), (2, 1, 0), (2, 3, 9)]
    return Case([[g.normal(n, t, 16), g.normal(2, n, p, 16)] for n, t, p in steps])


def if_from_squeeze(g: Graph) -> Case:
    """Branches differ in rank, and only one of the two conditions is a constant."""

    def squeeze_if_one(x: str, axis: int) -> str:
        then = Graph("squeeze", prefix=f"then{axis}_")
        then.output(then.op("Squeeze", x, then.i64([axis])), None)
        other = Graph("keep", prefix=f"else{axis}_")
        other.output(other.op("Identity", x), None)
        is_one = g.op("Equal", g.dim(x, axis), g.i64([1]))
        return g.op("If", is_one, then_branch=then.proto(), else_branch=other.proto())

    x = g.input("x", ["n", 3, "h", "w"])
    depth = g.op("Relu", squeeze_if_one(g.conv(x, 3, 1, 3), 1), out="depth")
    peaks = g.op("ReduceMax", squeeze_if_one(depth, 0), axes=[0], keepdims=0)
    g.op("Reshape", peaks, g.i64([-1]), out="peaks")
    g.output("depth", ["n", "h", "w"])
    g.output("peaks", ["count"])
    return Case([[g.normal(*s)] for s in [(1, 3, 6, 7), (2, 3, 6, 7), (1, 3, 4, 9)]])


def unary_branch(op_type: str, x: str) -> GraphProto:
    branch = Graph(op_type, prefix=f"{op_type}_")
    branch.output(branch.op(op_type, x), None)
    return branch.proto()


def if_on_an_input(g: Graph) -> Case:
    """An input's value picks the branch, and the NaN of the other one must not leak."""
    x = g.input("x", [3])
    flag = g.input("flag", [], TensorProto.BOOL)
    g.output(g.op("If", flag, then_branch=unary_branch("Sqrt", x), else_branch=unary_branch("Neg", x)), [3])
    positive = np.abs(g.normal(3))
    return Case([[positive, np.array(True)], [-positive, np.array(False)]])


def odd_names_unsorted_nodes(g: Graph) -> Case:
    """Nodes are stored backwards, and names collide or break code once sanitized."""
    a = g.input("serving/input:0", ["batch size", 8])
    b = g.input("serving_input_0", ["batch size", 8])
    weight = g.const(g.normal(8, 8, std=0.4), "w \"quoted\" \\ 'single'")
    y = g.op("MatMul", g.op("Sub", a, b, out="onnx::Sub_1"), weight, out="a */ b /* c")
    upper = g.op("Tanh", y, out="Gate")
    lower = g.op("Sigmoid", y, out="gate")
    y = g.op("Sub", upper, lower, out="two\nlines %s %n {0}")
    y = g.op("Mul", y, b, out="float")
    g.output(g.op("Add", y, a, out="出力/résultat,1=2"), ["batch size", 8])
    g.output(g.op("Neg", y, out="0"), ["batch size", 8])
    return Case([[g.normal(n, 8), g.normal(n, 8)] for n in (1, 5)], reverse_nodes=True)


def external_weights_unknown_dims(g: Graph) -> Case:
    """Weights sit in a side file, and every -1 or unnamed extent varies on its own."""
    x = g.input("x", [-1, 4, -1, -1])
    offset = g.input("offset", [None, None, 8])
    y = g.op("Relu", g.conv(x, 4, 8, 3))
    area = g.op("Mul", g.dim(x, 2), g.dim(x, 3))
    tokens = g.op("Reshape", y, g.dims(g.dim(x, 0), 8, area))
    tokens = g.op("Add", g.op("Transpose", tokens, perm=[0, 2, 1]), offset)
    g.op("Div", g.linear(tokens, 8, 12), g.op("Cast", g.dim(x, 3), to=FLOAT), out="y")
    g.output("y", [None, None, 12])
    data_sets = [
        [g.normal(2, 4, 2, 2), g.normal(2, 4, 8)],
        [g.normal(3, 4, 5, 7), g.normal(1, 35, 8)],
        [g.normal(2, 4, 6, 3), g.normal(2, 1, 8)],
    ]
    return Case(data_sets, external_data=True)


CASES: list[Callable[[Graph], Case]] = [
    radix_sum_split_attention,
    nhwc_space_to_batch_conv,
    layernorm_squares_overflow,
    attention_lowest_float_mask,
    computed_pad_before_max_pool,
    conv_bn_tapped_and_shared,
    split_residual_concat,
    resize_coordinate_modes,
    slice_int64_sentinels,
    old_softmax_listed_weights,
    empty_kv_cache,
    if_from_squeeze,
    if_on_an_input,
    odd_names_unsorted_nodes,
    external_weights_unknown_dims,
]
