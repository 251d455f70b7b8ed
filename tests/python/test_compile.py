import signal
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import outpace
from small_models import FLOAT, identity, model_of, network, noise

IMAGE = noise(1, 3, 8, 8)


def test_takes_a_model_in_any_form(device, tmp_path):
    path, external = tmp_path / "é model.onnx", tmp_path / "external.onnx"
    onnx.save(network(), path)
    onnx.save(network(), external, save_as_external_data=True, size_threshold=0)
    content = path.read_bytes()
    (expected, _) = outpace.compile(network(), device=device)(IMAGE)
    for model in (path, str(path), external, content, bytearray(content), memoryview(content)):
        assert_array_equal(outpace.compile(model, device=device)(IMAGE)[0], expected)


def test_describes_itself(device):
    engine = outpace.compile(network(), device=device, precision="fp32")
    assert engine.inputs == (("image", "float32", ("batch", 3, "height", "width")),)
    assert engine.outputs[1] == outpace.Port("features", "float32", ("batch", 8, None, None))
    assert (engine.device, engine.precision) == ({"cpu": "cpu", "cuda": "cuda:0"}[device], "fp32")
    assert outpace.compile(identity(), device=device).inputs[0].shape is None


def test_a_saved_engine_repeats_its_bits_without_compiling(device, tmp_path):
    engine = outpace.compile(network(), device=device, shapes={"image": IMAGE.shape})
    path = tmp_path / "model.engine"
    engine.save(path)
    for loaded in (outpace.load(path, cache=False), outpace.load(path.read_bytes(), cache=False)):
        assert (loaded.device, loaded.precision, loaded.notes) == (engine.device, engine.precision, ())
        assert_array_equal(loaded(IMAGE)[1], engine(IMAGE)[1])
        assert loaded.counters[:3] == (1, 0, 0)


def test_samples_declare_their_shapes(device):
    engine = outpace.compile(
        network(), device=device, precision="fp32", tune=False, samples=[{"image": IMAGE}]
    )
    built = engine.counters
    engine(IMAGE)
    assert built.plans_built == 1
    assert engine.counters == built


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_samples_and_pins_keep_a_node_from_overflowing(device, caplog):
    nodes = [helper.make_node("MatMul", ["x", "weights"], ["y"], "head/product")]
    model = model_of(
        nodes, [("x", FLOAT, [64, 128])], [("y", FLOAT, [64, 128])], {"weights": noise(128, 128)}
    )
    x = 1e5 * noise(64, 128, seed=1)

    def is_finite(**options):
        return np.isfinite(outpace.compile(model, device=device, precision="fp16", **options)(x)[0]).all()

    assert not is_finite(samples=[x], check=False)
    assert is_finite(pins="head", check=False)
    assert is_finite(samples=[x])
    assert "promoted 1 node" in caplog.text


UNKNOWN = model_of(
    [helper.make_node("Frobnicate", ["x"], ["y"])], [("x", FLOAT, ["n"])], [("y", FLOAT, None)]
)


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (b"\xff not a model", {}, outpace.InvalidModelError, "the data"),
        (UNKNOWN, {}, outpace.UnsupportedError, "Frobnicate"),
        ("missing.onnx", {}, outpace.BadInputError, "missing.onnx"),
        ("a\0b", {}, outpace.BadInputError, "null character"),
        (3, {}, outpace.BadInputError, "a model is a path"),
        (network(), {"device": "tpu"}, outpace.BadInputError, "unknown device 'tpu'"),
        (network(), {"device": "cuda:99"}, outpace.DeviceError, None),
        (network(), {"precision": "fp61"}, outpace.BadInputError, "unknown precision"),
        (network(), {"shapes": {"imag": IMAGE.shape}}, outpace.BadInputError, "Did you mean 'image'"),
        (network(), {"shapes": {"image": (1, 3, -1, 8)}}, outpace.BadInputError, "negative"),
        (network(), {"shapes": {"image": (1.0, 3)}}, outpace.BadInputError, "not a name with a shape"),
        (network(), {"disable": "nothing"}, outpace.BadInputError, "nothing"),
        (network(), {"pins": ["head", "stem/cnov"]}, outpace.BadInputError, "Did you mean 'stem/conv'"),
        (network(), {"samples": IMAGE}, outpace.BadInputError, "is a list"),
        (network(), {"samples": [IMAGE[0]]}, outpace.BadInputError, "batch axis is missing"),
    ],
    ids=lambda value: "model" if isinstance(value, onnx.ModelProto) else None,
)
def test_raises_the_kind_of_error(model, options, error, message):
    with pytest.raises(error, match=message):
        outpace.compile(model, **options)


def test_an_exception_from_progress_stops_the_build(device):
    phases = []

    def progress(phase, done, total):
        phases.append(phase)
        if phase == "planning":
            raise LookupError("enough")

    with pytest.raises(LookupError, match="enough"):
        outpace.compile(network(), device=device, shapes=IMAGE.shape, progress=progress)
    assert phases == ["importing", "optimizing", "planning"]


def test_ctrl_c_stops_the_build(device):
    phases, builders, interrupted = [], [], threading.Event()

    def progress(phase, done, total):
        phases.append(phase)
        builders.append(threading.current_thread())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert interrupted.wait(60)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            outpace.compile(network(), device=device, shapes=IMAGE.shape, progress=progress)
    finally:
        interrupted.set()
        signal.signal(signal.SIGINT, handler)
    builders[0].join()
    assert phases == ["importing"]


def test_importing_needs_only_numpy():
    script = """import sys, outpace
print({'onnx', 'torch', 'ml_dtypes'} & set(sys.modules), outpace.backend.__name__)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set() outpace.backend\n"
