"""Runs the program on models that are easy to get wrong."""

import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import outpace
from case_builder import Case, Graph
from cases import CASES
from make_cases import write_case


def verify(program: Path, folder: Path, *options: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [program, "verify", folder, *options], capture_output=True, text=True, timeout=300, check=False
    )


@pytest.mark.parametrize("build", CASES)
def test_matches_onnxruntime_on_the_cpu(
    build: Callable[[Graph], Case], program: Path, build_folder: Path
) -> None:
    done = verify(program, write_case(build, build_folder / "cases"), "--device", "cpu")
    assert done.returncode == 0, done.stdout + done.stderr


def tensors(data_set: Path, role: str) -> list[np.ndarray]:
    count = len(list(data_set.glob(f"{role}_*.pb")))
    return [numpy_helper.to_array(onnx.load_tensor(data_set / f"{role}_{port}.pb")) for port in range(count)]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 5e-3)])
@pytest.mark.parametrize("build", CASES)
def test_one_loaded_engine_serves_every_data_set(build, precision, tolerance, device, tmp_path):
    if (device, precision) == ("cpu", "fp16"):
        pytest.skip("fp16 needs a GPU")
    folder = write_case(build, tmp_path)
    outpace.compile(folder / "model.onnx", device=device, precision=precision).save(tmp_path / "engine")
    engine = outpace.load(tmp_path / "engine")
    for data_set in folder.glob("test_data_set_*"):
        for actual, expected in zip(
            engine(*tensors(data_set, "input")), tensors(data_set, "output"), strict=True
        ):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
            allowed = tolerance * np.abs(expected).max(initial=0) if expected.dtype.kind == "f" else 0
            np.testing.assert_allclose(actual, expected, rtol=0, atol=allowed)
