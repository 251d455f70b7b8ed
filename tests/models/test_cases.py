"""Runs the program on models that are easy to get wrong."""

import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto

from case_builder import Case, Graph
from cases import CASES, unary_branch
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


def branches_of_two_shapes(g: Graph) -> Case:
    """An input's value decides the output's shape."""
    g.input("x", [3])
    doubled = Graph("doubled", prefix="then_")
    doubled.output(doubled.op("Concat", "x", "x", axis=0), [6])
    flag = g.input("flag", [], TensorProto.BOOL)
    g.output(g.op("If", flag, then_branch=doubled.proto(), else_branch=unary_branch("Abs", "x")), ["n"])
    return Case([[g.normal(3), np.array(value)] for value in (True, False)])


def loop_counted_by_an_input(g: Graph) -> Case:
    """An input's value decides how often the body runs."""
    body = Graph("body", prefix="body_")
    body.input("step", [], TensorProto.INT64)
    body.output(body.op("Identity", body.input("more", [], TensorProto.BOOL)), [], TensorProto.BOOL)
    body.output(body.op("Tanh", body.input("state", [3])), [3])
    count = g.input("count", [], TensorProto.INT64)
    g.output(g.op("Loop", count, g.const(np.array(True)), g.input("x", [3]), body=body.proto()), [3])
    return Case([[np.array(2, np.int64), g.normal(3)]])


@pytest.mark.parametrize(
    ("build", "op_type"), [(branches_of_two_shapes, "If"), (loop_counted_by_an_input, "Loop")]
)
def test_refuses_control_flow_on_data(
    build: Callable[[Graph], Case], op_type: str, program: Path, tmp_path: Path
) -> None:
    done = verify(program, write_case(build, tmp_path), "--device", "cpu")
    assert done.returncode == 2
    assert op_type in done.stderr.replace(str(tmp_path), "")
