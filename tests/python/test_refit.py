"""New weights for an engine, and engines as pickles."""

import json
import pickle
import struct
import subprocess

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

import outpace
from small_models import FLOAT, model_of, noise

X = noise(5, 64)


def weights(seed):
    return {"w": noise(64, 32, seed=seed), "b": noise(32, seed=seed + 1)}


def layer(constants):
    nodes = [make_node("MatMul", ["x", "w"], ["p"]), make_node("Add", ["p", "b"], ["y"])]
    return model_of(nodes, [("x", FLOAT, ["n", 64])], [("y", FLOAT, ["n", 32])], constants)


def safetensors(arrays):
    header, offset = {"__metadata__": {"format": "pt"}}, 0
    for name, array in arrays.items():
        places = [offset, offset := offset + array.nbytes]
        header[name] = {"dtype": f"F{8 * array.itemsize}", "shape": array.shape, "data_offsets": places}
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + b"".join(array.tobytes() for array in arrays.values())


@pytest.mark.parametrize("form", ["arrays", "safetensors", "onnx"])
def test_a_refitted_engine_is_as_a_fresh_one(form, device, tmp_path):
    options = {"device": device, "shapes": {"x": X.shape}, "cache": tmp_path}
    old = outpace.compile(layer(weights(1)), **options)
    (before,) = old(X)
    given = weights(3) if form == "arrays" else tmp_path / "weights"
    if form != "arrays":
        given.write_bytes(
            safetensors(weights(3)) if form == "safetensors" else layer(weights(3)).SerializeToString()
        )
    new = old.refit(given)
    np.testing.assert_array_equal(new(X)[0], outpace.compile(layer(weights(3)), **options)(X)[0])
    assert (new.device, new.notes) == (old.device, ())
    assert new.counters.steps_tuned + new.counters.kernels_compiled == 0
    np.testing.assert_array_equal(old(X)[0], before)


def test_the_floats_of_a_file_take_the_models_type(tmp_path):
    half = weights(3)["b"].astype(np.float16)
    (tmp_path / "half").write_bytes(safetensors({"b": half}))
    (y,) = outpace.compile(layer(weights(1)), device="cpu", weights=tmp_path / "half")(0 * X)
    np.testing.assert_array_equal(y[0], half)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_new_weights_are_checked_against_float32(device):
    nodes = [make_node("MatMul", ["x", "w"], ["p"]), make_node("MatMul", ["p", "v"], ["y"])]
    constants = {"w": noise(64, 256), "v": noise(256, 64, seed=1)}
    model = model_of(nodes, [("x", FLOAT, [64, 64])], [("y", FLOAT, [64, 64])], constants)
    old = outpace.compile(model, device=device, precision="fp16")
    (y,) = old.refit({"w": constants["w"] * 1e4})(noise(64, 64))
    assert np.isfinite(y).all()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"ww": noise(64, 32)}, "no initializer 'ww'"),
        ({"b": noise(32), "w": noise(32, 64)}, "initializer 'w' is float32 of shape"),
        (safetensors(weights(3))[:-4], "cut short"),
        (struct.pack("<Q", 2) + b"{]", "safetensors"),
    ],
    ids=["name", "shape", "short", "header"],
)
def test_wrong_weights_change_nothing(given, message, tmp_path):
    engine = outpace.compile(layer(weights(1)), device="cpu")
    (before,) = engine(X)
    if isinstance(given, bytes):
        (tmp_path / "weights").write_bytes(given)
        given = tmp_path / "weights"
    with pytest.raises(outpace.BadInputError, match=message):
        engine.refit(given)
    np.testing.assert_array_equal(engine(X)[0], before)


def test_the_command_line_refits_an_engine_file(program, tmp_path):
    onnx.save(layer(weights(1)), tmp_path / "m.onnx")
    (tmp_path / "w").write_bytes(safetensors(weights(3)))
    for line in ("m.onnx --shape 5x64", "m.engine --weights w"):
        subprocess.run(
            [program, "build", *line.split(), "-o", "m.engine", "--device=cpu"], cwd=tmp_path, check=True
        )
    expected = X @ weights(3)["w"] + weights(3)["b"]
    np.testing.assert_allclose(outpace.load(tmp_path / "m.engine")(X)[0], expected, atol=1e-4)


def test_a_pickle_holds_the_engine(device):
    model = layer(weights(1))
    onnx.helper.set_model_props(model, {"labels": "a, é"})
    engine = outpace.compile(model, device=device, shapes={"x": X.shape}, threads=1)
    copy = pickle.loads(pickle.dumps(engine))
    np.testing.assert_array_equal(copy(X)[0], engine(X)[0])
    assert (copy.device, copy.metadata, copy.counters.steps_tuned) == (engine.device, {"labels": "a, é"}, 0)
