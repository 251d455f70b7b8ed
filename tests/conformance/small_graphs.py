"""Models that tests spell in ONNX's text format."""

from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from draws import Array


def parsed(text: str, opset: int = 19, **constants: Any) -> onnx.ModelProto:
    """`text` is a graph's signature and body."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "ai.onnx.ml": 3]>'
    model = onnx.parser.parse_model(f"{header} graph {text}")
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{index}"
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    )
    return model


def type_name(dtype: Any) -> str:
    return str(onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))).lower()


def signature(feeds: dict[str, Array]) -> str:
    return ", ".join(f"{type_name(x.dtype)}{list(x.shape) or ''} {name}" for name, x in feeds.items())


def noise(*shape: int) -> Array:
    return np.random.default_rng(shape).normal(0, 0.5, shape).astype("f4")


def plain_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return options


def onnxruntime_results(model: onnx.ModelProto, feeds: dict[str, Array]) -> list[Array]:
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), plain_options(), ["CPUExecutionProvider"]
    )
    return session.run(None, feeds)
