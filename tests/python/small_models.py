"""Models and tensors for the tests of the Python package."""

import os

import numpy as np
from onnx import TensorProto, helper, numpy_helper

FLOAT = TensorProto.FLOAT


def scaled_count(count):
    return max(1, round(count * float(os.environ.get("OUTPACE_TEST_CASES", "1"))))


def model_of(nodes, inputs, outputs, constants=None, opset=21):
    """`inputs` and `outputs` are lists of (name, element type, shape)."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info(*port) for port in inputs],
        [helper.make_tensor_value_info(*port) for port in outputs],
        [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def sum_and_difference(element_type=FLOAT, shape=("batch", 3)):
    return model_of(
        [helper.make_node("Add", ["a", "b"], ["sum"]), helper.make_node("Sub", ["a", "b"], ["difference"])],
        [("a", element_type, shape), ("b", element_type, shape)],
        [("sum", element_type, shape), ("difference", element_type, shape)],
    )


def identity(element_type=FLOAT, shape=None):
    nodes = [helper.make_node("Identity", ["x"], ["y"])]
    return model_of(nodes, [("x", element_type, shape)], [("y", element_type, shape)])


def nonzero():
    nodes = [helper.make_node("NonZero", ["x"], ["where"])]
    return model_of(nodes, [("x", FLOAT, [4])], [("where", TensorProto.INT64, [1, None])])


def network(channels=8):
    """A convolution, a pool, a product and a softmax over images of any batch and size."""
    random = np.random.default_rng(0)
    constants = {
        "filters": random.standard_normal((channels, 3, 3, 3), np.float32),
        "weights": random.standard_normal((channels, channels), np.float32) / channels,
    }
    nodes = [
        helper.make_node("Conv", ["image", "filters"], ["filtered"], "stem/conv", pads=[1] * 4),
        helper.make_node("Relu", ["filtered"], ["features"], "stem/relu"),
        helper.make_node("GlobalAveragePool", ["features"], ["pooled"], "pool"),
        helper.make_node("Flatten", ["pooled"], ["flat"], "flatten"),
        helper.make_node("MatMul", ["flat", "weights"], ["logits"], "head/product"),
        helper.make_node("Softmax", ["logits"], ["scores"], "head/softmax"),
    ]
    inputs = [("image", FLOAT, ["batch", 3, "height", "width"])]
    outputs = [("scores", FLOAT, ["batch", channels]), ("features", FLOAT, ["batch", channels, None, None])]
    return model_of(nodes, inputs, outputs, constants)


def long_loop():
    """x = tanh(x @ x), as often as `steps` says."""
    nodes = [
        helper.make_node("Identity", ["on"], ["still_on"]),
        helper.make_node("MatMul", ["state", "state"], ["product"]),
        helper.make_node("Tanh", ["product"], ["next"]),
    ]
    inputs = [("step", TensorProto.INT64, []), ("on", TensorProto.BOOL, []), ("state", FLOAT, None)]
    body = model_of(nodes, inputs, [("still_on", TensorProto.BOOL, []), ("next", FLOAT, None)]).graph
    loop = helper.make_node("Loop", ["steps", "", "x"], ["y"], body=body)
    return model_of(
        [loop], [("steps", TensorProto.INT64, []), ("x", FLOAT, ["n", "n"])], [("y", FLOAT, None)]
    )


def custom_node(op_type, inputs, outputs, **attributes):
    return helper.make_node(op_type, inputs, outputs, "it", domain="com.example", **attributes)


def with_custom_node(op_type, shape=("rows", "columns"), **attributes):
    """op(relu(x)) + x"""
    nodes = [
        helper.make_node("Relu", ["x"], ["positive"]),
        custom_node(op_type, ["positive"], ["result"], **attributes),
        helper.make_node("Add", ["result", "x"], ["y"]),
    ]
    return model_of(nodes, [("x", FLOAT, shape)], [("y", FLOAT, shape)])


def rms_norm(x, epsilon):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


class Foreign:
    """A tensor of a library that Outpace knows only through DLPack."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()
