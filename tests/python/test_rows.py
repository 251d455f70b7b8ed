"""The batching under Ray's predictor and deployment, which needs no Ray."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper

import outpace
from outpace import _rows
from small_models import FLOAT, identity, model_of, noise, sum_and_difference


@pytest.mark.parametrize("batch", ["batch", 1, 4])
def test_any_number_of_rows_runs(batch):
    engine = outpace.compile(sum_and_difference(shape=(batch, 3)))
    for rows in (1, 4, 9):
        a, b = noise(rows, 3), np.ones((rows, 3), int)
        outputs = _rows.run_rows(engine, _rows.columns_for(engine, {"a": a, "b": b.tolist()}))
        assert_array_equal(outputs["difference"], a - 1, strict=True)


def test_requests_that_are_alike_share_a_run_and_a_bad_one_fails_alone(monkeypatch):
    engine = outpace.compile(identity(TensorProto.INT8, ["batch", "width"]))
    arrays = [np.full(shape, value) for value, shape in enumerate([(1, 2), (1, 3), (4, 2), (1, 3)])]
    arrays[3] += 1000
    shapes, run = [], engine.run
    monkeypatch.setattr(engine, "run", lambda inputs: shapes.append(inputs["x"].shape) or run(inputs))
    *good, bad = _rows.run_together(engine, [{"x": array} for array in arrays])
    assert [result["y"].tolist() for result in good] == [array.tolist() for array in arrays[:3]]
    assert isinstance(bad, outpace.BadInputError)
    assert shapes == [(8, 2), (2, 3), (1, 3), (1, 3)]


def test_refuses_what_has_no_rows():
    engine = outpace.compile(sum_and_difference())
    for b, complaint in [(noise(1, 3), "same number"), (1.0, "same number"), ([[1], [1, 2]], "one array")]:
        with pytest.raises(outpace.BadInputError, match=complaint):
            _rows.columns_for(engine, {"a": noise(2, 3), "b": b})
    total = model_of(
        [helper.make_node("ReduceSum", ["x"], ["y"])], [("x", FLOAT, ["n"])], [("y", FLOAT, [1])]
    )
    with pytest.raises(outpace.UnsupportedError, match="a row for each"):
        _rows.run_rows(outpace.compile(total), {"x": noise(2)})


def test_refuses_a_column_that_would_override_an_initializer():
    model = sum_and_difference()
    model.graph.initializer.append(helper.make_tensor("b", FLOAT, [1, 3], [1, 2, 3]))
    with pytest.raises(outpace.BadInputError, match="'b' has an initializer"):
        _rows.columns_for(outpace.compile(model), {"a": noise(2, 3), "b": noise(2, 3)})
