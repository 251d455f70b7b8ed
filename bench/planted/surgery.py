"""Puts a few nodes into a model, behind one of its own."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

CULPRIT = "/planted/culprit"


class Branch:
    """Writes nodes that read the tensor `x`, of `shape`. One of them is the culprit."""

    def __init__(self, x: str, shape: list[int]) -> None:
        self.x, self.shape = x, shape
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __call__(
        self, op: str, *inputs: Any, culprit: bool = False, outputs: int = 1, **attributes: Any
    ) -> str:
        """An input that is no name is a constant. Gives the first output."""
        name = CULPRIT if culprit else f"/planted/{op}_{len(self.nodes)}"
        names = [one if isinstance(one, str) else self.constant(one) for one in inputs]
        results = [f"{name}_output_{place}" for place in range(outputs)]
        self.nodes.append(onnx.helper.make_node(op, names, results, name, **attributes))
        return results[0]

    def constant(self, value: Any) -> str:
        array = np.float32(value) if isinstance(value, float) else np.asarray(value)
        self.constants.append(
            onnx.numpy_helper.from_array(np.asarray(array), f"planted_{len(self.constants)}")
        )
        return self.constants[-1].name

    def noise(self, *shape: int) -> Any:
        return np.random.default_rng(len(self.nodes)).standard_normal(shape, np.float32) / math.sqrt(
            shape[-1]
        )

    def rows(self, width: int) -> str:
        return self("Reshape", self.x, [-1, width])

    def nudged_by(self, tensor: str) -> str:
        """`x` plus a little of the tensor's mean, so that the model needs the tensor and keeps its shapes."""
        return self("Add", self.x, self("Mul", self("ReduceMean", tensor, keepdims=0), 1e-6))


def node_of(model: onnx.ModelProto, op: str, place: int) -> onnx.NodeProto:
    nodes: list[onnx.NodeProto] = [node for node in model.graph.node if node.op_type == op]
    return nodes[place]


def planted(model: onnx.ModelProto, op: str, place: int, write: Callable[[Branch], str]) -> onnx.ModelProto:
    """A copy in which the readers of that node read what `write` makes of its output."""
    copy = onnx.shape_inference.infer_shapes(model, data_prop=True)
    node = node_of(copy, op, place)
    x, after = node.output[0], list(copy.graph.node).index(node) + 1
    (info,) = (one for one in copy.graph.value_info if one.name == x)
    branch = Branch(x, [axis.dim_value for axis in info.type.tensor_type.shape.dim])
    result = write(branch)
    for reader in copy.graph.node:
        reader.input[:] = [result if name == x else name for name in reader.input]
    for offset, new in enumerate(branch.nodes):
        copy.graph.node.insert(after + offset, new)
    copy.graph.initializer.extend(branch.constants)
    return copy
