"""oneDNN leaves work undone if OpenMP grants it fewer threads than it asked for."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

from small_models import FLOAT, model_of

SHAPES = {
    "a": (256, 256),
    "b": (256, 256),
    "c": (8, 4096),
    "d": (4096, 8),
    "x": (1, 16, 8, 8, 8),
    "w": (16, 16, 3, 3, 3),
}


def convolved(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3, 4))
    return np.einsum("nczyxijk,fcijk->nfzyx", windows, w)


@pytest.mark.usefixtures("cpu_back_end")
@pytest.mark.parametrize(
    "setting", ["OMP_THREAD_LIMIT=1", "OMP_THREAD_LIMIT=3", "OMP_DYNAMIC=true", "OMP_MAX_ACTIVE_LEVELS=0"]
)
def test_products_are_right_with_fewer_threads(setting, tmp_path):
    nodes = [
        make_node("MatMul", ["a", "b"], ["ab"]),
        make_node("MatMul", ["c", "d"], ["cd"]),
        make_node("Conv", ["x", "w"], ["y"]),
    ]
    inputs = [(name, FLOAT, shape) for name, shape in SHAPES.items()]
    onnx.save(
        model_of(nodes, inputs, [(name, FLOAT, None) for name in ("ab", "cd", "y")]), tmp_path / "model.onnx"
    )
    random = np.random.default_rng(0)
    feed = {name: random.standard_normal(shape, np.float32) for name, shape in SHAPES.items()}
    np.savez(tmp_path / "inputs.npz", **feed)

    name, value = setting.split("=")
    command = [sys.executable, "-m", "outpace", "run", "model.onnx", "--device=cpu", "--threads=8"]
    environment = os.environ | {name: value, "OMP_WAIT_POLICY": "passive"}
    subprocess.run(
        [*command, "--input=inputs.npz", "--output=out"],
        cwd=tmp_path,
        env=environment,
        check=True,
        timeout=120,
    )

    expected = [feed["a"] @ feed["b"], feed["c"] @ feed["d"], convolved(feed["x"], feed["w"])]
    for index, wanted in enumerate(expected):
        np.testing.assert_allclose(np.load(tmp_path / f"out/output_{index}.npy"), wanted, atol=1e-3)
