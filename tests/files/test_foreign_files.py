"""What people give in place of a model."""

import gzip
import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import outpace
from small_models import network, noise

MODEL = network().SerializeToString()
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1234\n"
PLAN = b"ftrt" + bytes(60)


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def archive_with(*names):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name in names:
            archive.writestr(name, b"content")
    return stream.getvalue()


GRAPH_DEF = field(1, field(1, b"w") + field(2, b"Const")) + field(
    1, field(1, b"x") + field(2, b"Placeholder")
)
FILES = {
    "empty": (b"", "it is empty"),
    "cut": (MODEL[:500], "it is cut short, with 500 of at least"),
    "lfs": (POINTER, "Git LFS pointer; fetch the file with 'git lfs pull'"),
    "html": (b"\n\n\n<!DOCTYPE html>\n<html>", "HTML page"),
    "html from windows": (b"\xef\xbb\xbf<HTML>\r\n", "HTML page"),
    "server's error": (b"Entry not found", "text that starts with 'Entry not found'"),
    "text form": (str(network()).encode(), "ONNX written as text"),
    "pickle": (pickle.dumps({"weights": [1]}), "Python pickle"),
    "safetensors": (b"\x10" + bytes(7) + b'{"w":{"dtype":1}}', "safetensors"),
    "graph": (GRAPH_DEF, "TensorFlow graph; convert it with tf2onnx"),
    "graph as text": (b'node {\n  name: "x"\n', "TensorFlow graph"),
    "saved model": (b"\x08\x01" + field(2, field(1, b"") + field(2, GRAPH_DEF)), "TensorFlow SavedModel"),
    "keras": (archive_with("config.json", "model.weights.h5"), "Keras model"),
    "tflite": (b"\x1c\0\0\0TFL3" + bytes(20), "TensorFlow Lite"),
    "plan": (PLAN, "TensorRT plan"),
    "old plan": (b"ptrt" + bytes(60), "TensorRT plan"),
    "plan with metadata": (b"\2\0\0\0{}" + PLAN, "TensorRT plan"),
    "zip": (archive_with("model.onnx"), "ZIP archive; unpack it first"),
    "gzip": (gzip.compress(MODEL), "gzip; unpack it first"),
    "npz": (archive_with("x.npy"), "NumPy arrays; name the model first"),
    "tensor": (onnx.numpy_helper.from_array(noise(2, 3)).SerializeToString(), "an ONNX tensor"),
    "noise": (noise(100).tobytes(), "another format"),
}


def check_recognized(commands, content, phrase):
    Path("m.onnx").write_bytes(content)
    assert phrase in commands.refusal("inspect", "m.onnx")
    assert phrase in commands.ending_with(1, "trtexec", "--loadEngine=m.onnx")
    for model in ("m.onnx", content):
        with pytest.raises(outpace.InvalidModelError) as raised:
            outpace.compile(model)
        assert phrase in str(raised.value)


@pytest.mark.parametrize("kind", FILES)
def test_each_is_recognized(commands, kind):
    check_recognized(commands, *FILES[kind])


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pytorch_checkpoint(commands, torch, zipped):
    stream = io.BytesIO()
    torch.save(torch.nn.Linear(2, 2).state_dict(), stream, _use_new_zipfile_serialization=zipped)
    check_recognized(commands, stream.getvalue(), "PyTorch checkpoint; load it in PyTorch, and export")


def test_every_truncation_is_called_one():
    for length in range(1, len(MODEL)):
        with pytest.raises(outpace.InvalidModelError, match="cut short"):
            outpace.compile(MODEL[:length], shapes=(1, 3, 4, 4))


@pytest.mark.parametrize(
    ("content", "phrase"),
    [(None, "belongs beside the model"), (POINTER, "git lfs pull"), (bytes(900), "incompletely copied")],
    ids=["missing", "lfs", "cut"],
)
def test_a_model_without_its_weights(commands, content, phrase):
    onnx.save(network(), "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    Path("m.data").unlink()
    if content is not None:
        Path("m.data").write_bytes(content)
    message = commands.refusal("inspect", "m.onnx")
    assert "m.data'" in message
    assert phrase in message


@pytest.mark.parametrize(
    ("name", "phrase"),
    [("saved_model.pb", "TensorFlow SavedModel"), ("encoder.onnx", "It holds encoder.onnx")],
)
def test_a_folder(commands, name, phrase):
    Path(name).write_bytes(MODEL)
    assert phrase in commands.refusal("inspect", ".")


def test_a_model_from_a_pipe(commands):
    image = noise(1, 3, 4, 4)
    np.save("x.npy", image)
    found = commands.first_output("/dev/stdin", "--input", "x.npy", input=MODEL)
    np.testing.assert_allclose(found, outpace.compile(MODEL)(image)[0], atol=1e-3)
