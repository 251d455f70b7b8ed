"""An input that has an initializer can be given a value, and an initializer can be replaced."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper

import outpace
from small_models import FLOAT, Foreign, model_of, noise

INT64 = TensorProto.INT64
X = noise(2, 4)
DEFAULTS = {
    "weights": noise(4, 6, seed=1),
    "bias": noise(6, seed=2),
    "gain": noise(6, seed=3),
    "shape": [3, 4],
}
OTHERS = {
    "weights": noise(4, 6, seed=4),
    "bias": noise(6, seed=5),
    "gain": noise(6, seed=6),
    "shape": [1, 12],
}


def layer(ir_version=10):
    nodes = [
        helper.make_node("MatMul", ["x", "weights"], ["product"]),
        helper.make_node("Add", ["product", "bias"], ["sum"]),
        helper.make_node("Mul", ["sum", "gain"], ["scaled"]),
        helper.make_node("Reshape", ["scaled", "shape"], ["y"]),
    ]
    inputs = [
        ("weights", FLOAT, [4, 6]),
        ("x", FLOAT, [2, 4]),
        ("bias", FLOAT, ["width"]),
        ("gain", FLOAT, [6]),
        ("shape", INT64, [2]),
    ]
    constants = {name: np.asarray(value) for name, value in DEFAULTS.items()}
    model = model_of(nodes, inputs, [("y", FLOAT, None)], constants, opset=8 if ir_version < 4 else 21)
    model.ir_version = ir_version
    return model


def others(*names):
    return {name: np.asarray(OTHERS[name]) for name in names}


def expect(y, given):
    values = DEFAULTS | given
    expected = ((X @ values["weights"] + values["bias"]) * values["gain"]).reshape(values["shape"])
    assert_allclose(y, expected, rtol=1e-4, atol=1e-5, strict=True)


CHOICES = [
    others("weights"),
    {},
    others("bias"),
    others("gain"),
    {"bias": np.float32([2])},
    others("shape"),
    others("shape", "bias"),
    others("shape", "gain"),
    {"shape": np.array([6, 2])},
    others(*OTHERS),
    {},
]


@pytest.fixture
def engine(device):
    return outpace.compile(layer(), device=device, precision="fp32", tune=False, threads=1)


def test_each_call_gets_its_own_values_or_the_defaults(engine, tmp_path):
    assert [port.name for port in engine.inputs] == ["x"]
    assert [port.name for port in engine.overridable_inputs] == list(DEFAULTS)
    engine.save(tmp_path / "layer.engine")
    for one in (engine, outpace.load(tmp_path / "layer.engine")):
        for given in CHOICES:
            expect(one(X, **given)[0], given)
            expect(one.run({**given, "x": X})[0], given)
    expect(engine(X, bias=None, gain=OTHERS["gain"].tolist())[0], others("gain"))


def test_it_costs_nothing_until_it_is_given_and_one_plan_serves_all_values(engine):
    plain = layer()
    del plain.graph.input[2:], plain.graph.input[0]
    engine(X)
    assert engine.counters.plans_built == 1
    constant = outpace.compile(plain, device=engine.device, precision="fp32", tune=False, threads=1)
    assert engine.counters.weight_bytes_prepared == constant.counters.weight_bytes_prepared
    for seed in range(3):
        engine(X, weights=noise(4, 6, seed=seed))
    assert engine.counters.plans_built == 2


def test_threads_do_not_see_each_others_values(engine):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda given: expect(engine(X, **given)[0], given), CHOICES * 4))


def test_tensors_on_the_device(engine, torch):
    x = torch.tensor(X, device=engine.device)
    for given in CHOICES:
        tensors = {name: torch.tensor(value, device=engine.device) for name, value in given.items()}
        expect(engine(x, **tensors)[0].cpu().numpy(), given)
        expect(engine(x, **given)[0].cpu().numpy(), given)
        expect(torch.from_dlpack(engine(Foreign(x), **tensors)[0]).cpu().numpy(), given)


def test_bad_values_are_named(engine):
    for call, message in [
        (lambda: engine(X, gain=noise(5)), "'gain' has shape 5"),
        (lambda: engine(X, shape=noise(2)), "'shape' is float32"),
        (lambda: engine(X, gian=noise(6)), "Did you mean 'gain'"),
        (lambda: engine(gain=noise(6)), "'x' is missing"),
        (lambda: engine(None, gain=noise(6)), "'x' is a NoneType"),
        (lambda: engine(X, noise(4, 6)), "too many inputs"),
        (lambda: outpace.compile(layer(), shapes={"bias": [1]}), "'bias' has an initializer"),
    ]:
        with pytest.raises(outpace.BadInputError, match=message):
            call()


def test_before_ir_version_4_initializers_are_constants(device):
    engine = outpace.compile(layer(ir_version=3), device=device, tune=False)
    assert engine.overridable_inputs == ()
    with pytest.raises(outpace.BadInputError, match="no input 'bias'"):
        engine(X, **others("bias"))


def test_the_other_interfaces(device):
    feed = {"x": X, **others("bias", "shape")}
    prepared = outpace.backend.prepare(layer(), device.upper(), tune=False)
    expect(prepared.run(feed)[0], others("bias", "shape"))
    with pytest.raises(outpace.BadInputError, match="seed"):
        prepared.run(feed, seed=1)
    assert outpace.compare(layer(), feed, device=device, tune=False, duration=0.01, quiet=True).passed


def test_the_commands(program, device, tmp_path):
    def command(line):
        words = [program, *line.split(), "--device", device, "--precision", "fp32", "--no-tune"]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode, "not used" in done.stderr) == (0, False), done.stdout + done.stderr
        return done.stdout

    given = others("gain", "shape")
    data = tmp_path / "test_data_set_0"
    data.mkdir()
    onnx.save(layer(), tmp_path / "model.onnx")
    np.savez(tmp_path / "all.npz", x=X, **given)
    for number, (name, value) in enumerate({**given, "x": X}.items()):
        np.save(tmp_path / f"{name}.npy", value)
        onnx.save_tensor(numpy_helper.from_array(value, name), data / f"input_{number}.pb")
    command("build model.onnx -o model.engine")
    for line in ("model.onnx -i all.npz", "model.engine -i gain=gain.npy -i x.npy -i shape=shape.npy"):
        command(f"run {line} -o out")
        expect(y := np.load(tmp_path / "out/output_0.npy"), given)
        assert "gain" in command(f"bench {line} --duration 0.01")
    onnx.save_tensor(numpy_helper.from_array(y), data / "output_0.pb")
    assert "PASS" in command("verify .")
    command("diff model.onnx model.engine -i all.npz --duration 0.01")


class TestReplacing:
    def test_it_changes_the_default_and_is_saved(self, device, tmp_path):
        replaced = others("weights", "shape")
        engine = outpace.compile(layer(), device=device, precision="fp32", tune=False, initializers=replaced)
        expect(engine(X)[0], replaced)
        engine.save(tmp_path / "layer.engine")
        expect(
            outpace.load(tmp_path / "layer.engine", initializers=others("gain"))(X)[0],
            replaced | others("gain"),
        )

    def test_it_reaches_subgraphs(self, device):
        def branch(name):
            return model_of([], [], [(name, FLOAT, [2])], {name: np.float32([1, 2])}).graph

        choice = helper.make_node("If", ["on"], ["y"], then_branch=branch("a"), else_branch=branch("b"))
        model = model_of([choice], [("on", TensorProto.BOOL, [])], [("y", FLOAT, [2])])
        engine = outpace.compile(model, device=device, initializers={"b": np.float32([3, 4])})
        assert_array_equal([engine(True)[0], engine(False)[0]], [[1, 2], [3, 4]])

    def test_a_misfit_is_refused(self):
        for replaced, message in [
            ({"gains": noise(6)}, "Did you mean 'gain'"),
            ({"gain": noise(5)}, "replacement is float32 of shape 5"),
            ({"gain": np.zeros(6)}, "replacement is float64"),
        ]:
            with pytest.raises(outpace.BadInputError, match=message):
                outpace.compile(layer(), initializers=replaced)
