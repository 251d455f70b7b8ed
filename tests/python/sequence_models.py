"""Small models of sequences, with a function that makes a call's inputs."""

import numpy as np
from onnx import TensorProto, helper
from onnx.helper import make_node

from small_models import FLOAT, model_of, noise

INT32, INT64, BOOL = TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL
HEADS, SHARED, SIZE, WIDTH = 4, 2, 16, 64
MICROSOFT = "com.microsoft"


def with_microsoft(model):
    model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
    return model


def integers(*numbers):
    return np.array(numbers, np.int64)


def decoder(spelling):
    """One layer with a cache, whose attention is spelled out or is one operator."""
    constants = {
        "embedding": noise(50, WIDTH, seed=1),
        "to_query": noise(WIDTH, WIDTH, seed=2) / 8,
        "to_key": noise(WIDTH, SHARED * SIZE, seed=3) / 8,
        "to_value": noise(WIDTH, SHARED * SIZE, seed=4) / 8,
    }
    nodes = [make_node("Gather", ["embedding", "ids"], ["x"])]
    nodes += [make_node("MatMul", ["x", f"to_{part}"], [part]) for part in ("query", "key", "value")]
    pasts, presents = (
        [f"{when}.0.{part}" for part in ("key", "value")] for when in ("past_key_values", "present")
    )
    more, extra = SPELLINGS[spelling](pasts, presents)
    inputs = [("ids", INT64, ["batch", "new"]), ("mask", INT64, ["batch", "total"])]
    inputs += [(name, FLOAT, ["batch", SHARED, "past", SIZE]) for name in pasts]
    outputs = [("y", FLOAT, None), *((name, FLOAT, ["batch", SHARED, "total", SIZE]) for name in presents)]
    return with_microsoft(model_of(nodes + more, inputs, outputs, constants | extra, opset=23))


def spelled_out(pasts, presents):
    constants = {
        "by_head": integers(0, 0, -1, SIZE),
        "merged": integers(0, 0, WIDTH),
        "repeats": integers(1, 1, HEADS // SHARED, 1, 1),
        "by_query_head": integers(0, HEADS, -1, SIZE),
        "third": integers(2),
        "middle": integers(1, 2),
        "hidden": np.float32(-1e4),
        "zero": np.float32(0),
    }
    nodes = []
    for part in ("query", "key", "value"):
        nodes += [
            make_node("Reshape", [part, "by_head"], [f"{part}_split"]),
            make_node("Transpose", [f"{part}_split"], [f"{part}_heads"], perm=[0, 2, 1, 3]),
        ]
    for part, past, present in zip(("key", "value"), pasts, presents, strict=True):
        nodes += [
            make_node("Concat", [past, f"{part}_heads"], [present], axis=2),
            make_node("Unsqueeze", [present, "third"], [f"{part}_alone"]),
            make_node("Expand", [f"{part}_alone", "repeats"], [f"{part}_repeated"]),
            make_node("Reshape", [f"{part}_repeated", "by_query_head"], [f"{part}s"]),
        ]
    nodes += [
        make_node("Transpose", ["keys"], ["columns"], perm=[0, 1, 3, 2]),
        make_node("MatMul", ["query_heads", "columns"], ["scores"]),
        make_node("Cast", ["mask"], ["flags"], to=BOOL),
        make_node("Unsqueeze", ["flags", "middle"], ["visible"]),
        make_node("Where", ["visible", "zero", "hidden"], ["bias"]),
        make_node("Add", ["scores", "bias"], ["logits"]),
        make_node("Softmax", ["logits"], ["weights"]),
        make_node("MatMul", ["weights", "values"], ["mixed"]),
        make_node("Transpose", ["mixed"], ["by_time"], perm=[0, 2, 1, 3]),
        make_node("Reshape", ["by_time", "merged"], ["y"]),
    ]
    return nodes, constants


def standard(pasts, presents):
    nodes = [
        make_node("Cast", ["mask"], ["flags"], to=BOOL),
        make_node("Shape", ["ids"], ["new"], start=1),
        make_node("Concat", ["new", "one"], ["column"], axis=0),
        make_node("Unsqueeze", ["flags", "middle"], ["row"]),
        make_node("Expand", ["row", "column"], ["visible"]),
        make_node(
            "Attention",
            ["query", "key", "value", "visible", *pasts],
            ["y", *presents],
            is_causal=1,
            q_num_heads=HEADS,
            kv_num_heads=SHARED,
        ),
    ]
    return nodes, {"middle": integers(1, 2), "one": integers(1)}


def grouped(pasts, presents):
    angles = np.arange(600, dtype=np.float32)[:, None] * 0.7 ** np.arange(SIZE // 2, dtype=np.float32)
    nodes = [
        make_node("ReduceSum", ["mask", "one"], ["counts"], keepdims=0),
        make_node("Sub", ["counts", "one"], ["wide_last"]),
        make_node("Cast", ["wide_last"], ["last"], to=INT32),
        make_node("Shape", ["mask"], ["wide_total"], start=1),
        make_node("Cast", ["wide_total"], ["total"], to=INT32),
        make_node(
            "GroupQueryAttention",
            ["query", "key", "value", *pasts, "last", "total", "cos", "sin"],
            ["y", *presents],
            domain=MICROSOFT,
            num_heads=HEADS,
            kv_num_heads=SHARED,
            do_rotary=1,
        ),
    ]
    return nodes, {"one": integers(1), "cos": np.cos(angles), "sin": np.sin(angles)}


SPELLINGS = {"spelled out": spelled_out, "Attention": standard, "GroupQueryAttention": grouped}


def decoder_inputs(batch, new, past, seed=0):
    ids = np.random.default_rng(seed).integers(0, 50, (batch, new))
    caches = {
        f"past_key_values.0.{part}": noise(batch, SHARED, past, SIZE, seed=seed + len(part))
        for part in ("key", "value")
    }
    return {"ids": ids, "mask": np.ones((batch, past + new), np.int64), **caches}


def recurrent(op_type, with_lengths=False, direction="bidirectional"):
    gates, directions = {"RNN": 1, "GRU": 3, "LSTM": 4}[op_type], 2 if direction == "bidirectional" else 1
    constants = {
        "w": noise(directions, gates * 8, 5, seed=1) / 2,
        "r": noise(directions, gates * 8, 8, seed=2) / 3,
    }
    node = make_node(
        op_type,
        ["x", "w", "r", "", "lengths" if with_lengths else "", "first"],
        ["y", "last"],
        hidden_size=8,
        direction=direction,
    )
    inputs = [("x", FLOAT, ["time", "batch", 5]), ("first", FLOAT, [directions, "batch", 8])]
    inputs += [("lengths", INT32, ["batch"])] if with_lengths else []
    return model_of([node], inputs, [("y", FLOAT, None), ("last", FLOAT, None)], constants)
