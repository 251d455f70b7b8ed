"""Models that are one long chain of a repeated link, from a float32 input `x` of SHAPE to an output `y`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

SHAPE = (1, 4, 6, 4)


class Chain:
    def __init__(self) -> None:
        self.graph = onnx.GraphProto(name="chain")
        self._random = np.random.default_rng(0)
        self._shared: dict[str, str] = {}

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"v{len(self.graph.node)}"
        node = self.graph.node.add(op_type=op_type, input=inputs, output=[name])
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        return name

    def constant(self, values: ArrayLike) -> str:
        name = f"c{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def shared(self, values: float | list[int]) -> str:
        """One constant for all who ask for these values."""
        if repr(values) not in self._shared:
            dtype = np.float32 if isinstance(values, float) else np.int64
            self._shared[repr(values)] = self.constant(np.array(values, dtype))
        return self._shared[repr(values)]

    def weights(self, *shape: int) -> str:
        return self.constant(self._random.uniform(-0.5, 0.5, shape).astype(np.float32))


def elementwise(chain: Chain, x: str) -> str:
    return chain.op("Tanh", chain.op("Add", chain.op("Mul", x, chain.shared(0.9)), chain.weights(4)))


def activations(chain: Chain, x: str) -> str:
    return chain.op("Relu", x)


def sums(chain: Chain, x: str) -> str:
    return chain.op("Add", x, chain.shared(1.0))


def views(chain: Chain, x: str) -> str:
    x = chain.op("Transpose", chain.op("Reshape", x, chain.shared([3, 32])))
    x = chain.op("Pad", chain.op("Identity", x), chain.shared([1, 0, 0, 0]))
    x = chain.op("Slice", x, chain.shared([1]), chain.shared([33]))
    return chain.op("Reshape", x, chain.shared(list(SHAPE)))


def products(chain: Chain, x: str) -> str:
    return chain.op("MatMul", x, chain.weights(4, 4))


def ladder(chain: Chain, x: str) -> str:
    """A residual block."""
    branch = chain.op("Relu", chain.op("Conv", x, chain.weights(4, 4, 1, 1)))
    return chain.op("Tanh", chain.op("Add", x, branch))


def skips(chain: Chain, x: str) -> str:
    """Every link also reads the model's input."""
    return chain.op("Add", chain.op("Mul", x, chain.op("Sigmoid", x)), "x")


def mix(chain: Chain, x: str) -> str:
    x = chain.op("Softmax", products(chain, views(chain, ladder(chain, x))))
    x = chain.op("Concat", x, chain.op("MaxPool", x, kernel_shape=[1, 3], pads=[0, 1, 0, 1]), axis=1)
    return elementwise(chain, chain.op("Conv", x, chain.weights(4, 8, 1, 1)))


Link = Callable[[Chain, str], str]
LINKS: dict[str, Link] = {
    link.__name__: link for link in (elementwise, activations, sums, views, products, ladder, skips, mix)
}


def chain_of(link: Link, nodes: int) -> onnx.ModelProto:
    chain = Chain()
    value = "x"
    while len(chain.graph.node) < nodes - 1:
        value = link(chain, value)
    chain.graph.node.add(op_type="Identity", input=[value], output=["y"])
    chain.graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, SHAPE))
    chain.graph.output.append(helper.make_tensor_value_info("y", TensorProto.FLOAT, SHAPE))
    return helper.make_model(chain.graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
