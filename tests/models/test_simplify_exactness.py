"""`outpace simplify` may change the last bits of a result, and nothing more. Its check stays small."""

import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from make_cases import open_session

Arrays = dict[str, Any]
F16, F32 = np.float16, np.float32


def save(path: Path, nodes: list[str], inputs: dict[str, Any], constants: Arrays, dtype: Any = F32) -> None:
    """Each node is "OP RESULT OPERAND...", and the last one gives the output."""
    made = [helper.make_node(op, reads, [result]) for op, result, *reads in map(str.split, nodes)]
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        made,
        "test",
        [helper.make_tensor_value_info(name, kind, shape) for name, shape in inputs.items()],
        [helper.make_empty_tensor_value_info(made[-1].output[0])],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()],
    )
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)]), path)


def simplify(program: Path, path: Path, *options: str) -> str:
    command = [str(program), "simplify", str(path), "-o", str(path.with_name("simple.onnx")), *options]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return str(done.stdout + done.stderr)


def assert_same_result(path: Path, feed: Arrays) -> None:
    actual, expected = (
        open_session(file).run(None, feed)[0] for file in (path.with_name("simple.onnx"), path)
    )
    np.testing.assert_allclose(actual, expected, rtol=4 * np.finfo(expected.dtype).eps, strict=True)


ONE = F32([[1]])
DELICATE = {
    "epsilon": (
        ["Gemm p x w", "Add q p a", "Add r q b", "Log y r"],
        -ONE,
        {"w": ONE, "a": ONE, "b": ONE / 1e8},
    ),
    "epsilon after a bias": (["Gemm p x w w", "Add r p b", "Log y r"], -ONE, {"w": ONE, "b": ONE / 1e8}),
    "epsilons": (["Gemm p x w w", "Add r p b", "Log y r"], -ONE, {"w": F32([[1, 1]]), "b": F32([1, 1e-8])}),
    "rounding by addition": (
        ["Gemm p x w", "Add q p a", "Sub y q a"],
        ONE * 2.4,
        {"w": ONE, "a": ONE * 2**23},
    ),
    "sign of zero": (["Add p x a", "Reciprocal y p"], F32([[-0.0]]), {"a": 0 * ONE}),
    "tiny weights": (["Gemm p x w", "Mul y p a"], ONE * 1e30, {"w": ONE / 1e25, "a": ONE / 1e25}),
    "tiny halves": (["Gemm p x w", "Mul y p a"], F16([[6e4]]), {"w": F16([[1e-3]]), "a": F16([[1e-4]])}),
}


@pytest.mark.parametrize("name", DELICATE)
def test_delicate_arithmetic_survives(program: Path, tmp_path: Path, name: str) -> None:
    nodes, x, constants = DELICATE[name]
    save(tmp_path / "m.onnx", nodes, {"x": x.shape}, constants, x.dtype)
    simplify(program, tmp_path / "m.onnx", "--no-check")
    assert_same_result(tmp_path / "m.onnx", {"x": x})


def test_a_sum_of_halves_stays_one_operator(program: Path, tmp_path: Path) -> None:
    save(tmp_path / "m.onnx", ["ReduceSum y x axes"], {"x": [2, 3]}, {"axes": [1]}, F16)
    simplify(program, tmp_path / "m.onnx")
    assert [node.op_type for node in onnx.load(tmp_path / "simple.onnx").graph.node] == ["ReduceSum"]


@pytest.mark.parametrize("options", [[], ["--to", "y"]])
def test_an_input_with_an_initializer_stays_one(program: Path, tmp_path: Path, options: list[str]) -> None:
    model = tmp_path / "m.onnx"
    save(model, ["Gemm p x w", "Mul y p gain"], {"x": [1, 1], "gain": [1, 1]}, {"w": 2 * ONE, "gain": ONE})
    assert "--freeze-initializers" in simplify(program, model, *options)
    assert_same_result(model, {"x": ONE})
    assert_same_result(model, {"x": ONE, "gain": 3 * ONE})
    simplify(program, model, "--freeze-initializers", *options)
    frozen = onnx.load(tmp_path / "simple.onnx").graph
    assert ([port.name for port in frozen.input], len(frozen.node)) == (["x"], 1)


def test_many_open_axes_are_checked_at_small_extents(program: Path, tmp_path: Path) -> None:
    save(tmp_path / "relu.onnx", ["Relu y x"], {"x": list("abcdef")}, {})
    assert "Matches the original at 2x8x8x8x8x8," in simplify(program, tmp_path / "relu.onnx")
    # Small inputs that broadcast to a huge result
    inputs = {f"x{i}": [1, f"n{i}"] + [1] * i for i in range(6)}
    save(tmp_path / "outer.onnx", ["Sum y " + " ".join(inputs)], inputs, {})
    assert "Matches the original at 1x8," in simplify(program, tmp_path / "outer.onnx")


def test_a_length_that_data_decides_starts_from_a_short_sequence(program: Path, tmp_path: Path) -> None:
    nodes = [
        "Size count x",
        "CastLike tokens count zero",
        "Div length tokens speed",
        "Range y zero length step",
    ]
    save(tmp_path / "m.onnx", nodes, {"x": [1, "n"], "speed": []}, {"zero": F32(0), "step": F32(0.01)})
    assert "Matches the original at 1x4, scalar" in simplify(program, tmp_path / "m.onnx")
