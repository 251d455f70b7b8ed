"""Compares the operators that sort, scan, scatter and select with onnxruntime, on seeded nodes."""

import os
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import onnx
import pytest
from numpy.typing import DTypeLike
from onnx import helper

from case_builder import Array, Graph
from make_cases import open_session, save_tensors

SEEDS = range(int(os.environ.get("OUTPACE_SEED_FACTOR", "1")))
NODES = 12

T = TypeVar("T")


class Nodes(Graph):
    """Unrelated nodes side by side, with the values of their inputs."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.feed: dict[str, Array] = {}

    def pick(self, *options: T) -> T:
        return options[self.rng.integers(len(options))]

    def shape(self, *extents: int) -> list[int]:
        return [self.pick(*extents) for _ in range(self.pick(1, 2, 2, 3))]

    def axis(self, shape: Sequence[int]) -> int:
        return int(self.rng.integers(-len(shape), len(shape)))

    def numbers(
        self, shape: Sequence[int], low: int = -3, high: int = 3, dtype: DTypeLike | None = None
    ) -> Array:
        dtype = dtype or self.pick(np.float32, np.float32, np.int64)
        return self.rng.integers(low, high + 1, shape).astype(dtype)

    def fed(self, value: Array) -> str:
        name = f"x{len(self.feed)}"
        self.feed[name] = value
        return self.input(name, value.shape, helper.np_dtype_to_tensor_dtype(value.dtype))

    def either(self, value: Array) -> str:
        return self.pick(self.fed, self.const)(value)

    def add(self, op_type: str, *inputs: str, outputs: int = 1, **attributes: object) -> None:
        names = [f"y{len(self.outputs) + index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        self.outputs += [helper.make_empty_tensor_value_info(name) for name in names]


def top_k(g: Nodes) -> None:
    shape = g.shape(1, 3, 70)
    axis = g.axis(shape)
    k = g.i64([g.rng.integers(shape[axis] + 1)])
    g.add("TopK", g.fed(g.numbers(shape)), k, outputs=2, axis=axis, largest=g.pick(0, 1))


def cumulative_sum(g: Nodes) -> None:
    shape = g.shape(0, 1, 3, 5, 40, 40)
    g.add(
        "CumSum", g.fed(g.numbers(shape)), g.i64(g.axis(shape)), exclusive=g.pick(0, 1), reverse=g.pick(0, 1)
    )


def scatter_elements(g: Nodes) -> None:
    data = g.numbers(g.shape(1, 4, 7))
    axis = g.axis(data.shape)
    shape = [g.pick(extent, extent, 1) for extent in data.shape]
    shape[axis] = g.pick(0, 1, 3, 40, 40)
    stored = [g.pick(extent, 1) for extent in shape]
    indices = g.either(g.numbers(stored, -data.shape[axis], data.shape[axis] - 1, np.int64))
    updates = g.fed(g.numbers(shape, -1, 2, data.dtype))
    reduction = g.pick("none", "add", "mul", "min", "max")
    expanded = g.op("Expand", indices, g.i64(shape))
    g.add("ScatterElements", g.fed(data), expanded, updates, axis=axis, reduction=reduction)


def scatter_tuples(g: Nodes) -> None:
    data = g.numbers(g.shape(1, 4, 7))
    extents = data.shape[: g.rng.integers(data.ndim) + 1]
    if g.pick(True, False):
        ranges = [np.arange(extent)[g.rng.integers(extent) :][: g.pick(1, 2, 9)] for extent in extents]
        tuples = np.stack(np.meshgrid(*ranges, indexing="ij"), -1)
    else:
        count = g.pick(0, 2, 50)
        tuples = np.stack([g.numbers([count], -extent, extent - 1, np.int64) for extent in extents], -1)
    updates = g.fed(g.numbers(tuples.shape[:-1] + data.shape[len(extents) :], -1, 2, data.dtype))
    g.add("ScatterND", g.fed(data), g.either(tuples), updates, reduction=g.pick("none", "add", "mul", "max"))


def max_unpool(g: Nodes) -> None:
    x = g.numbers([2, 2, g.pick(1, 3), g.pick(2, 4)], dtype=np.float32)
    indices = g.rng.permutation(4 * x.size)[: x.size].reshape(x.shape)
    g.add("MaxUnpool", g.fed(x), g.either(indices), kernel_shape=[2, g.pick(2, 3)], strides=[2, 2])


def pool_and_unpool(g: Nodes) -> None:
    shape = [2, 2, g.pick(4, 5), g.pick(6, 7)]
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    x = g.rng.permutation(np.prod(shape)).reshape(shape).astype(np.float32)
    g.add("MaxPool", g.fed(x), outputs=2, **window)
    g.add("MaxUnpool", *g.nodes[-1].output, g.i64(shape), **window)


def nonzero(g: Nodes) -> None:
    g.add("NonZero", g.fed(g.numbers(g.shape(0, 1, 3, 3, 9, 9), 0, g.pick(0, 1, 1, 5))))


def compress(g: Nodes) -> None:
    shape = g.shape(1, 3, 9)
    axis = g.pick(None, g.axis(shape))
    length = g.rng.integers((np.prod(shape) if axis is None else shape[axis]) + 1)
    g.add("Compress", g.fed(g.numbers(shape)), g.either(g.numbers([length], 0, 1, np.bool_)), axis=axis)


def unique(g: Nodes) -> None:
    shape = g.shape(1, 2, 3, 11)
    x = g.fed(g.numbers(shape, 0, g.pick(1, 5)))
    g.add("Unique", x, outputs=4, axis=g.pick(None, g.axis(shape)), sorted=g.pick(0, 1))


def non_max_suppression(g: Nodes) -> None:
    images, classes, count = g.pick(1, 2), g.pick(1, 3), g.pick(0, 1, 20, 200, 200)
    boxes = g.fed(g.numbers([images, count, 4], 0, 12, np.float32))
    scores = g.fed(g.numbers([images, classes, count], -2, 30, np.float32))
    settings = [np.array([g.pick(0, 3, 2**62, 2**62)]), np.float32([g.pick(0, 0.25, 0.5)]), np.float32([4])]
    given = [g.either(value) for value in settings[: g.pick(0, 1, 2, 2, 3, 3)]]
    g.add("NonMaxSuppression", boxes, scores, *given, center_point_box=g.pick(0, 1))


FAMILIES = [top_k, cumulative_sum, scatter_elements, scatter_tuples, max_unpool, pool_and_unpool]
FAMILIES += [nonzero, compress, unique, non_max_suppression]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("add_node", FAMILIES)
def test_matches_onnxruntime(
    add_node: Callable[[Nodes], None], seed: int, program: Path, tmp_path: Path
) -> None:
    g = Nodes(f"{add_node.__name__}_{seed}")
    for _ in range(NODES):
        add_node(g)
    path = tmp_path / "model.onnx"
    onnx.save(helper.make_model(g.proto(), ir_version=8, opset_imports=[helper.make_opsetid("", 18)]), path)
    expected = open_session(path).run(None, g.feed)
    data = tmp_path / "test_data_set_0"
    data.mkdir()
    save_tensors(data, "input", g.feed)
    save_tensors(
        data, "output", {value.name: array for value, array in zip(g.outputs, expected, strict=True)}
    )
    command = [program, "verify", tmp_path, "--precision", "fp32"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
