"""Every limit of docs/limits.md, with little memory and a small stack."""

import os
import resource
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from onnx.helper import make_node

import beyond_limits as models
from chains import LINKS, SHAPE, chain_of

# Unlike the address space, this leaves out mapped weights and what a GPU's driver only reserves.
MEMORY = resource.RLIMIT_DATA, 2 * 10**9
STACK = resource.RLIMIT_STACK, 512 << 10
COMMANDS = {
    "inspect": "inspect model.onnx",
    "build": "build model.onnx -o out --device cpu",
    "run": "run model.onnx --input x.npy --output out --device cpu",
    "simplify": "simplify model.onnx -o out",
}
PLAN = "inspect model.onnx --plan --target h100"
pytestmark = pytest.mark.usefixtures("cpu_back_end")


def confine():
    for which, most in (MEMORY, STACK):
        resource.setrlimit(which, (most, most))


class Folder:
    def __init__(self, program, path):
        self.program, self.path = program, path

    def holding(self, model, x=None):
        (self.path / "model.onnx").write_bytes(models.serialized(model))
        np.save(self.path / "x.npy", np.float32([3]) if x is None else x)
        return self

    def attempt(self, command):
        arguments = [self.program, *COMMANDS.get(command, command).split()]
        return subprocess.run(arguments, cwd=self.path, preexec_fn=confine, capture_output=True, text=True)

    def succeeds(self, command):
        outcome = self.attempt(command)
        assert outcome.returncode == 0, outcome.stderr
        return outcome.stdout

    def refuses(self, commands, words, status=2):
        for command in commands:
            outcome = self.attempt(command)
            assert outcome.returncode == status, (command, outcome.stderr)
            assert all(word in outcome.stderr for word in words), (command, outcome.stderr)
            assert not (self.path / "out").exists()

    def result(self):
        self.succeeds("run")
        return np.load(self.path / "out/output_0.npy")


@pytest.fixture
def folder(program, tmp_path):
    (tmp_path / "model").mkdir()
    return Folder(program, tmp_path / "model")


def input_for(model):
    """Zeros, or nothing if no such array can be made."""
    shape = [1] if isinstance(model, bytes) else model.graph.input[0].type.tensor_type.shape.dim
    shape = [getattr(extent, "dim_value", extent) for extent in shape]
    return np.zeros(shape, np.float32) if len(shape) < 32 and max(shape) < 100 else None


@pytest.mark.parametrize("name", models.REFUSED)
def test_every_command_refuses(folder, name):
    make, words = models.REFUSED[name]
    model = make()
    x = input_for(model)
    folder.holding(model, x).refuses([each for each in COMMANDS if each != "run" or x is not None], words)


@pytest.mark.parametrize("make", [models.nested_branches, models.nested_calls])
def test_nesting_up_to_the_limit_works(folder, make):
    folder.holding(make(65)).refuses(["inspect"], ["64 deep"])
    folder.holding(make(64)).succeeds("simplify model.onnx -o simple.onnx")
    assert folder.result() == -3


def test_a_deeply_nested_type_is_not_walked(folder):
    sequence = b""
    for _ in range(10_000):
        sequence = models.field(4, models.field(1, sequence))
    output = models.field(12, models.field(1, b"x") + models.field(2, sequence))
    negation = models.field(1, make_node("Neg", ["x"], ["y"]).SerializeToString())
    folder.holding(models.with_graph(negation + output)).refuses(["build", "run"], ["'x' is a sequence"])
    assert "not a tensor" in folder.succeeds("inspect")


def test_the_highest_rank_works(folder):
    x = np.arange(2**10, dtype=np.float32)
    nodes = [
        make_node("Reshape", ["x", "shape"], ["spread"]),
        make_node("Transpose", ["spread"], ["reversed"]),
        make_node("Reshape", ["reversed", "flat"], ["y"]),
    ]
    folder.holding(models.model_of(nodes, x.shape, shape=[2, 1, 1] * 10 + [1] * 34, flat=[-1]), x).succeeds(
        PLAN
    )
    np.testing.assert_array_equal(folder.result(), x.reshape([2] * 10).T.ravel())


def test_a_long_range_is_exact(folder):
    count = 2**20 + 5
    nodes = [
        make_node("Range", ["zero", "count", "one"], ["range"]),
        make_node("Cast", ["range"], ["floats"], to=1),
        make_node("Add", ["x", "floats"], ["y"]),
    ]
    model = models.model_of(nodes, zero=0, count=count, one=1)
    np.testing.assert_array_equal(folder.holding(model).result(), np.arange(count) + 3)


def test_constants_count_together_when_they_are_folded(folder):
    nodes = [make_node("Range", ["zero", "count", "one"], ["v0"])]
    nodes += [make_node("Sin", [f"v{index}"], [f"v{index + 1}"]) for index in range(100)]
    nodes += [make_node("Add", ["x", "v100"], ["y"])]
    zero, count, one = np.float32([0, 2**32, 1])
    folder.holding(models.model_of(nodes, zero=zero, count=count, one=one))
    folder.refuses([PLAN, "build", "run"], ["constants would fold to 1.", "TiB", "256.00 GiB"])


def test_a_count_of_operations_cannot_overflow(folder):
    model = models.model_of([make_node("MatMul", ["x", "x"], ["y"])], [2**24, 2**24])
    folder.holding(model).refuses([PLAN, "build"], ["2^61 arithmetic operations"])


def growing_to(elements, *nodes):
    """The first node makes `big`, which differs from element to element."""
    grow = [make_node("Expand", ["x", "shape"], ["same"]), make_node("CumSum", ["same", "axis"], ["big"])]
    return models.model_of([*grow, *nodes], shape=[elements], axis=0)


def folding_to(elements):
    nodes = [make_node("Range", ["a", "b", "c"], ["range"]), make_node("Gather", ["x", "range"], ["y"])]
    return models.model_of(nodes, a=0, b=elements, c=1)


@pytest.mark.parametrize(
    ("model", "size"),
    [
        (models.one_node("Expand", [1], models.TERABYTES), "4.00 TiB"),
        (growing_to(2**32, make_node("ReduceMax", ["big"], ["y"])), "16.00 GiB"),
        (growing_to(2**28, make_node("Neg", ["big"], ["y"])), "GiB"),
        (folding_to(2**30), "8.00 GiB"),
        (models.one_node("Resize", [1], None, None, [2**27]), "4.00 GiB"),
    ],
    ids=["output", "tensor", "arena_and_output", "constant", "table"],
)
def test_what_exceeds_the_memory_is_a_fault_that_gives_its_size(folder, model, size):
    folder.holding(model).refuses(["build", "run"], ["out of host memory", size, "1.86 GiB"], status=3)


@pytest.mark.parametrize(
    "location", ["absolute", "../secret", "inner/../../secret", "..\\secret", "link", "up/secret"]
)
def test_external_data_stays_in_the_models_folder(folder, location):
    secret = folder.path.parent / "secret"
    np.float32([1]).tofile(secret)
    (folder.path / "inner").mkdir()
    (folder.path / "link").symlink_to(secret)
    (folder.path / "up").symlink_to("..")
    folder.holding(models.with_external_data(secret if location == "absolute" else location))
    folder.refuses(COMMANDS, ["tensor 'c0'", "not inside the model's folder"])


def test_external_data_is_a_file(folder):
    os.mkfifo(folder.path / "pipe")
    folder.holding(models.with_external_data("pipe")).refuses(COMMANDS, ["'pipe'", "not a file"])


@pytest.mark.parametrize(("store", "links_model"), [("store", True), ("blobs/2e", False)])
def test_external_data_may_be_linked_with_the_model_or_from_a_cache(folder, store, links_model):
    store = folder.path.parent / store
    store.mkdir(parents=True)
    np.float32([1]).tofile(store / "data")
    (folder.path / "weights").symlink_to(store / "data")
    if links_model:
        (folder.path / "model.onnx").symlink_to(store / "model")
    assert folder.holding(models.with_external_data("weights")).result() == 4


# Even 64 bytes of stack for each node would be too much.
@pytest.mark.parametrize("name", LINKS)
def test_a_long_chain_needs_no_deep_stack(folder, name):
    model = chain_of(LINKS[name], 10_000)
    x = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)
    folder.holding(model, x).succeeds(PLAN)
    folder.succeeds("simplify model.onnx -o simple.onnx --no-check")
    assert folder.result().shape == SHAPE


def test_a_long_chain_compiles_and_runs_on_a_small_thread(folder):
    model = chain_of(LINKS["mix"], 10_000)
    x = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)
    script = """
import threading, numpy, outpace
threading.stack_size(256 << 10)
work = lambda: numpy.save("y.npy", outpace.compile("model.onnx", device="cpu")(numpy.load("x.npy"))[0])
threading.Thread(target=work).start()
"""
    subprocess.run([sys.executable, "-c", script], cwd=folder.holding(model, x).path, check=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})
    np.testing.assert_allclose(np.load(folder.path / "y.npy"), expected, atol=1e-5)
