"""One case for each operator, or several if its forms differ much, at the sizes that models use it at."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

rng = np.random.default_rng(0)
Array = NDArray[Any]


@dataclass(frozen=True)
class Fed:
    """An operand that a call gives. Plain arrays are constants, and None is an input that is left out."""

    value: Array


@dataclass(frozen=True)
class Case:
    op_type: str
    operands: list[Fed | Array | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    form: str = ""
    outputs: int = 1

    @property
    def name(self) -> str:
        return f"{self.op_type}, {self.form}" if self.form else self.op_type

    def feed(self) -> dict[str, Array]:
        return {f"x{i}": each.value for i, each in enumerate(self.operands) if isinstance(each, Fed)}

    def model(self) -> onnx.ModelProto:
        names = ["" if each is None else f"x{i}" for i, each in enumerate(self.operands)]
        results = [f"y{i}" for i in range(self.outputs)]
        graph = helper.make_graph(
            [helper.make_node(self.op_type, names, results, **self.attributes)],
            self.op_type,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for name, x in self.feed().items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in results],
            [
                numpy_helper.from_array(x, name)
                for name, x in zip(names, self.operands, strict=True)
                if isinstance(x, np.ndarray)
            ],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def weights(*shape: int) -> Array:
    return rng.normal(0, 0.05, shape).astype(np.float32)


def noise(*shape: int, dtype: type = np.float32) -> Fed:
    return Fed(rng.normal(size=shape).astype(dtype))


def between(low: float, high: float, *shape: int) -> Fed:
    return Fed(rng.uniform(low, high, shape).astype(np.float32))


def below(count: int, *shape: int, dtype: type = np.int64) -> Fed:
    return Fed(rng.integers(0, count, shape).astype(dtype))


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def reals(*values: float) -> Array:
    return np.array(values, np.float32)


MAP, TOKENS = (1, 64, 112, 112), (8, 128, 768)


FUNCTIONS = """
Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Mish
Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh ThresholdedRelu
"""


def elementwise() -> Iterator[Case]:
    for op in FUNCTIONS.split():
        yield Case(op, [noise(*MAP)])
    for op in ["Acos", "Asin", "Atanh", "Log", "Reciprocal", "Sqrt"]:
        yield Case(op, [between(0.1, 0.9, *MAP)])
    yield Case("Acosh", [between(1, 9, *MAP)])
    for op in [
        "Add",
        "Div",
        "Equal",
        "Greater",
        "GreaterOrEqual",
        "Less",
        "LessOrEqual",
        "Max",
        "Mean",
        "Min",
        "Mul",
        "Sub",
        "Sum",
    ]:
        yield Case(op, [noise(*MAP), noise(*MAP)])
    for op in ["And", "Or", "Xor"]:
        yield Case(op, [below(2, *MAP, dtype=np.bool_), below(2, *MAP, dtype=np.bool_)])
    for op in ["Add", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Mul"]:
        yield Case(op, [below(99, *MAP, dtype=np.int32), below(99, *MAP, dtype=np.int32)], form="int32")
    yield Case("Not", [below(2, *MAP, dtype=np.bool_)])
    yield Case("BitwiseNot", [below(99, *MAP, dtype=np.int32)])
    yield Case("BitShift", [below(99, *MAP, dtype=np.uint32), np.array(3, np.uint32)], {"direction": "LEFT"})
    yield Case("Mod", [below(9999, *MAP), ints(7)], form="int64")
    yield Case("Mod", [noise(*MAP), reals(0.3)], {"fmod": 1}, "floats")
    yield Case("Pow", [between(0.1, 9, *MAP), reals(0.45)])
    yield Case("PRelu", [noise(*MAP), weights(64, 1, 1)])
    yield Case("Clip", [noise(*MAP), reals(0)[0, ...], reals(6)[0, ...]])
    yield Case("Where", [below(2, *MAP, dtype=np.bool_), noise(*MAP), noise(*MAP)])
    for name, code in (
        ("float16", onnx.TensorProto.FLOAT16),
        ("int32", onnx.TensorProto.INT32),
        ("int64", onnx.TensorProto.INT64),
    ):
        yield Case("Cast", [noise(*MAP)], {"to": code}, f"to {name}")
    yield Case("Cast", [below(256, *MAP, dtype=np.uint8)], {"to": onnx.TensorProto.FLOAT}, "from uint8")
    unit = [reals(0.05)[0, ...], np.array(128, np.uint8)]
    yield Case("QuantizeLinear", [noise(*MAP), *unit])
    yield Case("DequantizeLinear", [below(256, *MAP, dtype=np.uint8), *unit])
    yield Case("DynamicQuantizeLinear", [noise(*TOKENS)], outputs=3)


def reductions() -> Iterator[Case]:
    for op in ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]:
        yield Case(f"Reduce{op}", [between(0.9, 1.1, *TOKENS), ints(2)], form="of rows")
    for op in ("ReduceMax", "ReduceMean"):
        yield Case(op, [noise(*MAP), ints(1)], form="of channels")
    for op in ["ArgMax", "ArgMin", "Hardmax", "LogSoftmax", "Softmax", "LpNormalization"]:
        yield Case(op, [noise(32, 32000)], {"axis": 1}, "of a vocabulary")
    for op in ("ArgMax", "Softmax"):
        yield Case(op, [noise(1, 21, 256, 256)], {"axis": 1}, "of classes")
    yield Case("CumSum", [noise(*TOKENS), np.array(1)], form="across rows")
    yield Case("CumSum", [noise(*TOKENS), np.array(2)], form="along rows")
    yield Case("LayerNormalization", [noise(*TOKENS), weights(768), weights(768)])
    yield Case("BatchNormalization", [noise(*MAP), weights(64), weights(64), weights(64), weights(64) + 1])
    yield Case("InstanceNormalization", [noise(*MAP), weights(64), weights(64)])
    yield Case("GroupNormalization", [noise(*MAP), weights(64), weights(64)], {"num_groups": 8})
    yield Case("MeanVarianceNormalization", [noise(*MAP)])
    yield Case("LRN", [noise(1, 96, 55, 55)], {"size": 5})
    yield Case("SoftmaxCrossEntropyLoss", [noise(256, 4000), below(4000, 256)])
    yield Case("NegativeLogLikelihoodLoss", [noise(256, 4000), below(4000, 256)])


def movement() -> Iterator[Case]:
    yield Case("Transpose", [noise(*MAP)], {"perm": [0, 2, 3, 1]}, "to channels-last")
    yield Case("Transpose", [below(256, 1, 640, 640, 3, dtype=np.uint8)], {"perm": [0, 3, 1, 2]}, "of pixels")
    yield Case("Transpose", [noise(8, 128, 12, 64)], {"perm": [0, 2, 1, 3]}, "of heads")
    yield Case("Concat", [noise(*MAP), noise(*MAP)], {"axis": 1}, "of channels")
    yield Case("Concat", [noise(80000, 4), noise(80000, 1)], {"axis": 1}, "of columns")
    yield Case("Split", [noise(*TOKENS)], {"axis": 2, "num_outputs": 3}, outputs=3)
    yield Case("Slice", [noise(*MAP), ints(0, 1), ints(112, 112), ints(2, 3), ints(2, 2)])
    yield Case("Expand", [noise(1, 64, 1, 112), ints(*MAP)])
    yield Case("Tile", [noise(1, 64, 56, 56), ints(1, 1, 2, 2)])
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield Case("Pad", [noise(*MAP), ints(0, 0, 3, 3, 0, 0, 3, 3)], {"mode": mode}, mode)
    yield Case("CenterCropPad", [noise(3, 640, 480), ints(512, 512)], {"axes": [1, 2]})
    yield Case("DepthToSpace", [noise(*MAP)], {"blocksize": 2, "mode": "CRD"})
    yield Case("SpaceToDepth", [noise(*MAP)], {"blocksize": 2})
    yield Case("Trilu", [noise(8, 256, 256)])
    yield Case("ReverseSequence", [noise(128, 8, 768), Fed(rng.integers(1, 129, 8))])
    yield Case("OneHot", [below(1000, 8, 128), np.array(1000), reals(0, 1)])
    yield Case("Gather", [weights(30000, 256), below(30000, 8, 128)], form="of rows")
    yield Case("Gather", [noise(*TOKENS), below(768, 400)], {"axis": 2}, "of columns")
    yield Case("GatherElements", [noise(*TOKENS), below(768, 8, 128, 400)], {"axis": 2})
    yield Case("GatherND", [noise(200, 200, 64), below(200, 8000, 2)])
    yield Case("ScatterND", [noise(200, 200, 64), below(200, 8000, 2), noise(8000, 64)], {"reduction": "add"})
    yield Case(
        "ScatterElements", [noise(10000, 64), below(10000, 8000, 64), noise(8000, 64)], {"reduction": "add"}
    )


def selection() -> Iterator[Case]:
    yield Case("TopK", [noise(1, 8400 * 80), ints(300)], form="of detections", outputs=2)
    yield Case("TopK", [noise(16, 32000), ints(50)], form="of tokens", outputs=2)
    yield Case("TopK", [noise(4096, 64), ints(2)], form="of experts", outputs=2)
    yield Case("TopK", [noise(1024, 1024), ints(20)], form="of neighbours", outputs=2)
    sparse = Fed(rng.random((512, 512)) < 0.05)
    yield Case("NonZero", [sparse])
    yield Case("Compress", [noise(25000, 85), Fed(rng.random(25000) < 0.05)], {"axis": 0})
    yield Case("Unique", [below(5000, 100000)], outputs=4)
    corners = rng.uniform(0, 600, (1, 4000, 2))
    boxes = Fed(
        np.concatenate([corners, corners + rng.uniform(20, 120, corners.shape)], 2).astype(np.float32)
    )
    yield Case(
        "NonMaxSuppression", [boxes, between(0, 1, 1, 1, 4000), ints(4000), reals(0.7)], form="of proposals"
    )
    yield Case(
        "NonMaxSuppression",
        [boxes, between(-30, 1, 1, 80, 4000), ints(200), reals(0.5), reals(0.3)],
        form="of classes",
    )


def windows() -> Iterator[Case]:
    for op in ("MaxPool", "AveragePool", "LpPool"):
        for side, stride in ((2, 2), (3, 2), (3, 1), (15, 1)):
            attributes = {"kernel_shape": [side] * 2, "strides": [stride] * 2, "pads": [(side - 1) // 2] * 4}
            yield Case(op, [noise(1, 32, 112, 112)], attributes, f"{side}x{side} by {stride}")
    yield Case("MaxPool", [noise(*MAP)], {"kernel_shape": [2, 2], "strides": [2, 2]}, "with indices", 2)
    yield Case(
        "MaxPool", [noise(1, 32, 16, 56, 56)], {"kernel_shape": [3] * 3, "strides": [2] * 3}, "of a volume"
    )
    yield Case("AveragePool", [noise(8, 64, 720)], {"kernel_shape": [25], "pads": [12, 12]}, "moving")
    for op in ("GlobalAveragePool", "GlobalMaxPool"):
        yield Case(op, [noise(*MAP)])
    places = Fed(np.arange(64 * 56 * 56).reshape(1, 64, 56, 56) * 4)
    yield Case("MaxUnpool", [noise(1, 64, 56, 56), places], {"kernel_shape": [2, 2], "strides": [2, 2]})
    yield Case("Col2Im", [noise(1, 32 * 9, 64 * 64), ints(64, 64), ints(3, 3)], {"pads": [1] * 4})
    for mode in ("nearest", "linear", "cubic"):
        yield Case("Resize", [noise(1, 64, 56, 56), None, reals(1, 1, 2, 2)], {"mode": mode}, mode)
    yield Case(
        "Resize",
        [noise(1, 3, 1080, 1920), None, None, ints(1, 3, 224, 224)],
        {"mode": "linear", "antialias": 1},
        "antialiased",
    )
    yield Case(
        "Resize", [noise(1, 16, 32, 32, 32), None, reals(1, 1, 2, 2, 2)], {"mode": "linear"}, "of a volume"
    )
    for channels in (3, 64):
        side = 512 if channels == 3 else 112
        yield Case(
            "GridSample",
            [noise(1, channels, side, side), between(-1, 1, 1, side, side, 2)],
            form=f"of {channels} channels",
        )
    yield Case("AffineGrid", [noise(4, 2, 3), ints(4, 3, 256, 256)])
    corners = rng.uniform(0, 60, (100, 2))
    regions = np.hstack([corners, corners + rng.uniform(4, 38, corners.shape)]).astype(np.float32)
    for ratio in (0, 2):
        bins = {"output_height": 7, "output_width": 7, "sampling_ratio": ratio}
        yield Case("RoiAlign", [noise(1, 64, 100, 100), Fed(regions), below(1, 100)], bins, f"ratio {ratio}")
    yield Case(
        "MaxRoiPool",
        [noise(1, 64, 100, 100), Fed(np.pad(regions, ((0, 0), (1, 0))))],
        {"pooled_shape": [7, 7]},
    )


def products() -> Iterator[Case]:
    for form, x, w, attributes in (
        ("3x3", (1, 64, 56, 56), (64, 64, 3, 3), {}),
        ("stem", (1, 3, 224, 224), (64, 3, 7, 7), {"strides": [2, 2]}),
        ("depthwise 7x7", (1, 96, 56, 56), (96, 1, 7, 7), {"group": 96}),
        ("depthwise 31", (1, 256, 1000), (256, 1, 31), {"group": 256}),
        ("two filters a channel", (1, 64, 56, 56), (128, 1, 3, 3), {"group": 64}),
        ("a blur", (1, 3, 512, 512), (3, 1, 11, 11), {"group": 3}),
        ("groups", (1, 128, 56, 56), (128, 4, 3, 3), {"group": 32}),
        ("of audio", (1, 1, 80000), (256, 1, 10), {"strides": [5]}),
        ("of a volume", (1, 16, 24, 24, 24), (32, 16, 3, 3, 3), {}),
        ("stem of a volume", (1, 1, 48, 48, 48), (16, 1, 3, 3, 3), {}),
    ):
        yield Case("Conv", [noise(*x), weights(*w)], attributes, form)
    yield Case("ConvTranspose", [noise(1, 64, 56, 56), weights(64, 32, 4, 4)], {"strides": [2, 2]}, "4x4")
    yield Case(
        "ConvTranspose",
        [noise(1, 21, 64, 64), weights(21, 1, 16, 16)],
        {"strides": [8, 8], "group": 21},
        "depthwise",
    )
    yield Case("ConvTranspose", [noise(1, 514, 200), weights(514, 1, 512)], {"strides": [128]}, "of spectra")
    yield Case("DeformConv", [noise(1, 64, 48, 48), weights(64, 64, 3, 3), noise(1, 18, 46, 46)])
    yield Case("Gemm", [noise(128, 768), weights(768, 768), weights(768)], {"transB": 1})
    yield Case("MatMul", [noise(1, 2048), weights(2048, 2048)], form="of one row")
    yield Case("MatMul", [noise(12, 128, 64), noise(12, 64, 128)], form="of heads")
    yield Case("MatMul", [noise(20000, 3, 3), noise(20000, 3, 1)], form="tiny")
    yield Case(
        "MatMul", [noise(256, 256, dtype=np.float64), noise(256, 256, dtype=np.float64)], form="float64"
    )
    yield Case("Einsum", [noise(1, 100, 256), noise(1, 256, 64, 64)], {"equation": "bqc,bchw->bqhw"})
    yield Case("Det", [noise(20000, 3, 3)])
    codes = rng.integers(-63, 64, (768, 768)).astype(np.int8)
    yield Case("MatMulInteger", [below(256, 128, 768, dtype=np.uint8), codes])
    yield Case(
        "ConvInteger",
        [below(256, 1, 64, 56, 56, dtype=np.uint8), rng.integers(0, 64, (64, 64, 3, 3)).astype(np.uint8)],
    )
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        yield Case(
            op,
            [noise(200, 1, 128), weights(1, gates * 256, 128), weights(1, gates * 256, 256)],
            {"hidden_size": 256},
        )
    yield Case("DFT", [noise(256, 1024, 2)])
    yield Case("STFT", [noise(1, 160000, 1), np.array(160), np.hanning(400).astype(np.float32)])


def every_case() -> Iterator[Case]:
    for family in (elementwise, reductions, movement, selection, windows, products):
        yield from family()
