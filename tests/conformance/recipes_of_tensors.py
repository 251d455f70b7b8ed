"""Elementwise operators, reductions and those that move elements."""

import numpy as np
from onnx import helper

from draws import TYPES, Draw, Drawn, known, recipe


@recipe(
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid "
    "HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin "
    "Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu Size NonZero"
)
def unary(d: Draw) -> Drawn:
    x = d.data(d.op_type == "NonZero")
    if d.op_type.startswith("Is"):
        x = np.where(d.tensor(x.shape, "?"), x, d.pick(np.inf, -np.inf, np.nan)).astype(x.dtype)
    reals = {name: d.maybe(d.real(0.1, 2)) for name in ("alpha", "beta", "gamma", "bias", "lambd")}
    return d.node(x, **reals, approximate=d.maybe("tanh"), detect_negative=d.flag(), detect_positive=d.flag())


@recipe(
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Mod "
    "Mul Or Pow Sub Xor"
)
def binary(d: Draw) -> Drawn:
    shape, dtype = d.shape(), d.dtype()
    left = d.tensor(d.broadcasting_to(shape), dtype)
    right = d.tensor(d.broadcasting_to(shape), d.dtype(1) if d.op_type == "Pow" and d.opset >= 12 else dtype)
    if d.op_type in ("Div", "Mod"):
        right = np.where(right == 0, 1, right).astype(dtype)
    if d.op_type == "BitShift" or (d.op_type == "Pow" and dtype.kind != "f"):
        right = (np.abs(right) // 2).astype(right.dtype)
    return d.node(left, right, fmod=1 if dtype.kind == "f" else d.flag(), direction=d.pick("LEFT", "RIGHT"))


@recipe("Max Mean Min Sum")
def variadic(d: Draw) -> Drawn:
    shape, dtype = d.shape(), d.dtype()
    shapes = [d.broadcasting_to(shape) if d.opset >= 8 else shape for _ in range(d.integer(1, 4))]
    return d.node(*(d.tensor(each, dtype) for each in shapes))


@recipe("PRelu")
def prelu(d: Draw) -> Drawn:
    x = d.data()
    return d.node(x, d.tensor(d.broadcasting_to(x.shape), x.dtype))


@recipe("Where")
def where(d: Draw) -> Drawn:
    shape, dtype = d.shape(), d.dtype(1)
    return d.node(*(d.tensor(d.broadcasting_to(shape), each) for each in ("?", dtype, dtype)))


@recipe("Clip")
def clip(d: Draw) -> Drawn:
    x = d.data()
    bounds = [d.maybe(d.tensor([], x.dtype)) for _ in range(2)]
    return d.node(x, *bounds, min=d.maybe(d.real(-2, 0)), max=d.maybe(d.real(0, 2)))


@recipe("Cast")
def cast(d: Draw) -> Drawn:
    x, to = d.data(), np.dtype(d.pick(*TYPES.values()))
    return d.node(np.abs(x) if to.kind == "u" else x, to=helper.np_dtype_to_tensor_dtype(to))


@recipe(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
    "ReduceSumSquare"
)
def reduction(d: Draw) -> Drawn:
    x = d.data(1, 3, empty=d.op_type != "ReduceMean")
    if d.op_type.startswith("ReduceLog") and x.dtype.kind != "f":  # ONNX has withdrawn these types
        x = x.astype("f4")
    x = np.abs(x) + x.dtype.type(1) if d.op_type == "ReduceLogSum" else x
    if d.op_type == "ReduceProd" and x.dtype.kind != "f":  # small enough not to overflow
        x = np.sign(x)
    axes = d.maybe(d.axes(x.ndim))
    return d.node(x, axes and known(axes), axes=axes, keepdims=d.flag(), noop_with_empty_axes=d.flag())


@recipe("ArgMax ArgMin Hardmax LogSoftmax Softmax LpNormalization Flatten")
def along_an_axis(d: Draw) -> Drawn:
    x = d.data(2, empty=not d.op_type.startswith("Arg"))
    return d.node(
        x, axis=d.maybe(d.axis(x.ndim)), keepdims=d.flag(), select_last_index=d.flag(), p=d.maybe(1)
    )


@recipe("CumSum")
def cumulative(d: Draw) -> Drawn:
    x = d.data(1)
    return d.node(x, known(d.axis(x.ndim)), exclusive=d.flag(), reverse=d.flag())


@recipe("TopK")
def top_k(d: Draw) -> Drawn:
    x = d.data(1, empty=False)
    axis = d.axis(x.ndim)
    k = d.integer(1, x.shape[axis])
    return d.node(x, known([k]), outputs=2, k=k, axis=axis, largest=d.flag())


@recipe("Shape")
def shape_of(d: Draw) -> Drawn:
    return d.node(d.data(), start=d.maybe(d.integer(-6, 6)), end=d.maybe(d.integer(-6, 6)))


@recipe("Reshape")
def reshape(d: Draw) -> Drawn:
    x = d.data(1)
    shape = d.rng.permutation(x.shape).tolist()
    shape = [0 if new == old and d.chance(0.3) else new for new, old in zip(shape, x.shape, strict=True)]
    if d.chance():
        shape[d.integer(0, x.ndim - 1)] = -1
    return d.node(x, known(shape), allowzero=d.flag())


@recipe("Squeeze Unsqueeze")
def squeeze(d: Draw) -> Drawn:
    shape = d.shape(1)
    axes = d.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    x = d.tensor(shape, d.dtype())
    if d.op_type == "Unsqueeze":
        return d.node(x.squeeze(tuple(axes)), known(axes), axes=axes)
    return d.node(x, known(axes), axes=axes) if d.chance() else d.node(x)


@recipe("Transpose")
def transpose(d: Draw) -> Drawn:
    x = d.data(1, 5)
    return d.node(x, perm=d.maybe(d.rng.permutation(x.ndim).tolist()))


@recipe("Expand")
def expand(d: Draw) -> Drawn:
    shape = d.shape()
    return d.node(d.tensor(d.broadcasting_to(shape), d.dtype()), known(d.broadcasting_to(shape)))


@recipe("Tile")
def tile(d: Draw) -> Drawn:
    x = d.data(1)
    return d.node(x, known(d.integers(d.pick(0, 1, 1), 3, x.ndim)))


@recipe("Concat")
def concat(d: Draw) -> Drawn:
    shape, dtype = d.shape(1), d.dtype()
    axis = d.axis(len(shape))
    parts = []
    for _ in range(d.integer(1, 4)):
        shape[axis] = d.integer(0, 3)
        parts.append(d.tensor(shape, dtype))
    return d.node(*parts, axis=axis)


@recipe("Split")
def split(d: Draw) -> Drawn:
    shape, sizes = d.shape(1), d.integers(0, 4, d.integer(1, 3))
    axis = d.axis(len(shape))
    shape[axis] = sum(sizes)
    x = d.tensor(shape, d.dtype())
    if d.chance():
        return d.node(x, known(sizes), outputs=len(sizes), axis=axis, split=sizes)
    return d.node(x, outputs=len(sizes), axis=axis, num_outputs=len(sizes))


@recipe("Slice")
def slice_of(d: Draw) -> Drawn:
    x = d.data(1)
    axes = d.axes(x.ndim)
    starts = d.integers(-6, 6, len(axes))
    steps = [d.pick(1, 1, 2, 3, -1, -2) if d.opset >= 10 else 1 for _ in axes]
    ends = [d.pick(d.integer(-6, 6), step // abs(step) * (2**63 - 1)) for step in steps]
    return d.node(x, *map(known, (starts, ends, axes, steps)), starts=starts, ends=ends, axes=axes)


@recipe("Pad")
def pad(d: Draw) -> Drawn:
    mode = d.pick("constant", "constant", "reflect", "edge", *["wrap"] * (d.opset >= 19))
    x = d.data(1, empty=mode == "constant")
    axes = d.maybe(d.axes(x.ndim)) if d.opset >= 18 else None
    pads = d.integers(d.pick(0, 0, -1), 3, 2 * (len(axes) if axes else x.ndim))
    fill = d.maybe(d.tensor([], x.dtype))
    return d.node(x, known(pads), fill, axes and known(axes), pads=pads, mode=mode, value=d.maybe(1.5))


@recipe("CenterCropPad")
def center_crop_pad(d: Draw) -> Drawn:
    x = d.data(1, empty=False)
    axes = d.maybe(d.axes(x.ndim))
    return d.node(x, known(d.integers(1, 8, len(axes) if axes else x.ndim)), axes=axes)


@recipe("Trilu")
def triangle(d: Draw) -> Drawn:
    return d.node(d.data(2), d.maybe(d.between(-4, 4, [])), upper=d.flag())


@recipe("EyeLike")
def eye_like(d: Draw) -> Drawn:
    return d.node(d.data(2, 2), k=d.maybe(d.integer(-4, 4)), dtype=d.pick(None, 1, 7))


@recipe("Range")
def counting(d: Draw) -> Drawn:
    dtype = d.dtype()
    return d.node(
        *(known(value, dtype) for value in (d.real(-9, 9), d.real(-9, 9), d.pick(1, -1, 2.5, -3.25)))
    )


@recipe("Gather GatherElements")
def gather(d: Draw) -> Drawn:
    x = d.data(1, empty=False)
    axis = d.axis(x.ndim)
    shape = d.shape(0, 2) if d.op_type == "Gather" else [d.integer(1, extent) for extent in x.shape]
    return d.node(x, d.between(-x.shape[axis], x.shape[axis] - 1, shape, d.dtype(1)), axis=axis)


@recipe("GatherND")
def gather_tuples(d: Draw) -> Drawn:
    x = d.data(1, empty=False)
    batch = d.integer(0, x.ndim - 1) if d.opset >= 12 else 0
    shape = [*x.shape[:batch], *d.shape(0, 2)]
    extents = x.shape[batch : d.integer(batch + 1, x.ndim)]
    return d.node(x, np.stack([d.between(-size, size - 1, shape) for size in extents], -1), batch_dims=batch)


def scatter_reduction(d: Draw) -> str | None:
    return d.pick(None, "add", "mul", *["min", "max"] * (d.opset >= 18))


@recipe("Scatter ScatterElements")
def scatter(d: Draw) -> Drawn:
    x = d.data(1, empty=False)
    axis = d.axis(x.ndim)
    distinct = d.rng.random(x.shape).argsort(axis) - d.pick(0, x.shape[axis])
    indices = distinct[tuple(slice(d.integer(1, extent)) for extent in x.shape)].copy()
    return d.node(x, indices, d.tensor(indices.shape, x.dtype), axis=axis, reduction=scatter_reduction(d))


@recipe("ScatterND")
def scatter_tuples(d: Draw) -> Drawn:
    x = d.data(1, empty=False)
    depth = d.integer(1, x.ndim)
    indices = d.rng.permutation(np.argwhere(np.ones(x.shape[:depth])))[: d.integer(1, 6)]
    updates = d.tensor([len(indices), *x.shape[depth:]], x.dtype)
    return d.node(x, indices, updates, reduction=scatter_reduction(d))


@recipe("Compress")
def compress(d: Draw) -> Drawn:
    x = d.data(1)
    axis = d.maybe(d.axis(x.ndim))
    return d.node(x, d.tensor([d.integer(0, x.size if axis is None else x.shape[axis])], "?"), axis=axis)


@recipe("OneHot")
def one_hot(d: Draw) -> Drawn:
    indices = d.between(-6 if d.opset >= 11 else 0, 6, d.shape(1, 3))
    return d.node(indices, known(d.integer(1, 5)), d.tensor([2]), axis=d.maybe(d.axis(indices.ndim + 1)))


@recipe("ReverseSequence")
def reverse_sequence(d: Draw) -> Drawn:
    x, time = d.data(2, empty=False), d.integer(0, 1)
    return d.node(x, d.between(1, x.shape[time], [x.shape[1 - time]]), time_axis=time, batch_axis=1 - time)


@recipe("TfIdfVectorizer")
def ngrams(d: Draw) -> Drawn:
    pool = [0, 2, 0, 1, 1, 1, 2, 0, 0, 1, 2, 1, 1, 0]
    shortest = d.integer(1, 3)
    return d.node(
        d.between(0, 2, [*d.shape(0, 1, empty=False), d.integer(1, 20)], d.pick("i4", "i8")),
        mode=d.pick("TF", "IDF", "TFIDF"),
        pool_int64s=pool,
        ngram_counts=[0, 2, 8],
        ngram_indexes=d.rng.permutation(7).tolist(),
        weights=d.maybe(d.tensor([7]).tolist()),
        min_gram_length=shortest,
        max_gram_length=d.integer(shortest, 3),
        max_skip_count=d.integer(0, 3),
    )
