"""A small builder of seeded ONNX graphs."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import TensorProto, helper, numpy_helper

Array = npt.NDArray[Any]
Dims = Sequence[int | str | None]

FLOAT = TensorProto.FLOAT
INT64 = TensorProto.INT64


class Graph:
    """Collects the nodes, constants and interface of one seeded graph."""

    def __init__(self, name: str, prefix: str = "") -> None:
        self.name = name
        self.prefix = prefix
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def normal(self, *shape: int, mean: float = 0.0, std: float = 1.0) -> Array:
        return self.rng.normal(mean, std, shape).astype(np.float32)

    def input(self, name: str, dims: Dims, dtype: int = FLOAT) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, dtype, dims))
        return name

    def output(self, name: str, dims: Dims | None, dtype: int = FLOAT) -> None:
        self.outputs.append(helper.make_tensor_value_info(name, dtype, dims))

    def const(self, value: Array, name: str = "") -> str:
        name = name or f"{self.prefix}const_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(value, name))
        return name

    def f32(self, value: npt.ArrayLike) -> str:
        return self.const(np.asarray(value, np.float32))

    def i64(self, value: npt.ArrayLike) -> str:
        return self.const(np.asarray(value, np.int64))

    def op(self, op_type: str, *inputs: str, out: str = "", **attrs: Any) -> str:
        out = out or f"{self.prefix}{op_type.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [out], **attrs))
        return out

    def op_with_outputs(self, count: int, op_type: str, *inputs: str, **attrs: Any) -> list[str]:
        outs = [f"{self.prefix}{op_type.lower()}_{len(self.nodes)}_{index}" for index in range(count)]
        self.nodes.append(helper.make_node(op_type, inputs, outs, **attrs))
        return outs

    def kernel(self, cout: int, cin: int, size: int) -> str:
        return self.const(self.normal(cout, cin, size, size, std=cin**-0.5 / size))

    def conv(self, x: str, cin: int, cout: int, size: int, **attrs: Any) -> str:
        weight = self.kernel(cout, cin // attrs.get("group", 1), size)
        bias = self.const(self.normal(cout, std=0.3))
        attrs.setdefault("pads", [size // 2] * 4)
        return self.op("Conv", x, weight, bias, kernel_shape=[size, size], **attrs)

    def linear(self, x: str, cin: int, cout: int, out: str = "") -> str:
        y = self.op("MatMul", x, self.const(self.normal(cin, cout, std=cin**-0.5)))
        return self.op("Add", y, self.const(self.normal(cout, std=0.3)), out=out)

    def batch_norm(self, x: str, channels: int, **attrs: Any) -> str:
        scale, shift, mean = (self.const(self.normal(channels)) for _ in range(3))
        variance = self.f32(self.rng.uniform(0.2, 2.0, channels))
        return self.op("BatchNormalization", x, scale, shift, mean, variance, **attrs)

    def dim(self, x: str, axis: int) -> str:
        """Return one run-time extent of x as a one-element tensor."""
        return self.op("Gather", self.op("Shape", x), self.i64([axis]))

    def dims(self, *parts: int | str) -> str:
        """Join fixed and run-time extents into one INT64 vector."""
        names = [p if isinstance(p, str) else self.i64([p]) for p in parts]
        return self.op("Concat", *names, axis=0)

    def proto(self) -> onnx.GraphProto:
        return helper.make_graph(self.nodes, self.name, self.inputs, self.outputs, self.initializers)


@dataclass(frozen=True)
class Case:
    """The data sets for a graph and the way its model file is stored."""

    data_sets: list[list[Array]]
    opset: int = 17
    ir_version: int = 8
    reverse_nodes: bool = False
    external_data: bool = False
    has_reference: bool = True  # onnx.reference lacks much of Loop, Scan and the recurrent operators
