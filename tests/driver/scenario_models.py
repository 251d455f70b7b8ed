"""The models of scenarios.py, which gets them as files because importing onnx would triple its time."""

import numpy as np
from onnx import TensorProto, helper

from small_models import FLOAT, model_of, noise, nonzero, sum_and_difference, with_custom_node


def best_pairs():
    nodes = [
        helper.make_node("Transpose", ["x"], ["columns"]),
        helper.make_node("MatMul", ["x", "columns"], ["pairs"]),
        helper.make_node("ReduceMax", ["pairs", "axes"], ["y"], keepdims=0),
    ]
    return model_of(nodes, [("x", FLOAT, ["rows", 32])], [("y", FLOAT, ["rows"])], {"axes": np.array([1])})


def look_up(mebibytes):
    """Row k of its table is all k."""
    table = np.arange(256 * mebibytes, dtype=np.float32).repeat(1024).reshape(-1, 1024)
    nodes = [helper.make_node("Gather", ["table", "rows"], ["y"])]
    return model_of(nodes, [("rows", TensorProto.INT64, [2])], [("y", FLOAT, None)], {"table": table})


def softmax():
    nodes = [
        helper.make_node("Mul", ["x", "gain"], ["scaled"]),
        helper.make_node("Softmax", ["scaled"], ["y"]),
    ]
    return model_of(nodes, [("x", FLOAT, ["rows", 256])], [("y", FLOAT, None)], {"gain": noise(256)})


def many_products():
    inputs = [("a", FLOAT, [70_000, 8, 32]), ("b", FLOAT, [70_000, 32, 8])]
    return model_of([helper.make_node("MatMul", ["a", "b"], ["y"])], inputs, [("y", FLOAT, None)])


MODELS = {
    "sum": sum_and_difference,
    "nonzero": nonzero,
    "best_pairs": best_pairs,
    "softmax": softmax,
    "many_products": many_products,
    "waits_once": lambda: with_custom_node("WaitsForTheGpuOnce", shape=(4, 8)),
    "always_waits": lambda: with_custom_node("AlwaysWaitsForTheGpu", shape=(4, 8)),
}
