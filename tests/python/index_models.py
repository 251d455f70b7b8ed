"""A model for each operator that takes indices."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from small_models import FLOAT, model_of, noise

MICROSOFT = "com.microsoft"


class Case(NamedTuple):
    """One node, whose input `indices` is valid. Its element at `place` may be from `lowest` to `highest`."""

    op_type: str
    inputs: dict  # in order; None is an omitted one
    lowest: int
    highest: int
    attributes: dict = {}  # noqa: RUF012
    outputs: int = 1
    opset: int = 21
    place: int = -1

    def feeds(self, number=None):
        feeds = {name: array for name, array in self.inputs.items() if array is not None}
        if number is not None:
            feeds["indices"] = feeds["indices"].copy()
            feeds["indices"].flat[self.place] = number
        return feeds

    def model(self, constant_number=None):
        feeds = self.feeds(constant_number)
        constants = {} if constant_number is None else {"indices": feeds.pop("indices")}
        names = [name if array is not None else "" for name, array in self.inputs.items()]
        results = [f"y{index}" for index in range(self.outputs)]
        node = helper.make_node(self.op_type, names, results, "the/node", **self.attributes)
        ports = [(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for name, x in feeds.items()]
        model = model_of([node], ports, [("y0", FLOAT, None)], constants, self.opset)
        model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
        return model


def longs(*rows):
    return np.array(rows, np.int64)


def ints(*rows):
    return np.array(rows, np.int32)


def scatter(op_type, indices, updates, highest, **attributes):
    inputs = {"data": noise(5, 3), "indices": indices, "updates": noise(*updates, seed=1)}
    return Case(op_type, inputs, -highest - 1, highest, attributes)


def loss(op_type, weights=None, **attributes):
    inputs = {"scores": noise(3, 5), "indices": longs(0, attributes.get("ignore_index", 1), 2)}
    return Case(op_type, inputs | ({} if weights is None else {"weights": weights}), -5, 4, attributes)


def embeddings(which, highest):
    names = [("indices" if name == which else name) for name in ("tokens", "segments", "positions")]
    tables = {"words": noise(9, 4), "places": noise(6, 4), "kinds": noise(2, 4)}
    inputs = {names[0]: ints([0, 1]), names[1]: ints([0, 1]), **tables, "gain": noise(4), "bias": noise(4)}
    inputs |= {"mask": None, names[2]: ints([0, 1])}
    return Case("EmbedLayerNormalization", inputs, 0, highest, {"domain": MICROSOFT}, outputs=2)


ANGLES = {"cosines": noise(6, 2), "sines": noise(6, 2, seed=1)}
CASES = {
    "gather": Case("Gather", {"data": noise(5, 3), "indices": longs([0, 1], [2, 3])}, -5, 4),
    "gather scalar": Case("Gather", {"data": noise(5, 3), "indices": np.array(1)}, -3, 2, {"axis": 1}),
    "gather int32": Case("Gather", {"data": noise(5, 3), "indices": np.ones(40, np.int32)}, -5, 4),
    "gather one row": Case("Gather", {"data": noise(1, 3), "indices": longs(0, 0)}, -1, 0),
    "gather many": Case("Gather", {"data": noise(5), "indices": np.ones(70_001, np.int64)}, -5, 4),
    "elements": Case("GatherElements", {"data": noise(2, 7), "indices": longs([0], [1])}, -7, 6, {"axis": 1}),
    "tuples": Case("GatherND", {"data": noise(5, 3, 2), "indices": longs([4, 0], [1, 1])}, -3, 2),
    "batched tuples": Case(
        "GatherND",
        {"data": noise(2, 6, 3), "indices": longs([5, 0], [1, 1])},
        -6,
        5,
        {"batch_dims": 1},
        place=0,
    ),
    "scatter elements": scatter("ScatterElements", longs([0, 1, 2]), (1, 3), 4),
    "scatter adding": scatter("ScatterElements", ints([0], [1]), (2, 1), 2, axis=1, reduction="add"),
    "scatter tuples": scatter("ScatterND", longs([4, 0], [1, 1]), (2,), 2),
    "scatter rows": scatter("ScatterND", longs([2], [1]), (2, 3), 4, reduction="mul"),
    "unpool": Case(
        "MaxUnpool",
        {"x": noise(1, 1, 1, 2), "indices": longs([[[1, 2]]])},
        0,
        7,
        {"kernel_shape": [2, 2], "strides": [2, 2]},
    ),
    "align": Case(
        "RoiAlign",
        {"x": noise(3, 1, 4, 4), "regions": np.float32([[0, 0, 2, 2]] * 2), "indices": longs(0, 1)},
        0,
        2,
        {"sampling_ratio": 1},
    ),
    "region pool": Case(
        "MaxRoiPool",
        {"x": noise(3, 1, 4, 4), "indices": np.float32([[1, 0, 0, 2, 2]])},
        0,
        2,
        {"pooled_shape": [1, 1]},
        place=0,
    ),
    "likelihood": loss("NegativeLogLikelihoodLoss", np.float32([1, 2, 3, 4, 5])),
    "entropy": loss("SoftmaxCrossEntropyLoss", ignore_index=-100),
    "reverse": Case("ReverseSequence", {"x": noise(4, 2), "indices": longs(1, 2)}, 0, 4),
    "recurrent": Case(
        "RNN",
        {"x": noise(3, 2, 2), "w": noise(1, 2, 2), "r": noise(1, 2, 2), "b": None, "indices": ints(1, 2)},
        0,
        3,
        {"hidden_size": 2},
    ),
    "cache": Case(
        "TensorScatter",
        {"cache": noise(2, 6, 2), "new": noise(2, 2, 2), "indices": longs(0, 1)},
        0,
        4,
        opset=24,
    ),
    "rotary": Case(
        "RotaryEmbedding", {"x": noise(1, 1, 2, 4), **ANGLES, "indices": longs([0, 1])}, 0, 5, opset=23
    ),
    "rotary of microsoft": Case(
        "RotaryEmbedding",
        {"x": noise(1, 1, 2, 4), "indices": longs([0, 1]), **ANGLES},
        0,
        5,
        {"domain": MICROSOFT},
    ),
    "tokens": embeddings("tokens", 8),
    "segments": embeddings("segments", 1),
    "positions": embeddings("positions", 5),
    "quantized": Case(
        "GatherBlockQuantized",
        {"data": np.arange(80, dtype=np.uint8).reshape(5, 16), "indices": longs(0, 1), "scales": noise(5, 1)},
        -5,
        4,
        {"domain": MICROSOFT, "bits": 8, "block_size": 16},
    ),
    "grouped attention": Case(
        "GroupQueryAttention",
        {name: noise(1, 1, 8) for name in "qkv"}
        | {name: noise(1, 1, 4, 8) for name in ("keys", "values")}
        | {"indices": ints(1), "total": np.array(4, np.int32)},
        0,
        3,
        {"domain": MICROSOFT, "num_heads": 1, "kv_num_heads": 1},
        outputs=3,
    ),
}

TABLE = noise(10, 4)
IDS = ("ids", TensorProto.INT64, ["count"])


def look_up(ids="ids", result="rows", name="lookup"):
    return helper.make_node("Gather", ["table", ids], [result], name)


def with_table(nodes, inputs=(IDS,), outputs=(("rows", FLOAT, None),), **constants):
    constants = {name: np.asarray(value) for name, value in constants.items()}
    return model_of(nodes, inputs, outputs, {"table": TABLE, **constants})


def subgraph(nodes, inputs, outputs):
    return model_of(nodes, inputs, outputs).graph
