"""RNN, GRU and LSTM against onnxruntime, in the forms that a device may run as one step."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node

import outpace
from small_models import model_of, noise

FLOAT, INT32 = TensorProto.FLOAT, TensorProto.INT32
FEATURES = 5
CELLS = {
    "tanh": ("RNN", 1, {}),
    "relu": ("RNN", 1, {"activations": ["Relu"]}),
    "reset before": ("GRU", 3, {}),
    "reset after": ("GRU", 3, {"linear_before_reset": 1}),
    "lstm": ("LSTM", 4, {}),
    "clipped": ("LSTM", 4, {"clip": 0.5}),
}


def layer(cell, direction, units, with_lengths=False, weights_are_inputs=False):
    """Returns the model, and a function from a length and a batch to its inputs."""
    op_type, gates, attributes = CELLS[cell]
    count = 2 if direction == "bidirectional" else 1
    if "activations" in attributes:
        attributes = {"activations": attributes["activations"] * count}
    weights = {
        "w": noise(count, gates * units, FEATURES, seed=1) / 2,
        "r": noise(count, gates * units, units, seed=2) / np.float32(2 * units**0.5),
        "b": noise(count, 2 * gates * units, seed=3) / 2,
    }
    states = ["h", "c"] if op_type == "LSTM" else ["h"]
    names = ["x", "w", "r", "b", "lengths" if with_lengths else "", *states]
    lasts = [f"last_{state}" for state in states]
    node = make_node(op_type, names, ["y", *lasts], hidden_size=units, direction=direction, **attributes)
    inputs = [("x", FLOAT, ["time", "batch", FEATURES])]
    inputs += [(state, FLOAT, [count, "batch", units]) for state in states]
    inputs += [("lengths", INT32, ["batch"])] * with_lengths
    inputs += [(name, FLOAT, array.shape) for name, array in weights.items()] * weights_are_inputs
    outputs = [("y", FLOAT, [None] * 4), *((name, FLOAT, [None] * 3) for name in lasts)]

    def feed(time, batch):
        given = {"x": noise(time, batch, FEATURES)}
        given |= {state: noise(count, batch, units, seed=ord(state)) for state in states}
        if with_lengths:
            given["lengths"] = np.random.default_rng(batch).integers(0, time + 1, batch, np.int32)
        return given | (weights if weights_are_inputs else {})

    return model_of([node], inputs, outputs, {} if weights_are_inputs else weights), feed


def assert_agrees(model, feeds, device):
    engine = outpace.compile(model, device=device, precision="fp32")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for feed in feeds:
        for result, expected in zip(engine(**feed), session.run(None, feed), strict=True):
            np.testing.assert_allclose(result, expected, rtol=1e-4, atol=2e-5)
    return engine


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("with_lengths", [False, True])
def test_each_cell(cell, direction, with_lengths, device):
    model, feed = layer(cell, direction, 19, with_lengths)
    assert_agrees(model, [feed(1, 1), feed(7, 3), feed(3, 101)], device)


@pytest.mark.parametrize("cell", ["reset before", "lstm"])
@pytest.mark.parametrize("weights_are_inputs", [False, True])
def test_a_wide_layer_whose_steps_the_threads_share(cell, weights_are_inputs, device):
    model, feed = layer(cell, "forward", 300, weights_are_inputs=weights_are_inputs)
    assert_agrees(model, [feed(5, 1), feed(5, 2)], device)


@pytest.mark.parametrize("cell", ["reset before", "reset after", "lstm"])
@pytest.mark.parametrize(("units", "batch"), [(70, 2), (200, 37), (256, 100)])
def test_a_layer_that_blocks_of_a_gpu_share(cell, units, batch, device):
    model, feed = layer(cell, "bidirectional", units, with_lengths=True)
    assert_agrees(model, [feed(9, batch)], device)


@pytest.mark.parametrize("time", [1, 40])
def test_calls_at_once_and_in_turn_keep_their_own_states(time, device):
    model, feed = layer("lstm", "bidirectional", 250)
    engine = outpace.compile(model, device=device, precision="fp32")
    feeds = [{name: array * scale for name, array in feed(time, 16).items()} for scale in (1, -1, 0.5)]
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = [session.run(None, given)[0] for given in feeds]
    with ThreadPoolExecutor(8) as pool:
        for call, result in enumerate(pool.map(lambda given: engine(**given)[0], feeds * 16)):
            np.testing.assert_allclose(result, expected[call % len(feeds)], rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("cell", ["tanh", "relu", "reset before", "reset after", "lstm"])
@pytest.mark.parametrize(
    ("precision", "units", "batch"), [("fp16", 19, 3), ("bf16", 70, 1), ("fp16", 256, 77)]
)
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_in_16_bits(cell, precision, units, batch, device):
    model, feed = layer(cell, "bidirectional", units, with_lengths=True)
    given = feed(9, batch)
    engine = outpace.compile(model, device=device, precision=precision, check=False)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, given)
    for result, wanted in zip(engine(**given), expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=1e-2 if precision == "fp16" else 5e-2)


@pytest.mark.parametrize("cell", ["tanh", "reset before", "reset after", "lstm"])
def test_a_layer_of_constants_is_folded_to_the_same(cell, cpu_back_end):
    model, feed = layer(cell, "bidirectional", 19, with_lengths=True)
    given = feed(4, 3)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, given)
    model.graph.ClearField("input")
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in given.items())
    for result, wanted in zip(outpace.compile(model, device="cpu")(), expected, strict=True):
        np.testing.assert_allclose(result, wanted, atol=2e-5)


@pytest.mark.parametrize(
    ("precision", "device"), [("fp32", "cpu"), ("fp32", "cuda"), ("fp16", "cuda")], indirect=["device"]
)
def test_a_nan_stays_in_its_sequence(precision, device):
    model, feed = layer("relu", "forward", 19)
    given = feed(6, 3)
    given["x"][2, 1, 0] = np.nan
    y, _ = outpace.compile(model, device=device, precision=precision)(**given)
    expected = np.zeros(y.shape, bool)
    expected[2:, :, 1] = True
    np.testing.assert_array_equal(np.isnan(y), expected)
