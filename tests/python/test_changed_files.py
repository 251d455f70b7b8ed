"""A model's file changes while its engine is in use."""

import os

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper

import outpace
from small_models import FLOAT, model_of

ROWS = np.array([0, -1])
FEW, MANY = 100, 5000  # rows, on either side of the size from which a file is mapped


def table(rows, value):
    return np.full((rows, 64), value, np.float32)


def compiled_lookup(folder, rows, device, count="count"):
    """The engine of a table of ones, and the file that holds the table."""
    ports = [("rows", TensorProto.INT64, [count])], [("y", FLOAT, [count, 64])]
    model = model_of(
        [helper.make_node("Gather", ["table", "rows"], ["y"])], *ports, {"table": table(rows, 1)}
    )
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights")
    os.utime(folder / "weights", (0, 0))  # or the next write might fall within the same tick of the clock
    engine = outpace.compile(folder / "model.onnx", device=device)
    assert_array_equal(engine(ROWS)[0], table(2, 1))
    return engine, folder / "weights"


@pytest.mark.parametrize("rows", [MANY, 0])
def test_an_overwritten_file_is_refused(tmp_path, device, rows):
    engine, weights = compiled_lookup(tmp_path, MANY, device)
    table(rows, 2).tofile(weights)
    for use in (lambda: engine(ROWS[:1]), lambda: engine.save(tmp_path / "saved")):
        with pytest.raises(outpace.BadInputError, match="weights' was overwritten"):
            use()


def test_a_small_file_may_be_overwritten(tmp_path, device):
    engine, weights = compiled_lookup(tmp_path, FEW, device)
    table(FEW, 2).tofile(weights)
    assert_array_equal(engine(ROWS[:1])[0], table(1, 1))


def test_a_file_may_be_deleted_and_written_anew(tmp_path, device):
    engine, weights = compiled_lookup(tmp_path, MANY, device)
    weights.unlink()
    assert_array_equal(engine(ROWS)[0], table(2, 1))
    table(MANY, 2).tofile(weights)
    assert_array_equal(engine(ROWS[:1])[0], table(1, 1))


def test_a_gpu_needs_no_file_to_run_a_fixed_shape(tmp_path, device):
    if device != "cuda":
        pytest.skip("a CPU computes from the weights where they are")
    engine, weights = compiled_lookup(tmp_path, MANY, device, count=len(ROWS))
    table(MANY, 2).tofile(weights)
    assert_array_equal(engine(ROWS)[0], table(2, 1))
