"""Products of 8-bit numbers are exact at every precision."""

import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import outpace

# The operator, the shapes of its operands, and its attributes.
CASES = {
    "long": ("MatMulInteger", (2, 40, 1100), (1100, 72), {}),
    "batched": ("MatMulInteger", (2, 5, 300), (2, 300, 8), {}),
    "vector": ("MatMulInteger", (3, 257), (257,), {}),
    "image": ("ConvInteger", (2, 40, 9, 8), (16, 40, 3, 3), {"pads": [1, 0, 2, 1]}),
    "dilated": ("ConvInteger", (1, 3, 20), (4, 3, 3), {"strides": [2], "dilations": [3]}),
    "grouped": ("ConvInteger", (1, 64, 4, 4), (4, 32, 3, 3), {"group": 2}),
}


def make_case(name, *, scaled=False):
    """Operands so far from their zero points that long sums are beyond float32's integers."""
    op_type, left, right, attributes = CASES[name]
    random = np.random.default_rng(0)
    constants = {
        "w": random.integers(120, 128, right).astype(np.int8),
        "x_zero": np.uint8(255),
        "w_zero": np.int8(-128),
        "scale": np.float32(2**-26),
    }
    nodes = [helper.make_node(op_type, ["x", "w", "x_zero", "w_zero"], ["sums"], **attributes)]
    if scaled:
        nodes += [
            helper.make_node("Cast", ["sums"], ["real"], to=TensorProto.FLOAT),
            helper.make_node("Mul", ["real", "scale"], ["y"]),
            helper.make_node("MatMul", ["y", "ones"], ["z"]),
        ]
        constants["ones"] = np.ones((right[-1], 8), np.float32)
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info("x", TensorProto.UINT8, left)],
        [helper.make_empty_tensor_value_info(nodes[-1].output[0])],
        [numpy_helper.from_array(np.asarray(value), key) for key, value in constants.items()],
    )
    return helper.make_model(graph), random.integers(0, 8, left).astype(np.uint8)


@pytest.mark.parametrize("name", CASES)
def test_sums_are_exact(device, name):
    model, x = make_case(name)
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    for precision in ["fp32"] if device == "cpu" else ["fp32", "tf32", "fp16", "bf16"]:
        for disable in [[]] if device == "cpu" else [[], ["wgmma"], ["wgmma", "mma"]]:
            engine = outpace.compile(model, device=device, precision=precision, check=False, disable=disable)
            np.testing.assert_array_equal(engine(x)[0], expected, f"{precision} {disable}", strict=True)


def test_sums_do_not_overflow_on_their_way_to_a_product_of_halves(device):
    model, x = make_case("long", scaled=True)
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    precision = "fp32" if device == "cpu" else "fp16"
    engine = outpace.compile(model, device=device, precision=precision, check=False, disable=["wgmma", "mma"])
    np.testing.assert_allclose(engine(x)[0], expected, rtol=2e-3)


@pytest.mark.parametrize("name", ["long", "image"])
def test_operands_are_bytes_on_an_h100(program, tmp_path, name):
    onnx.save(make_case(name)[0], tmp_path / "model.onnx")
    command = [program, "inspect", tmp_path, "--plan", "--target", "h100", "--precision", "fp16"]
    plan = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "x int8)" in plan
    assert "int32 = result" in plan
    assert "float" not in plan
