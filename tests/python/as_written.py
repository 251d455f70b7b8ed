"""Models whose inputs are given arrays, and what onnxruntime makes of them without its optimizations."""

import onnxruntime
from onnx import helper

from small_models import FLOAT, model_of


def model_for(nodes, feed, constants, output_type=FLOAT):
    inputs = [
        (name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape) for name, array in feed.items()
    ]
    return model_of(nodes, inputs, [("y", output_type, None)], constants)


def as_written(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)[0]
