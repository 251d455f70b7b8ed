"""Ways in which a model gets slow. Each takes a Branch, and gives what replaces its tensor."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from .surgery import CULPRIT, Branch


class Slowdown(NamedTuple):
    workload: str
    op: str  # it goes behind a node of this type
    place: int
    write: Callable[[Branch], str]
    options: tuple[str, ...] = ()  # of both the planted model and the cured one
    cause: tuple[str, ...] = ()  # options that are the slowdown; without any, the nodes are


def float64_product(b: Branch) -> str:
    wide = b("Cast", b.rows(64), to=TensorProto.DOUBLE)
    product = b("MatMul", wide, b.noise(64, 64).astype(np.float64), culprit=True)
    return b.nudged_by(b("Cast", product, to=TensorProto.FLOAT))


def full_sort(b: Branch) -> str:
    count = int(np.prod(b.shape))
    return b("Reshape", b("TopK", b.rows(count), [count], culprit=True, outputs=2), b.shape)


def long_scan(b: Branch) -> str:
    return b.nudged_by(b("CumSum", b("Tile", b.rows(1), [16, 1]), 0, culprit=True))


def selection(b: Branch) -> str:
    places = b("NonZero", b("Tile", b.x, [8, 1, 1, 1]), culprit=True)
    return b(
        "Add",
        b.x,
        b("Mul", b("Cast", b("Gather", b("Reshape", places, [-1]), 0), to=TensorProto.FLOAT), 1e-6),
    )


def long_loop(b: Branch) -> str:
    step = [helper.make_node("Identity", ["go"], ["go_on"]), helper.make_node("Tanh", ["state"], ["next"])]
    ports = {"turn": TensorProto.INT64, "go": TensorProto.BOOL, "state": TensorProto.FLOAT}
    inputs = [helper.make_tensor_value_info(name, kind, None) for name, kind in ports.items()]
    outputs = [
        helper.make_tensor_value_info("go_on", TensorProto.BOOL, []),
        helper.make_tensor_value_info("next", TensorProto.FLOAT, None),
    ]
    body = helper.make_graph(step, "body", inputs, outputs)
    return b.nudged_by(b("Loop", 40_000, True, b("GlobalAveragePool", b.x), body=body, culprit=True))


def upsampling(b: Branch) -> str:
    large = b("Resize", b.x, "", np.array([1, 1, 6, 6], np.float32), mode="cubic", culprit=True)
    return b.nudged_by(b("Gather", large, np.arange(6 * b.shape[2]), axis=2))


def wide_pool(b: Branch) -> str:
    return b("LpPool", b.x, kernel_shape=[41, 41], pads=[20] * 4, p=3, culprit=True)


def sampling(b: Branch) -> str:
    grid = np.tanh(b.noise(1, 3 * b.shape[2], 3 * b.shape[3], 2))
    return b.nudged_by(b("GridSample", b.x, grid, mode="bicubic", culprit=True))


def scattering(b: Branch) -> str:
    rows = b("Tile", b.rows(1), [4, 1])
    places = np.random.default_rng(0).integers(0, 100, (4 * int(np.prod(b.shape)), 1))
    return b.nudged_by(
        b("ScatterElements", np.zeros((100, 1), np.float32), places, rows, reduction="add", culprit=True)
    )


def random_gather(b: Branch) -> str:
    count = int(np.prod(b.shape))
    places = np.random.default_rng(0).integers(0, count, (1, 16 * count))
    return b.nudged_by(b("GatherElements", b.rows(count), places, axis=1, culprit=True))


def random_numbers(b: Branch) -> str:
    few, many = (
        b("RandomNormal", shape=[178]),
        b("RandomNormalLike", b("Tile", b.x, [4, 1, 1, 1]), culprit=True),
    )
    return b.nudged_by(b("Add", many, b("ReduceMean", few, keepdims=0)))


def recurrence(b: Branch) -> str:
    steps = b("Reshape", b.x, [-1, 1, 64])
    return b.nudged_by(
        b("LSTM", steps, b.noise(1, 1024, 64), b.noise(1, 1024, 256), hidden_size=256, culprit=True)
    )


def large_filter(b: Branch) -> str:
    return b("Conv", b.x, b.noise(b.shape[1], b.shape[1], 13, 13) / 13, pads=[6] * 4, culprit=True)


def tiny_groups(b: Branch) -> str:
    return b(
        "Conv", b.x, b.noise(b.shape[1], 2, 15, 15) / 15, pads=[7] * 4, group=b.shape[1] // 2, culprit=True
    )


def pairwise_distances(b: Branch) -> str:
    rows = b("Tile", b.rows(b.shape[-1]), [16, 1])
    gaps = b("Sub", b("Unsqueeze", rows, [0]), b("Unsqueeze", rows, [1]))
    return b.nudged_by(b("ReduceL1", gaps, axes=[2], culprit=True))


def wide_softmax(b: Branch) -> str:
    scores = b("Mul", b.rows(1), b.noise(1, 1500))
    return b.nudged_by(b("Gather", b("Softmax", scores, axis=0, culprit=True), 0, axis=0))


def powers(b: Branch) -> str:
    return b.nudged_by(b("Pow", b("Abs", b.rows(1)), np.abs(b.noise(1, 400)), culprit=True))


def spectra(b: Branch) -> str:
    return b.nudged_by(b("STFT", b("Reshape", b.x, [1, -1, 1]), 4, "", 512, culprit=True))


def one_hot(b: Branch) -> str:
    classes = b("Cast", b("Mul", b.rows(1), 40.0), to=TensorProto.INT64)
    return b.nudged_by(b("OneHot", classes, 256, np.array([0, 1], np.float32), culprit=True))


def pinned_product(b: Branch) -> str:
    wide = b("MatMul", b("Tile", b.rows(768), [16, 1]), b.noise(768, 8192), culprit=True)
    return b.nudged_by(b("Relu", wide))


def unfused_sum(b: Branch) -> str:
    copies = b("Mul", b("Unsqueeze", b.x, [0]), b.noise(4, 16, 1, 1, 1))
    return b.nudged_by(b("Relu", b("ReduceSum", copies, [0], keepdims=0, culprit=True)))


SLOWDOWNS = {
    "a product in float64": Slowdown("resnet50_b1", "Relu", 1, float64_product),
    "a full sort": Slowdown("mobilenet_v3_b1", "Relu", 0, full_sort),
    "a long scan": Slowdown("mobilenet_v3_b1", "Relu", 1, long_scan),
    "a selection": Slowdown("mobilenet_v3_b1", "Relu", 1, selection),
    "a long loop": Slowdown("mobilenet_v3_b1", "Relu", 2, long_loop),
    "cubic upsampling": Slowdown("resnet50_b1", "Relu", 3, upsampling),
    "a wide pool": Slowdown("resnet50_b1", "Relu", 2, wide_pool),
    "bicubic sampling": Slowdown("resnet50_b1", "Relu", 4, sampling),
    "a scatter with collisions": Slowdown("mobilenet_v3_b1", "Relu", 0, scattering),
    "a random gather": Slowdown("mobilenet_v3_b1", "Relu", 2, random_gather),
    "random numbers": Slowdown("mobilenet_v3_b1", "Relu", 1, random_numbers),
    "a long recurrence": Slowdown("resnet50_b1", "Relu", 10, recurrence),
    "a large filter": Slowdown("resnet50_b1", "Relu", 10, large_filter),
    "groups of two channels": Slowdown("mobilenet_v3_b1", "Relu", 1, tiny_groups),
    "pairwise distances": Slowdown("bert_base_b1", "LayerNormalization", 5, pairwise_distances),
    "a softmax over a wide tensor": Slowdown("bert_base_b1", "LayerNormalization", 8, wide_softmax),
    "many powers": Slowdown("vit_b16_b8", "LayerNormalization", 3, powers),
    "overlapping spectra": Slowdown("mobilenet_v3_b1", "Relu", 4, spectra),
    "a one-hot encoding": Slowdown("mobilenet_v3_b1", "Relu", 4, one_hot),
    "a pinned product": Slowdown(
        "bert_base_b1",
        "LayerNormalization",
        2,
        pinned_product,
        ("--precision=bf16", "--no-check"),
        (f"--keep-fp32={CULPRIT}",),
    ),
    "a sum that is not fused": Slowdown(
        "mobilenet_v3_b1", "Relu", 1, unfused_sum, cause=("--disable=short-reductions",)
    ),
}
