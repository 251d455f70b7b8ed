"""A device's default precision is checked against float32."""

import numpy as np
from onnx import helper

import outpace
from small_models import FLOAT, model_of, network, noise


def test_differences_of_projected_coordinates_keep_their_digits(tmp_path, device):
    """In TF32, points around (3000, 3000, ...) would lie on a grid of 2."""
    nodes = [
        helper.make_node("Add", ["offsets", "origin"], ["points"]),
        helper.make_node("MatMul", ["points", "camera"], ["projected"], "project"),
        helper.make_node("ReduceMean", ["projected", "rows"], ["center"]),
        helper.make_node("Sub", ["projected", "center"], ["y"]),
    ]
    x, camera = noise(512, 64), noise(64, 64, seed=1)
    constants = {"origin": np.float32(3000), "camera": camera, "rows": np.array([0])}
    model = model_of(nodes, [("offsets", FLOAT, x.shape)], [("y", FLOAT, x.shape)], constants)
    expected = (x - x.mean(0)) @ camera

    built = outpace.compile(model, device=device)
    built.save(tmp_path / "engine")

    for engine in (built, outpace.load(tmp_path / "engine", device=device)):
        assert np.linalg.norm(engine(x)[0] - expected) < 1e-2 * np.linalg.norm(expected)
    assert not outpace.compile(model, device=device, check=False).notes
    if built.precision == "tf32":
        assert "because rounding to tf32 there spoils the outputs: project." in built.notes[-1]


def test_an_ordinary_network_is_left_alone(device):
    engine = outpace.compile(network(), device=device)
    assert not engine.notes
    assert engine.counters.plans_built == 0
