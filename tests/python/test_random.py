"""Random operators draw anew on each call, unless a seed says otherwise."""

import math
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper

import outpace
from small_models import FLOAT, model_of, noise

BOOL, INT64 = TensorProto.BOOL, TensorProto.INT64
X = np.full((4, 64), 0.5, np.float32)
CONSTANTS = {"ratio": np.float32(0.5), "yes": np.array(True)}


def drawing(op_type="RandomNormalLike", inputs=("x",), extents=X.shape, **attributes):
    node = helper.make_node(op_type, inputs, ["y"], **attributes)
    return model_of([node], [("x", FLOAT, extents)], [("y", TensorProto.UNDEFINED, None)], CONSTANTS)


def subgraph(nodes, inputs, outputs):
    return model_of(nodes, inputs, outputs).graph


def looping(steps):
    nodes = [
        helper.make_node("Identity", ["on"], ["on2"]),
        helper.make_node("RandomNormalLike", ["x"], ["z"]),
    ]
    body = subgraph(nodes, [("i", INT64, []), ("on", BOOL, [])], [("on2", BOOL, []), ("z", FLOAT, None)])
    loop = helper.make_node("Loop", ["steps", "yes"], ["y"], body=body)
    return model_of(
        [loop], [("x", FLOAT, X.shape)], [("y", FLOAT, None)], CONSTANTS | {"steps": np.int64(steps)}
    )


def branching():
    def branch(shape):
        return subgraph([helper.make_node("RandomUniform", [], ["z"], shape=shape)], [], [("z", FLOAT, None)])

    nodes = [
        helper.make_node("ReduceMax", ["x"], ["most"], keepdims=0),
        helper.make_node("Cast", ["most"], ["any"], to=BOOL),
        helper.make_node("If", ["any"], ["y"], then_branch=branch([64]), else_branch=branch([32])),
    ]
    return model_of(nodes, [("x", FLOAT, X.shape)], [("y", FLOAT, None)])


def sized_by_chance():
    nodes = [
        helper.make_node("Bernoulli", ["x"], ["hits"]),
        helper.make_node("NonZero", ["hits"], ["y"]),
    ]
    return model_of(nodes, [("x", FLOAT, X.shape)], [("y", INT64, None), ("hits", FLOAT, None)])


MODELS = {
    "RandomNormal": drawing("RandomNormal", [], shape=[64]),
    "RandomNormalLike": drawing(),
    "RandomUniformLike": drawing("RandomUniformLike"),
    "Bernoulli": drawing("Bernoulli"),
    "Multinomial": drawing("Multinomial", sample_size=16),
    "Dropout": drawing("Dropout", ["x", "ratio", "yes"]),
    "unrolled": looping(3),
    "chunks": looping(200),
    "branch": branching(),
    "size": sized_by_chance(),
}


def draws(engine, count=3):
    return [engine(X)[0].tobytes() for _ in range(count)]


@pytest.mark.parametrize("name", MODELS)
def test_calls_differ_and_a_seed_repeats_their_sequence(device, name):
    def sequence(seed):
        return draws(outpace.compile(MODELS[name], device=device, seed=seed, tune=False))

    seeded = sequence(7)
    assert sequence(7) == seeded
    assert len({*seeded, *sequence(8), *sequence(None), *sequence(None)}) == 12


@pytest.mark.parametrize("model", [drawing(seed=0.0), drawing("Dropout", ["x", "ratio", "yes"], seed=0)])
def test_a_nodes_own_seed_gives_a_sequence_whatever_the_engines(device, model):
    first = draws(outpace.compile(model, device=device))
    assert len(set(first)) == 3
    assert draws(outpace.compile(model, device=device, seed=5)) == first


def test_iterations_differ_and_segments_of_one_call_agree(device):
    (steps,) = outpace.compile(looping(200), device=device, tune=False)(X)
    assert len({step.tobytes() for step in steps}) == 200
    where, hits = outpace.compile(sized_by_chance(), device=device, tune=False)(X)
    assert_array_equal(where, np.nonzero(hits))


def test_threads_share_one_sequence(device):
    engine = outpace.compile(drawing(), device=device, seed=1, threads=1)
    with ThreadPoolExecutor(4) as pool:
        drawn = [one for some in pool.map(draws, [engine] * 4, [10] * 4) for one in some]
    assert len(set(drawn)) == 40
    assert set(drawn) == set(draws(outpace.compile(drawing(), device=device, seed=1), 40))


def test_a_forked_child_draws_its_own(cpu_back_end):
    engine = outpace.compile(drawing(), device="cpu", threads=1)
    engine(X)
    source, sink = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(sink, draws(engine, 1)[0])
        finally:
            os._exit(0)
    os.close(sink)
    with os.fdopen(source, "rb") as pipe:
        theirs = pipe.read()
    os.waitpid(child, 0)
    assert len(theirs) == X.nbytes and theirs not in draws(engine)


def test_neither_the_check_nor_a_file_moves_the_sequence(device, tmp_path):
    precision = "bf16" if device == "cuda" else "fp32"
    engine = outpace.compile(drawing(), device=device, precision=precision, seed=3)
    assert not [note for note in engine.notes if "diverge" in note or "promoted" in note]
    engine.save(tmp_path / "noise.engine")
    first = draws(engine)
    assert draws(outpace.load(tmp_path / "noise.engine", seed=3)) == first
    assert not set(draws(outpace.load(tmp_path / "noise.engine"))) & set(first)


def test_calls_that_do_not_wait_draw_anew(device, torch):
    engine, x = outpace.compile(drawing(), device=device, seed=2), torch.tensor(X, device=device)
    outputs = [engine(x)[0] for _ in range(3)]
    expected = draws(outpace.compile(drawing(), device=device, seed=2))
    assert [output.cpu().numpy().tobytes() for output in outputs] == expected


@pytest.mark.parametrize("dtype", [FLOAT, TensorProto.DOUBLE])
def test_numbers_are_normal_and_unrelated_within_and_between_calls(device, dtype):
    x = np.zeros((3, 200, 200), np.float32)
    engine = outpace.compile(drawing(extents=x.shape, dtype=dtype), device=device, seed=0)
    first, second = (engine(x)[0].astype(np.float64) for _ in range(2))
    four_errors = 4 / math.sqrt(x.size)
    for bound in (-3, -1, 0, 0.5, 2):
        assert abs((first < bound).mean() - (1 + math.erf(bound / math.sqrt(2))) / 2) < four_errors / 2
    for other in (second, *(np.roll(first, 1, axis) for axis in range(3))):
        assert abs((first * other).mean()) < four_errors
        assert abs(((first**2 - 1) * (other**2 - 1)).mean()) < 2 * four_errors


def test_single_draws_follow_the_weights_of_their_classes(device):
    engine = outpace.compile(drawing("Multinomial", extents=[1, 5]), device=device, seed=0)
    logits = np.float32([[-np.inf, 100, 100 + math.log(3), np.nan, -np.inf]])
    shares = np.bincount([engine(logits)[0].item() for _ in range(1000)], minlength=5) / 1000
    assert_allclose(shares[1:3], [0.25, 0.75], atol=0.05)
    assert not shares[[0, 3, 4]].any()
    assert engine(np.float32([[0, 0, 0, np.inf, 0]]))[0].item() == 3


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5, "1"])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises(outpace.BadInputError, match="seed"):
        outpace.compile(drawing(), seed=seed)


class TestCommands:
    @pytest.fixture
    def command(self, program, tmp_path):
        def run(line, status=0):
            done = subprocess.run([program, *line.split()], cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == status, done.stdout + done.stderr
            return done.stdout + done.stderr

        nodes = [
            helper.make_node("RandomNormalLike", ["x"], ["noise"]),
            helper.make_node("MatMul", ["noise", "weights"], ["y"]),
        ]
        model = model_of(nodes, [("x", FLOAT, X.shape)], [("y", FLOAT, None)], {"weights": noise(64, 64)})
        onnx.save(model, tmp_path / "whole.onnx")
        onnx.save(sized_by_chance(), tmp_path / "cut.onnx")
        np.save(tmp_path / "x.npy", X)
        return run

    def test_run_takes_a_seed(self, command, device, tmp_path):
        def result(flags):
            command(f"run whole.onnx --device {device} --no-tune --input x.npy --output out {flags}")
            return np.load(tmp_path / "out/output_0.npy").tobytes()

        assert result("--seed 4") == result("--seed 4")
        assert len({result("--seed 4"), result("--seed 5"), result(""), result("")}) == 4
        assert "a seed is a whole number" in command("run whole.onnx --input x.npy --output out --seed x", 2)

    @pytest.mark.parametrize("model", ["whole.onnx", "cut.onnx"])
    def test_comparisons_and_timings_draw_the_same_on_both_sides(self, command, device, model):
        options = f"--device {device} --no-tune"
        assert "PASS" in command(f"verify {model} {options}")
        assert "not checked" not in command(f"simplify {model} -o simple.onnx")
        for line in (f"diff {model} {model}", f"bench {model}", f"explain {model}"):
            command(f"{line} {options} --duration 0.01")
        command(
            f"trtexec --onnx={model} --duration=0 --warmUp=0 --iterations=2 --dumpProfile --dumpLayerInfo"
        )
