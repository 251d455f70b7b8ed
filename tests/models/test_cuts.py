"""Sizes and branches that depend on data, and long loops, against onnxruntime on the default device."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from case_builder import FLOAT, INT64, Case, Graph
from cases import unary_branch
from make_cases import write_case

BOOL = TensorProto.BOOL


def loop_body(prefix: str) -> tuple[Graph, str, str]:
    body = Graph(prefix, prefix=prefix)
    return body, body.input(f"{prefix}step", [], INT64), body.input(f"{prefix}more", [], BOOL)


def count_above(g: Graph, x: str, bound: float) -> str:
    above = g.op("Cast", g.op("Greater", x, g.f32(bound)), to=INT64)
    return g.op("Reshape", g.op("ReduceSum", above, keepdims=0), g.i64([1]))


def branches_of_two_shapes(g: Graph) -> Case:
    """An input decides the shape of the output."""
    g.input("x", [3])
    doubled = Graph("doubled", prefix="then_")
    doubled.output(doubled.op("Concat", "x", "x", axis=0), [6])
    flag = g.input("flag", [], BOOL)
    g.output(g.op("If", flag, then_branch=doubled.proto(), else_branch=unary_branch("Abs", "x")), ["n"])
    return Case([[g.normal(3), np.array(value)] for value in (True, False)])


def sizes_from_sizes(g: Graph) -> Case:
    """Each count decides the tensor that the next is taken from."""
    x = g.linear(g.input("x", [12, 4]), 4, 2)
    for bound in (-0.5, 0.0, 0.3):
        count = count_above(g, g.op("Gather", x, g.i64(0), axis=1), bound)
        x = g.linear(g.op("Slice", x, g.i64([0]), count), 2, 2)
    g.output(x, ["n", 2])
    positions = g.op("Range", g.i64(0), g.op("Squeeze", count), g.i64(1))
    g.output(positions, ["n"], INT64)
    return Case([[g.normal(12, 4, mean=mean)] for mean in (0, 0, 1, -1, 3, -3)])


def detector(g: Graph) -> Case:
    """Each class keeps its confident boxes and suppresses among them."""
    features = g.op("Relu", g.conv(g.input("image", [1, 3, 8, 8]), 3, 8, 3))
    scores = g.op("Reshape", g.conv(features, 8, 3, 1), g.i64([3, 64]))
    corners = g.op("Transpose", g.op("Reshape", g.conv(features, 8, 4, 1), g.i64([4, 64])))
    found = []
    for label in range(3):
        row = g.op("Gather", scores, g.i64(label))
        confident = g.op("Squeeze", g.op("NonZero", g.op("Greater", row, g.f32(0.5))), g.i64([0]))
        boxes = g.op("Gather", corners, confident)
        batch = g.op("Unsqueeze", boxes, g.i64([0]))
        ranks = g.op("Unsqueeze", g.op("Gather", row, confident), g.i64([0, 1]))
        kept = g.op("NonMaxSuppression", batch, ranks, g.i64([50]), g.f32([0.3]))
        found.append(g.op("Gather", boxes, g.op("Gather", kept, g.i64(2), axis=1)))
    g.output(g.op("Concat", *found, axis=0), ["n", 4])
    return Case([[g.normal(1, 3, 8, 8, std=std)] for std in (1, 0, 3, 1)], has_reference=False)


def loops_in_a_loop(g: Graph) -> Case:
    """The inner count grows with the outer step, and the outer loop ends on data."""
    inner, _, more = loop_body("inner_")
    inner.output(inner.op("Identity", more), [], BOOL)
    inner.output(inner.op("Tanh", inner.linear(inner.input("h", [1, 3]), 3, 3)), [1, 3])
    outer, step, more = loop_body("outer_")
    h = outer.op("Loop", step, more, outer.input("state", [1, 3]), body=inner.proto())
    total = outer.op("Add", outer.input("total", []), outer.op("ReduceL1", h, keepdims=0))
    outer.output(outer.op("Less", total, "limit"), [], BOOL)
    outer.output(h, [1, 3])
    outer.output(total, [])
    outer.output(outer.op("Neg", h), [1, 3])
    start = (g.input("count", [], INT64), g.const(np.array(True)), g.input("x", [1, 3]), g.f32(0))
    g.input("limit", [])
    for name, dims in zip(
        g.op_with_outputs(3, "Loop", *start, body=outer.proto()), ([1, 3], [], ["n", 1, 3]), strict=True
    ):
        g.output(name, dims)
    data = [
        [np.array(n), g.normal(1, 3), np.array(limit, np.float32)] for n, limit in ((9, 6), (4, 99), (40, 20))
    ]
    return Case(data, has_reference=False)


def ragged_sequence(g: Graph) -> Case:
    """Each iteration appends as much of a row as the row's own values say."""
    body, step, more = loop_body("body_")
    body.inputs.append(onnx.helper.make_tensor_sequence_value_info("parts", FLOAT, None))
    row = body.op("Gather", "x", step)
    part = body.op("Slice", body.op("Exp", row), body.i64([0]), count_above(body, row, 0))
    body.output(body.op("Identity", more), [], BOOL)
    longer = body.op("SequenceInsert", "parts", part)
    body.outputs.append(onnx.helper.make_tensor_sequence_value_info(longer, FLOAT, None))
    rows = g.op("Squeeze", g.dim(g.input("x", ["rows", 3]), 0))
    parts = g.op("Loop", rows, g.const(np.array(True)), g.op("SequenceEmpty"), body=body.proto())
    g.output(g.op("ConcatFromSequence", parts, axis=0), ["n"])
    g.output(g.op("SequenceAt", parts, g.input("which", [], INT64)), ["m"])
    return Case([[g.normal(rows, 3), np.array(-2)] for rows in (5, 100, 5)], has_reference=False)


def long_reversed_scan(g: Graph) -> Case:
    """It runs along the last axis, from its end."""
    body = Graph("body", prefix="body_")
    state = body.op("Tanh", body.op("Add", body.input("state", [2]), body.input("element", [2])))
    body.output(state, [2])
    body.output(body.op("Neg", state), [2])
    layout = {f"scan_{side}_{what}": [1] for side in ("input", "output") for what in ("axes", "directions")}
    last, history = g.op_with_outputs(
        2, "Scan", g.f32([0, 1]), g.input("x", [2, 1500]), body=body.proto(), num_scan_inputs=1, **layout
    )
    g.output(last, [2])
    g.output(history, [2, 1500])
    return Case([[g.normal(2, 1500)]], has_reference=False)


def long_lstm(g: Graph) -> Case:
    """The second item of the batch ends early."""
    weights = [g.const(g.normal(*shape, std=0.3)) for shape in ((2, 32, 4), (2, 32, 8), (2, 64))]
    inputs = (g.input("x", [5000, 2, 4]), *weights, g.input("lengths", [2], TensorProto.INT32))
    outputs = g.op_with_outputs(3, "LSTM", *inputs, hidden_size=8, direction="bidirectional")
    for name, dims in zip(outputs, ([5000, 2, 2, 8], [2, 2, 8], [2, 2, 8]), strict=True):
        g.output(name, dims)
    return Case([[g.normal(5000, 2, 4), np.array([5000, 1234], np.int32)]], has_reference=False)


def run(program: Path, *arguments: str | Path) -> str:
    done = subprocess.run([program, *arguments], capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "build",
    [
        branches_of_two_shapes,
        sizes_from_sizes,
        detector,
        loops_in_a_loop,
        ragged_sequence,
        long_reversed_scan,
        long_lstm,
    ],
)
def test_matches_onnxruntime(build: Callable[[Graph], Case], program: Path, tmp_path: Path) -> None:
    run(program, "verify", write_case(build, tmp_path), "--precision", "fp32")


@pytest.mark.parametrize("channels", [4, 4096])
def test_boxes_are_suppressed_once(channels: int, program: Path, tmp_path: Path) -> None:
    """The wider head costs too much at the count's capacity, so the host reads the count before it."""

    def many_boxes(g: Graph) -> Case:
        """Few of them pass the threshold."""
        boxes, scores = g.input("boxes", [1, 2000, 4]), g.input("scores", [1, 40, 2000])
        kept = g.op("NonMaxSuppression", boxes, scores, g.i64([100]), g.f32([0.5]), g.f32([3]))
        g.output(g.linear(g.op("Cast", kept, to=FLOAT), 3, channels), ["n", channels])
        return Case([[g.normal(1, 2000, 4), g.normal(1, 40, 2000)]], has_reference=False)

    folder, report = write_case(many_boxes, tmp_path), tmp_path / "report.json"
    run(program, "bench", folder, "--precision", "fp32", "--steps", "--duration", "0.01", "--json", report)
    assert [step["kind"] for step in json.loads(report.read_text())["steps"]].count("suppress") == 1


def test_every_command_takes_a_model_with_cuts(program: Path, tmp_path: Path) -> None:
    model = write_case(sizes_from_sizes, tmp_path) / "model.onnx"
    engine, report = tmp_path / "model.engine", tmp_path / "report.json"
    assert run(program, "inspect", model).count("depends on data") == 3
    assert "Segment 1" in run(program, "inspect", model, "--plan")
    assert "1 segment built" in run(program, "build", model, "-o", engine, "--precision", "fp32")
    run(program, "verify", engine)
    run(program, "simplify", model, "-o", tmp_path / "simple.onnx")
    run(program, "diff", engine, tmp_path / "simple.onnx", "--precision", "fp32", "--duration", "0.05")
    run(program, "trtexec", f"--loadEngine={engine}", "--duration=0", "--warmUp=0", "--dumpProfile")
    for command in ("bench", "explain"):
        assert "depends on data" in run(program, command, engine, "--duration", "0.05", "--json", report)
        cuts = json.loads(report.read_text())["cuts"]
        assert [cut["op"] for cut in cuts] == ["Slice"] * 3
    findings = {finding["kind"]: finding for finding in json.loads(report.read_text())["findings"]}
    assert findings["cuts"]["nodes"] == [cut["node"] for cut in cuts]
