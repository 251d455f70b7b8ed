"""Engines that take and give other types and layouts than their models."""

import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.helper import make_graph, make_node, make_tensor_value_info

import outpace
from small_models import FLOAT, model_of, noise

BYTES = np.random.default_rng(0).integers(0, 256, (2, 9, 7, 3), np.uint8)
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def network():
    nodes = [make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4), make_node("Relu", ["y"], ["z"])]
    outputs = [(name, FLOAT, ["n", 4, 9, 7]) for name in "yz"]
    return model_of(nodes, [("x", FLOAT, ["n", 3, 9, 7])], outputs, {"w": noise(4, 3, 3, 3)})


def test_bytes_in_and_halves_out(device):
    options = {"device": device, "precision": "fp32"}
    formats = {"input_formats": "uint8:hwc", "output_formats": {"y": "float16:hwc"}}
    engine = outpace.compile(network(), mean=MEAN, std=STD, **formats, **options)
    assert engine.inputs == (("x", "uint8", ("n", 9, 7, 3)),)
    floats = ((BYTES / 255 - MEAN) / STD).astype(np.float32).transpose(0, 3, 1, 2)
    (y, z), (wanted_y, wanted_z) = engine(BYTES), outpace.compile(network(), **options)(floats)
    assert (y.dtype, z.dtype) == (np.float16, np.float32)
    np.testing.assert_allclose(y, wanted_y.transpose(0, 2, 3, 1), rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(z, wanted_z, atol=1e-4)


def test_a_branch_reads_the_converted_input_and_integers_stay():
    branch = make_graph([make_node("Neg", ["x"], ["n"])], "b", [], [make_tensor_value_info("n", FLOAT, [2])])
    node = make_node("If", ["on"], ["y"], then_branch=branch, else_branch=branch)
    model = model_of([node], [("x", FLOAT, [2]), ("on", TensorProto.BOOL, [])], [("y", FLOAT, [2])])
    engine = outpace.compile(model, device="cpu", input_formats="float16")
    (y,) = engine(np.array([1, 2], np.float16), np.array(True))
    assert (y.dtype, y.tolist()) == (np.float32, [-1, -2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_formats": "int4"}, "is not a format"),
        ({"input_formats": {"X": "float16"}}, "no input 'X'"),
        ({"output_formats": "uint8"}, "cannot be uint8"),
        ({"input_formats": "uint8", "mean": [0, 0]}, "the 2 channels"),
        ({"input_formats": "uint8", "std": 0}, "above zero"),
    ],
)
def test_a_wrong_format_is_refused(options, message):
    with pytest.raises(outpace.BadInputError, match=message):
        outpace.compile(network(), device="cpu", **options)


@pytest.mark.parametrize(
    ("line", "white"),
    [
        ("build m.onnx -o m.engine --input-format x=uint8:hwc --output-format fp16 --shape 2x9x7x3", 1),
        (
            "trtexec --onnx=m.onnx --saveEngine=m.engine --skipInference "
            "--inputIOFormats=uint8:hwc --outputIOFormats=fp16:chw,fp16:chw",
            255,
        ),
    ],
)
def test_the_engine_file_keeps_the_formats(line, white, program, tmp_path):
    onnx.save(network(), tmp_path / "m.onnx")
    subprocess.run([program, *line.split()], cwd=tmp_path, check=True, capture_output=True)
    y, _ = outpace.load(tmp_path / "m.engine")(BYTES)
    wanted, _ = outpace.compile(network(), device="cpu")(
        BYTES.transpose(0, 3, 1, 2) * np.float32(white / 255)
    )
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, wanted, atol=1e-2 * white)
