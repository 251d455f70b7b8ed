"""What of a model's file stays in memory once its engine runs."""

import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx import helper

import outpace
from small_models import FLOAT, model_of, noise

LAYERS, WIDTH = 8, 256


def resident_kibibytes(size):
    """Of each mapping of a file without a name that has this size."""
    pattern = r"/#\d+ \(deleted\)\nSize: +(\d+) kB\n(?:.*\n)*?Rss: +(\d+)"
    mappings = re.findall(pattern, Path("/proc/self/smaps").read_text())
    return [int(resident) for mapped, resident in mappings if int(mapped) * 1024 == size]


@pytest.mark.parametrize("folds", [False, True])
def test_a_file_of_packed_weights_and_biases_is_not_resident(tmp_path, device, folds):
    if device != "cpu":
        pytest.skip("only a CPU computes from a mapped file")
    random = np.random.default_rng(0)
    x = y = random.standard_normal((4, WIDTH), np.float32)
    nodes, constants = [], {"half": np.array(0.5, np.float32)}
    for i in range(LAYERS):
        weights = constants[f"w{i}"] = random.standard_normal((WIDTH, WIDTH), np.float32) / 16
        bias = constants[f"b{i}"] = random.standard_normal(WIDTH, np.float32)
        nodes += [
            helper.make_node("Mul", [f"w{i}", "half"], [f"halved{i}"]),
            helper.make_node("Gemm", [f"x{i}", f"halved{i}" if folds else f"w{i}", f"b{i}"], [f"sum{i}"]),
            helper.make_node("Relu", [f"sum{i}"], [f"x{i + 1}"]),
        ]
        y = np.maximum(y @ (weights / 2 if folds else weights) + bias, 0)
    model = model_of(nodes, [("x0", FLOAT, x.shape)], [(f"x{LAYERS}", FLOAT, x.shape)], constants)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")

    engine = outpace.compile(tmp_path / "model.onnx", device=device)

    assert_allclose(engine(x)[0], y, atol=1e-4)
    assert resident_kibibytes((tmp_path / "weights").stat().st_size) == [0]


def resident_mebibytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20


def test_the_memory_of_one_large_call_is_given_back(cpu_back_end):
    nodes = [helper.make_node("Conv", ["x", "w"], ["wide"]), helper.make_node("Conv", ["wide", "u"], ["y"])]
    constants = {"w": noise(32, 1, 3, 3), "u": noise(1, 32, 3, 3)}
    model = model_of(nodes, [("x", FLOAT, [1, 1, "h", "w"])], [("y", FLOAT, None)], constants)
    engine = outpace.compile(model, device="cpu")
    engine(noise(1, 1, 1000, 1000))
    held = resident_mebibytes()
    for _ in range(100):
        engine(noise(1, 1, 9, 9))
    assert resident_mebibytes() < held - 100


def test_a_dynamic_model_keeps_its_folded_weights_out_of_memory(cpu_back_end):
    nodes = [helper.make_node("Neg", ["w"], ["folded"]), helper.make_node("MatMul", ["x", "folded"], ["y"])]
    weights = noise(2048, 2304)
    model = model_of(nodes, [("x", FLOAT, ["n", 2048])], [("y", FLOAT, None)], {"w": weights})
    engine = outpace.compile(model, device="cpu")
    for rows in (3, 40):
        assert_allclose(engine(noise(rows, 2048))[0], noise(rows, 2048) @ -weights, atol=1e-3)
    assert engine.counters.weight_bytes_prepared == weights.nbytes
    assert resident_kibibytes(weights.nbytes) == [0]
