"""Holds `outpace simplify` to onnx.checker and onnxruntime, with its own check switched off."""

import subprocess
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from case_builder import FLOAT, INT64, Array, Case, Graph
from cases import CASES, INT64_MAX
from make_cases import open_session, save_model

Build = Callable[[Graph], Case]


class Model:
    """A case's model on disk, and what the program makes of it."""

    def __init__(self, program: Path, folder: Path, build: Build) -> None:
        graph = Graph(build.__name__)
        self.case = build(graph)
        self.program, self.path, self.result = program, folder / "model.onnx", folder / "simple.onnx"
        opsets = [helper.make_opsetid("", self.case.opset), helper.make_opsetid("com.example", 1)]
        self.proto = helper.make_model(graph.proto(), ir_version=self.case.ir_version, opset_imports=opsets)
        helper.set_model_props(self.proto, {"labels": '"é" </script>'})
        save_model(self.proto, self.case, self.path)

    def run(self, *options: str) -> subprocess.CompletedProcess[str]:
        command = [str(self.program), "simplify", str(self.path), "-o", str(self.result), *options]
        return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)

    def simplify(self, *options: str) -> onnx.ModelProto:
        done = self.run(*options)
        assert done.returncode == 0, done.stdout + done.stderr
        onnx.checker.check_model(self.result)
        return onnx.load(self.result)

    def assert_same_outputs(self) -> None:
        for arrays in self.case.data_sets:
            for actual, expected in zip(
                outputs(self.result, arrays), outputs(self.path, arrays), strict=True
            ):
                np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)


Make = Callable[[Build], Model]


@pytest.fixture
def make(program: Path, tmp_path: Path) -> Make:
    return lambda build: Model(program, tmp_path, build)


def outputs(path: Path, arrays: list[Array]) -> list[Array]:
    session = open_session(path)
    return session.run(
        None, {port.name: array for port, array in zip(session.get_inputs(), arrays, strict=True)}
    )


def ops(model: onnx.ModelProto) -> Counter[str]:
    return Counter(node.op_type for node in model.graph.node)


def dims(port: onnx.ValueInfoProto) -> list[int | str]:
    return [dim.dim_param or dim.dim_value for dim in port.type.tensor_type.shape.dim]


def case(name: str) -> Build:
    return next(build for build in CASES if build.__name__ == name)


@pytest.mark.parametrize("build", CASES)
def test_keeps_results_and_interface(build: Build, make: Make) -> None:
    model = make(build)
    simple = model.simplify("--no-check")
    model.assert_same_outputs()
    weights = {weight.name for weight in model.proto.graph.initializer}
    assert [i.name for i in simple.graph.input] == [
        i.name for i in model.proto.graph.input if i.name not in weights
    ]
    assert (
        simple.graph.output == model.proto.graph.output or build.__name__ == "external_weights_unknown_dims"
    )
    assert simple.opset_import == model.proto.opset_import
    assert simple.metadata_props == model.proto.metadata_props
    assert "Matches the original" in model.run().stdout


def space_to_batch(g: Graph, back: tuple[int, ...] = (2, 3, 0, 4, 1, 5)) -> Case:
    y = g.op("Pad", g.input("x", ["n", 7, 6, 4]), g.i64([0, 2, 3, 0, 0, 3, 3, 0]))
    y = g.op("Transpose", g.op("Reshape", y, g.i64([-1, 6, 2, 4, 3, 4])), perm=[2, 4, 0, 1, 3, 5])
    y = g.op("Transpose", g.op("Reshape", y, g.i64([-1, 6, 4, 4])), perm=[0, 3, 1, 2])
    y = g.op("Transpose", g.conv(y, 4, 5, 3, pads=[0] * 4), perm=[0, 2, 3, 1])
    y = g.op("Transpose", g.op("Reshape", y, g.i64([2, 3, -1, 4, 2, 5])), perm=back)
    y = g.op("Slice", g.op("Reshape", y, g.i64([-1, 8, 6, 5])), g.i64([0]), g.i64([7]), g.i64([1]))
    g.output(g.batch_norm(g.op("Transpose", y, perm=[0, 3, 1, 2]), 5), ["n", 5, 7, 6])
    return Case([[g.normal(n, 7, 6, 4)] for n in (1, 3)])


def space_to_batch_joined_otherwise(g: Graph) -> Case:
    return space_to_batch(g, back=(2, 0, 3, 4, 1, 5))


def old_opset_layout_and_sum(g: Graph) -> Case:
    y = g.op("Transpose", g.input("x", [2, 3, 4, 5]), perm=[0, 2, 3, 1])
    y = g.op("Slice", g.op("Pad", y, pads=[0, 1, 0, 0, 0, 0, 2, 0]), starts=[1], ends=[9], axes=[2])
    y = g.op("Transpose", g.op("Mul", y, g.const(g.normal(3))), perm=[0, 3, 1, 2])
    g.output(g.op("ReduceSum", y, axes=[1]), [2, 1, 5, 6])
    return Case([[g.normal(2, 3, 4, 5)]], opset=9)


def pads_before_pools(g: Graph) -> Case:
    x = g.input("x", ["n", 2, 6, 6])
    pads = g.i64([0, 0, 1, 0, 0, 0, 1, 1])
    for source, pool in ((x, "MaxPool"), (g.op("Relu", x), "MaxPool"), (g.op("Neg", x), "AveragePool")):
        g.output(g.op(pool, g.op("Pad", source, pads), kernel_shape=[2, 2]), ["n", 2, 7, 6])
    return Case([[g.normal(2, 2, 6, 6, mean=-1)]])


def linear_layer(g: Graph) -> Case:
    y = g.batch_norm(g.linear(g.op("Dropout", g.input("x", ["n", 6])), 6, 4), 4)
    g.output(g.op("Sub", g.op("Div", y, g.f32(3)), g.const(g.normal(4))), ["n", 4])
    return Case([[g.normal(4, 6)]])


def projections_into_heads(g: Graph) -> Case:
    x = g.input("x", [2, 3, 6])
    for _ in range(2):
        g.output(g.op("Reshape", g.linear(x, 6, 4), g.i64([2, 3, 2, 2])), [2, 3, 2, 2])
    g.output(g.linear(x, 6, 4), [2, 3, 4])
    return Case([[g.normal(2, 3, 6)]])


def scale_along_the_width(g: Graph) -> Case:
    g.output(g.op("Mul", g.conv(g.input("x", [1, 2, 4, 4]), 2, 4, 3), g.const(g.normal(4))), [1, 4, 4, 4])
    return Case([[g.normal(1, 2, 4, 4)]])


def extents_that_only_look_fixed(g: Graph) -> Case:
    x = g.input("x", ["n"])
    for end in (5, 100_000):
        g.output(g.op("Shape", g.op("Slice", x, g.i64([0]), g.i64([end]))), [1], INT64)
    g.output(g.op("Shape", g.op("Add", g.input("same_symbol", ["n"]), x)), [1], INT64)
    return Case([[g.normal(n), g.normal(1)] for n in (3, 200_000)])


def exported_views(g: Graph) -> Case:
    x = g.input("x", ["n", "t", 12])
    y = g.op("Reshape", x, g.dims(g.dim(x, 0), g.dim(x, 1), 3, -1))
    target = g.dims(g.dim(y, 0), g.dim(y, 1), -1, 4)
    y = g.op(
        "Expand", y, g.op("Where", g.op("Equal", target, g.i64([-2] * 4)), g.i64([1] * 4), g.op("Shape", y))
    )
    y = g.op("Slice", y, g.i64([0, 1]), g.i64([INT64_MAX, 3]), g.i64([0, 2]))
    g.output(g.op("Slice", y, g.i64([1]), g.i64([4]), g.i64([3])), ["n", "t", 2, 3])
    return Case([[g.normal(2, 5, 12)], [g.normal(1, 1, 12)]])


def flattened_image_of_any_batch(g: Graph) -> Case:
    x = g.input("x", ["n", 2, "h", "w"])
    target = g.dims(g.dim(x, 0), 2, g.op("Mul", g.dim(x, 2), g.dim(x, 3)))
    g.output(g.op("Reshape", x, target), ["n", 2, None])
    return Case([[g.normal(3, 2, 4, 5)], [g.normal(0, 2, 4, 5)]])


def outputs_that_are_no_ops(g: Graph) -> Case:
    x = g.input("x", [2])
    for value in (g.op("Identity", x), g.op("Relu", x), g.op("Relu", x), g.op("Neg", g.f32([1, 2]))):
        g.output(value, [2])
    return Case([[g.normal(2)]])


def noise_drawn_in_a_loop(g: Graph) -> Case:
    body = Graph("body", prefix="body_")
    body.input("step", [], INT64)
    body.output(body.op("Identity", body.input("more", [], TensorProto.BOOL)), [], TensorProto.BOOL)
    body.output(body.op("RandomNormal", shape=[3], seed=1.0), [3])
    noise = g.op("Loop", g.i64(2), g.const(np.array(True)), body=body.proto())
    g.output(g.op("Add", g.input("x", [3]), noise), [2, 3])
    return Case([[g.normal(3)]])


EXPECTED: list[tuple[Build, dict[str, int]]] = [
    (space_to_batch, {"Transpose": 1, "Conv": 1}),
    (
        space_to_batch_joined_otherwise,
        {"Pad": 1, "Reshape": 4, "Transpose": 5, "Conv": 1, "Slice": 1, "BatchNormalization": 1},
    ),
    (case("nhwc_space_to_batch_conv"), {"Transpose": 2, "Conv": 2, "Relu": 1, "Sigmoid": 1, "Concat": 1}),
    (old_opset_layout_and_sum, {"Pad": 1, "Slice": 4, "Mul": 1, "Squeeze": 3, "Add": 2, "Unsqueeze": 1}),
    (pads_before_pools, {"Pad": 1, "Relu": 1, "Neg": 1, "MaxPool": 2, "AveragePool": 1}),
    (linear_layer, {"Gemm": 1}),
    (projections_into_heads, {"Reshape": 3, "Gemm": 2, "MatMul": 1, "Add": 1}),
    (scale_along_the_width, {"Conv": 1, "Mul": 1}),
    (extents_that_only_look_fixed, {"Slice": 2, "Add": 1, "Shape": 3}),
    (exported_views, {"Reshape": 1, "Slice": 1}),
    (flattened_image_of_any_batch, {"Shape": 1, "Gather": 2, "Mul": 1, "Concat": 1, "Reshape": 1}),
    (outputs_that_are_no_ops, {"Identity": 3, "Relu": 1}),
    (noise_drawn_in_a_loop, {"Loop": 1, "Add": 1}),
]


@pytest.mark.parametrize(("build", "expected"), EXPECTED)
def test_leaves_these_operators(build: Build, expected: dict[str, int], make: Make) -> None:
    model = make(build)
    assert ops(model.simplify("--no-check")) == expected
    model.assert_same_outputs()


def random_layout_chain(seed: int) -> Build:
    def chain(g: Graph) -> Case:
        rng = np.random.default_rng(seed)
        value, shape = g.input("x", ["n", 3, 3, 3]), np.array([3, 3, 3])
        for _ in range(14):
            axis = int(rng.integers(1, 4))
            step = np.eye(4, dtype=np.int64)[axis]
            choice = rng.integers(9)
            if choice < 3:
                order = rng.permutation(3)
                value, shape = g.op("Transpose", value, perm=[0, *(order + 1)]), shape[order]
            elif choice == 3:
                value, shape = g.op("Pad", value, g.i64([*step, 0, 0, 0, 0])), shape + step[1:]
            elif choice == 4 and shape[axis - 1] > 1:
                value = g.op("Slice", value, g.i64([1]), g.i64([99]), g.i64([axis - 4]))
                shape = shape - step[1:]
            elif choice == 5:
                value = g.op("Concat", value, g.op("Softmax", value, axis=axis), axis=axis - 4)
                shape = shape * (1 + step[1:])
            elif choice == 6:
                value = g.op("Sub", g.const(g.normal(*shape[axis - 1 :])), value)
            elif choice == 7:
                value = g.op("ReduceSum", value, g.i64([axis]))
                shape[axis - 1] = 1
            else:
                shape = rng.permutation(shape)
                value = g.op("Reshape", value, g.dims(g.dim(value, 0), *map(int, shape)))
        g.output(value, ["n", *map(int, shape)])
        return Case([[g.normal(n, 3, 3, 3)] for n in (1, 3)])

    return chain


@pytest.mark.parametrize("seed", range(40))
def test_random_chains_keep_their_results(seed: int, make: Make) -> None:
    model = make(random_layout_chain(seed))
    model.simplify("--no-check")
    model.assert_same_outputs()


def test_short_sums_become_slices_unless_disabled(make: Make) -> None:
    model = make(case("radix_sum_split_attention"))
    assert ops(model.simplify())["ReduceSum"] == 0
    assert ops(model.simplify("--disable", "short-sums"))["ReduceSum"] == 2


def test_pinning_resolves_branches(make: Make) -> None:
    model = make(case("if_from_squeeze"))
    simple = model.simplify("--shape", "x:2x3x6x7")
    assert not {"If", "Shape"} & set(ops(simple))
    assert [dims(port) for port in simple.graph.output] == [[2, 6, 7], [42]]
    del model.case.data_sets[::2]
    model.assert_same_outputs()


def test_cuts_between_tensors(make: Make) -> None:
    model = make(case("split_residual_concat"))
    simple = model.simplify("--from", "right", "--to", "add_10")
    assert [(port.name, dims(port)[:2]) for port in simple.graph.input] == [("right", ["n", 16])]
    assert [port.name for port in simple.graph.output] == ["add_10"]
    assert ops(simple) == {"Conv": 2, "Sigmoid": 2, "Mul": 2, "Add": 1}


@pytest.mark.parametrize(("argument", "axis"), [("scores:0", 1), ("scores:0:-1", -1)])
def test_appends_argmax(argument: str, axis: int, make: Make) -> None:
    model = make(case("nhwc_space_to_batch_conv"))
    assert model.simplify("--argmax", argument).graph.output[0].type.tensor_type.elem_type == INT64
    arrays = model.case.data_sets[1]
    np.testing.assert_array_equal(
        outputs(model.result, arrays)[0], outputs(model.path, arrays)[0].argmax(axis)
    )


def unknown_operator(g: Graph) -> Case:
    attributes: dict[str, Any] = {"domain": "com.example", "table": numpy_helper.from_array(g.normal(2))}
    x = g.input("x", ["n", 2, 4, 4])
    first, second = (g.op("Relu", g.op("Identity", x), **attributes) for _ in range(2))
    g.output(g.batch_norm(g.conv(g.op("Add", first, second), 2, 3, 1), 3), ["n", 3, 4, 4], FLOAT)
    return Case([])


def test_keeps_unknown_operators_and_says_that_it_cannot_check(make: Make) -> None:
    model = make(unknown_operator)
    simple = model.simplify()
    assert ops(simple) == {"Relu": 2, "Add": 1, "Conv": 1}
    assert simple.graph.node[0].attribute == model.proto.graph.node[1].attribute
    assert "not checked" in model.run().stderr


def test_writes_nothing_if_the_check_fails(make: Make) -> None:
    model = make(linear_layer)
    done = model.run("--tolerance", "0")
    assert (done.returncode, model.result.exists()) == (1, False)
    assert "differs" in done.stderr


def huge_fill(g: Graph) -> Case:
    g.output(g.op("ConstantOfShape", g.i64([1 << 18, 1 << 17])), [1 << 18, 1 << 17], TensorProto.FLOAT)
    return Case([])


def test_does_not_store_a_huge_fill(make: Make) -> None:
    assert ops(make(huge_fill).simplify("--no-check")) == {"ConstantOfShape": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--disable", "short-sum"], "Did you mean 'short-sums'"),
        (["--to", "nothing"], "no tensor named 'nothing'"),
        (["--from", "y", "--to", "left"], "no output depends on 'y'"),
        (["--argmax", "y:4"], "has 4 axes"),
        (["--argmax", "z"], "no output named 'z'"),
        (["--shape", "x:1x9x4x4"], "1x9x4x4"),
        (["--check-shape", "x:1x8"], "1x8"),
    ],
)
def test_refuses_bad_options(options: list[str], message: str, make: Make) -> None:
    model = make(case("split_residual_concat"))
    done = model.run(*options)
    assert (done.returncode, model.result.exists()) == (2, False)
    assert message in done.stderr
