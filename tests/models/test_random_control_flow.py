"""Seeded nests of branches, loops and sizes that depend on data, against onnxruntime."""

import os
import subprocess
from pathlib import Path

import numpy as np
from onnx import TensorProto

from case_builder import INT64, Case, Graph
from make_cases import write_case

BOOL = TensorProto.BOOL
WIDTH = 4
SEEDS = int(20 * float(os.environ.get("OUTPACE_TEST_CASES", "1")))


def pick(g: Graph, values: list[str]) -> str:
    return values[max(g.rng.integers(len(values), size=2))]


def subgraph(g: Graph, role: str) -> Graph:
    prefix = f"{g.prefix}{role}{len(g.nodes)}_"
    return Graph(g.name + prefix, prefix=prefix)


def first_exceeds(g: Graph, x: str, bound: float) -> str:
    return g.op("Greater", g.op("Gather", x, g.i64(0)), g.f32(bound))


def mean_of_a_prefix(g: Graph, values: list[str]) -> str:
    positive = g.op("Cast", g.op("Greater", pick(g, values), g.f32(0.1)), to=INT64)
    end = g.op("Add", g.op("ReduceSum", positive), g.i64([1]))
    prefix = g.op("Slice", pick(g, values), g.i64([0]), end)
    return g.op("Add", pick(g, values), g.op("ReduceMean", prefix))


def branch(g: Graph, values: list[str], depth: int) -> str:
    sides = [subgraph(g, role) for role in ("then", "else")]
    for side in sides:
        side.output(grow(side, values, depth), [WIDTH])
    condition = first_exceeds(g, pick(g, values), 0.1)
    return g.op("If", condition, then_branch=sides[0].proto(), else_branch=sides[1].proto())


def loop(g: Graph, values: list[str], depth: int) -> str:
    body = subgraph(g, "body")
    step = body.input(body.prefix + "step", [], INT64)
    more = body.input(body.prefix + "more", [], BOOL)
    first, second = (body.input(body.prefix + name, [WIDTH]) for name in ("first", "second"))
    phase = body.op(
        "Sin", body.op("Add", body.op("Cast", step, to=TensorProto.FLOAT), body.f32(range(WIDTH)))
    )
    result = body.op("Mul", grow(body, [*values, phase, second, first], depth), body.f32(0.2))
    breaks = g.rng.random() < 0.4
    body.output(first_exceeds(body, result, -0.1) if breaks else body.op("Identity", more), [], BOOL)
    for name in (result, first, result):
        body.output(body.op("Identity", name), [WIDTH])
    counts = [g.i64(1), g.i64(3), "count", g.i64(140 if depth == 0 else 5)]
    start = (counts[g.rng.integers(4)], g.const(np.array(True)), pick(g, values), g.f32(np.zeros(WIDTH)))
    _, previous, history = g.op_with_outputs(3, "Loop", *start, body=body.proto())
    return g.op("Add", previous, g.op("ReduceMean", history, axes=[0], keepdims=0))


def grow(g: Graph, given: list[str], depth: int, nodes: int = 3) -> str:
    values = list(given)
    for _ in range(nodes):
        kind = g.rng.integers(5 if depth > 0 else 3)
        if kind == 0:
            values.append(g.op("Tanh", g.linear(pick(g, values), WIDTH, WIDTH)))
        elif kind == 1:
            values.append(g.op("Sub", pick(g, values), pick(g, values)))
        elif kind == 2:
            values.append(mean_of_a_prefix(g, values))
        else:
            values.append((branch if kind == 3 else loop)(g, values, depth - 1))
    return g.op("Tanh", g.op("Sum", *values[-nodes:]))


def write_nest(seed: int, folder: Path) -> Path:
    def build(g: Graph) -> Case:
        """Three nodes to a graph, and two levels of subgraphs."""
        g.input("count", [], INT64)
        g.output(grow(g, [g.input("x", [WIDTH])], depth=2), [WIDTH])
        data_sets = [[np.array(count), g.normal(WIDTH)] for count in (2, 2, 4)]
        return Case([*data_sets, data_sets[0]], has_reference=False)

    build.__name__ = f"nest_{seed}"
    return write_case(build, folder)


def test_nests_match_onnxruntime(program: Path, tmp_path: Path) -> None:
    folders = [write_nest(seed, tmp_path) for seed in range(SEEDS)]
    command: list[str | Path] = [program, "verify", *folders, "--precision", "fp32", "--no-tune"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
