"""An option of onnxruntime that changes results is honoured or refused. See tests/driver for a GPU's."""

import threading

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper

import outpace
from small_models import FLOAT, long_loop, model_of, noise

X, W = noise(2, 3), noise(3, seed=1)
FEED = {"x": X}


def shifted(overridable=False):
    inputs = [("x", FLOAT, ["batch", 3]), *[("w", FLOAT, [3])] * overridable]
    nodes = [helper.make_node("Add", ["x", "w"], ["y"])]
    return model_of(nodes, inputs, [("y", FLOAT, ["batch", 3])], {"w": W})


@pytest.fixture
def options():
    return ort.SessionOptions()


@pytest.fixture
def session(device, options):
    def make(model=None):
        providers = [f"{device.upper()}ExecutionProvider"]
        return outpace.InferenceSession(
            model or shifted().SerializeToString(), options, providers, tune=False
        )

    return make


def test_added_initializers_replace_the_models(session, options):
    values = [ort.OrtValue.ortvalue_from_numpy(array) for array in (10 * W, noise(5))]
    options.add_initializer("w", values[0])
    options.add_initializer("of another model", values[1])
    assert_array_equal(session().run(None, FEED)[0], X + 10 * W)


@pytest.mark.parametrize("value", [{"value": onnx.numpy_helper.from_array(W)}, {"value_floats": W.tolist()}])
def test_an_added_initializer_replaces_a_constant_node(session, options, value):
    nodes = [helper.make_node("Constant", [], ["w"], **value), helper.make_node("Add", ["x", "w"], ["y"])]
    model = model_of(nodes, [("x", FLOAT, [2, 3])], [("y", FLOAT, [2, 3])]).SerializeToString()
    options.add_initializer("w", added := ort.OrtValue.ortvalue_from_numpy(10 * W))
    assert_array_equal(session(model).run(None, FEED)[0], X + added.numpy())


def test_an_added_initializer_of_a_type_that_numpy_lacks(session, options):
    nodes = [helper.make_node("Cast", ["w"], ["y"], to=FLOAT)]
    model = model_of(nodes, [], [("y", FLOAT, [2])], {"w": np.zeros(2, ml_dtypes.bfloat16)})
    bits = np.array([1.5, -3], ml_dtypes.bfloat16).view(np.uint16)
    options.add_initializer(
        "w", value := ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.BFLOAT16)
    )
    assert_array_equal(session(model).run(None, {})[0], [1.5, -3])
    del value


def test_reading_the_options_changes_and_writes_nothing(session, options, tmp_path, capfd):
    kept = tmp_path / "optimized.onnx"
    kept.write_text("the user's")
    options.optimized_model_filepath, options.profile_file_prefix = str(kept), str(tmp_path / "profile")
    options.enable_profiling = True
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    assert_array_equal(session().run(None, FEED)[0], X + W)
    assert (options.optimized_model_filepath, options.enable_profiling) == (str(kept), True)
    assert (kept.read_text(), list(tmp_path.glob("profile*")), capfd.readouterr().err) == (
        "the user's",
        [],
        "",
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda o: o.add_external_initializers(["w"], [ort.OrtValue.ortvalue_from_numpy(W)]),
            "external_init",
        ),
        (lambda o: o.add_external_initializers_from_files_in_memory(["w.bin"], [W], [12]), "files in memory"),
        (lambda o: o.add_session_config_entry("session.set_denormal_as_zero", "1"), "denormal"),
        (lambda o: o.add_session_config_entry("session.load_model_format", "ORT"), "cannot honour"),
    ],
)
def test_what_cannot_be_honoured_is_refused(session, options, change, message):
    change(options)
    with pytest.raises(outpace.UnsupportedError, match=message):
        session()


def test_the_folder_of_external_data(session, options, tmp_path):
    path, elsewhere = tmp_path / "model.onnx", tmp_path / "elsewhere"
    onnx.save(shifted(), path, save_as_external_data=True, location="w.bin", size_threshold=0)
    elsewhere.mkdir()
    (elsewhere / "w.bin").write_bytes((2 * W).tobytes())
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(elsewhere))
    for model in (str(path), path.read_bytes()):
        assert_array_equal(session(model).run(None, FEED)[0], X + 2 * W)
    for read in (path, elsewhere / "w.bin"):
        content = read.read_bytes()
        with pytest.raises(outpace.BadInputError, match=read.name):
            session(str(path)).engine.save(read)
        assert read.read_bytes() == content


def test_a_free_dimension_override_fixes_the_extent(session, options):
    options.add_free_dimension_override_by_name("batch", 2)
    fixed = session()
    assert fixed.get_inputs()[0].shape == fixed.get_outputs()[0].shape == [2, 3]
    assert_array_equal(fixed.run(None, FEED)[0], X + W)
    with pytest.raises(outpace.BadInputError, match="fix at 2"):
        fixed.run(None, {"x": X[:1]})


def test_overridable_initializers_are_listed_and_fed(session):
    model = shifted(overridable=True).SerializeToString()
    ours, theirs = session(model), ort.InferenceSession(model)
    for ports in ("get_inputs", "get_overridable_initializers"):
        assert getattr(ours, ports)() == [(p.name, p.type, p.shape) for p in getattr(theirs, ports)()]
    for feed in ({"x": X, "w": 2 * W}, FEED):
        assert_array_equal(ours.run(None, feed)[0], theirs.run(None, feed)[0])


def test_an_active_adapter_gives_its_values(session, tmp_path):
    content, adapter, run_options = ort.AdapterFormat(), ort.LoraAdapter(), ort.RunOptions()
    content.set_parameters({"w": ort.OrtValue.ortvalue_from_numpy(3 * W)})
    content.export_adapter(str(tmp_path / "w.onnx_adapter"))
    adapter.Load(str(tmp_path / "w.onnx_adapter"))
    adapted = session(shifted(overridable=True))
    assert_array_equal(adapted.run(None, FEED, run_options)[0], X + W)
    run_options.add_active_adapter(adapter)
    assert_array_equal(adapted.run(None, FEED, run_options)[0], X + 3 * W)
    with pytest.raises(outpace.UnsupportedError, match="input name: w"):
        session().run(None, FEED, run_options)


def test_terminate_stops_a_run_and_refuses_the_next(session):
    looping, run_options = session(long_loop()), ort.RunOptions()
    threading.Timer(0.1, setattr, [run_options, "terminate", True]).start()
    for steps in (1_000_000, 0):
        with pytest.raises(outpace.Error, match="terminate"):
            looping.run(None, {"steps": steps, "x": noise(1024, 1024)}, run_options)
    run_options.terminate = False
    assert looping.run(None, {"steps": 1, "x": [[0]]}, run_options)[0] == 0


def test_providers_and_their_options_must_pair_up():
    with pytest.raises(outpace.BadInputError, match="as many names"):
        outpace.InferenceSession(shifted(), None, [("CUDAExecutionProvider", {})], [{"use_tf32": 0}])
