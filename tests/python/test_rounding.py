"""Rewrites and kernels change the last bits of a result, and nothing more."""

import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import outpace
from as_written import as_written, model_for

LOG, FLOOR, INVERSE = ("Log",), ("Floor",), ("Reciprocal",)
SAME = ("MatMul", np.eye(8))
TENTH_OF_41 = np.float32(41) * np.float32(0.1)

# Each step is an operator and its constant operands, applied to the result so far.
FORMULAS = {
    "epsilon": [("Add", 1), ("Add", 1e-8), LOG],
    "epsilon after a scale": [("Add", 1), ("Div", 2), ("Add", 1e-8), LOG],
    "epsilon after a product": [SAME, ("Add", [1] * 8), ("Add", np.linspace(1e-8, 2e-8, 8)), LOG],
    "epsilon alone": [("Mul", 0.5), ("Add", 0.5), ("Add", 1e-8), ("Mul", 1e8)],
    "rounding by a shift": [("Add", 1e6), ("Sub", 1e6)],
    "quotient at a pole": [("Div", 41), ("Sub", 1), INVERSE],
    "quotient before a product": [("Div", 41), SAME, FLOOR],
    "quotient before a maximum": [SAME, ("Div", 41), ("ReduceMax",), FLOOR],
    "quotient before an exponential": [SAME, ("Div", 41), ("Sub", 1), ("Exp",), FLOOR],
    "difference of equal products": [("Mul", 0.1), ("Sub", TENTH_OF_41), INVERSE],
    "signed zero": [("Add", 0), INVERSE],
    "half power": [("Sub", np.inf), ("Pow", -0.5)],
    "overflow": [("Mul", 1e33), ("Mul", 1e6), ("Mul", 1e-6)],
    "huge weights": [
        ("Mul", [1] + [0] * 7),
        ("MatMul", np.eye(8) * [1, *[-3e38] * 7]),
        ("Mul", np.arange(2, 10)),
    ],
    "tiny weights": [("Mul", 1e30), ("MatMul", np.eye(8) * 1e-20), ("Mul", np.linspace(1e-30, 2e-30, 8))],
}


def chain(steps):
    names = ["x", *(f"t{index}" for index in range(len(steps) - 1)), "y"]
    nodes, constants = [], {}
    for (op_type, *operands), source, result in zip(steps, names, names[1:], strict=False):
        own = {f"{result}_{index}": np.float32(operand) for index, operand in enumerate(operands)}
        nodes.append(make_node(op_type, [source, *own], [result]))
        constants |= own
    return nodes, constants


def assert_same(model, feed, device):
    actual = outpace.compile(model, device=device, precision="fp32").run(feed)[0]
    np.testing.assert_allclose(actual, as_written(model, feed), rtol=1e-5)


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_formula_is_computed_as_written(device, formula):
    nodes, constants = chain(FORMULAS[formula])
    feed = {"x": np.float32([[-1, 41, -0.0, 0.01, 0.3, 2, 5, 7]])}
    assert_same(model_for(nodes, feed, constants), feed, device)


@pytest.mark.parametrize("width", [7, 56, 896])
def test_a_flat_row_centres_to_zero(device, width):
    feed = {"x": np.arange(256, dtype=np.float32)[:, None].repeat(width, 1)}
    nodes = [make_node("LayerNormalization", ["x", "gain"], ["y"], epsilon=1e-12)]
    model = model_for(nodes, feed, {"gain": np.ones(width, np.float32)})
    assert not outpace.compile(model, device=device).run(feed)[0].any()


def test_the_average_of_a_grey_level_is_that_level(device):
    feed = {"x": np.arange(256, dtype=np.float32).repeat(121).reshape(1, 256, 11, 11)}
    nodes = [
        make_node("AveragePool", ["x"], ["mean"], kernel_shape=[11, 11]),
        make_node("Floor", ["mean"], ["y"]),
    ]
    (levels,) = outpace.compile(model_for(nodes, feed, {}), device=device).run(feed)
    assert levels.ravel().tolist() == list(range(256))


def test_a_filter_of_quarters_is_exact(device):
    random = np.random.default_rng(0)
    feed = {"x": np.float32(random.integers(0, 20, (1, 32, 24, 24)))}
    weights = np.float32(random.integers(1, 9, (32, 32, 3, 3)) / 4)
    nodes = [make_node("Conv", ["x", "w"], ["sums"], pads=[1] * 4), make_node("Floor", ["sums"], ["y"])]
    assert_same(model_for(nodes, feed, {"w": weights}), feed, device)


def test_a_scale_is_not_folded_into_float16_weights(device):
    feed = {"x": np.float16([[0.01, 0.01]])}
    nodes = [make_node("MatMul", ["x", "w"], ["sums"]), make_node("Mul", ["sums", "scale"], ["y"])]
    constants = {"w": np.full((2, 2), 500, np.float16), "scale": np.float16([200, 150])}
    model = model_for(nodes, feed, constants, TensorProto.FLOAT16)
    np.testing.assert_allclose(outpace.compile(model, device=device).run(feed)[0], [[2000, 1500]], rtol=2e-3)


def test_integers_keep_every_digit(device):
    feed = {"x": np.full(4096, 10**6, np.int32)}
    assert_same(model_for([make_node("ReduceMean", ["x"], ["y"])], feed, {}, TensorProto.INT32), feed, device)
    feed = {"base": np.float32([-1]), "exponent": np.int64([2**24 + 1])}
    assert_same(model_for([make_node("Pow", list(feed), ["y"])], feed, {}), feed, device)


@pytest.mark.usefixtures("cpu_back_end")
@pytest.mark.parametrize("ending", [[("Div", 41), FLOOR], [("Div", 41), ("Sub", 1), ("Add", 1e-8), LOG]])
def test_simplify_folds_nothing_that_would_be_magnified(ending, program, tmp_path):
    nodes, constants = chain([("Conv", np.ones((2, 1, 1, 1))), *ending])
    feed = {"x": np.full((1, 1, 2, 2), 41, np.float32)}
    model = model_for(nodes, feed, constants)
    onnx.save(model, tmp_path / "model.onnx")
    subprocess.run(
        [program, "simplify", "model.onnx", "-o", "simple.onnx", "--no-check"], cwd=tmp_path, check=True
    )
    np.testing.assert_array_equal(
        as_written(onnx.load(tmp_path / "simple.onnx"), feed), as_written(model, feed)
    )
