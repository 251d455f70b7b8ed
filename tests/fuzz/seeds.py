"""Small valid inputs for each fuzz target, written here."""

import io
import json
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ENGINES = Path(__file__).parents[1] / "engine"

MODELS = [
    """g (float[n, 2, 4, 4] x) => (float y) <float[2, 2, 1, 1] w = {1, 2, 3, 4}> {
        c = Conv(x, w)  r = Relu(c)  y = MaxPool <kernel_shape = [2, 2]> (r) }""",
    """g (int64[3] x, bool c) => (int64 y) {
        y = If(c) <then_branch = t () => (int64 a) { a = NonZero(x) },
                   else_branch = e () => (int64 b) { b = Neg(x) }> }""",
    """g (float[2, 3] x) => (float y) { y = local.Leak <slope = 0.5> (x) }
    <domain: "local", opset_import: ["": 21]>
    Leak <slope> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }""",
]

LAYER_NAMES = [
    "/a.0/Conv + PWN(PWN(/a.0/Relu_clone_2 + (Unnamed Layer* 32) [Shuffle]), /a.0/Transpose)",
    "/a.0/Conv || /a.0/MatMul output reformatter 0",
    "Reformatting CopyNode for Input Tensor 0 to /a.0/Conv",
    "2-layer MLP: /a.0/Conv -> /a.0/MatMul (32, 32, 3)",
    "{ForeignNode[m[Constant].../a.0/Softmax]}",
    "{ForeignNode[/a.0/Split_7...(Unnamed Layer* 32) [Shuffle]]}",
    "copied_squeeze_after_/a.0/Flatten",
    "/a_0/ReduceSum_U3_myl0_2 copy finish",
    "__myl_CorrReluTranFcMaxrSubExpSumDivSliCon_myl0_1",
    "_gemm_mha_v2_myl0_17",
]


def model_from(text: str, opset: int = 21) -> bytes:
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


def models(_program: Path) -> Iterator[bytes]:
    yield from map(model_from, MODELS)
    sparse = onnx.load_from_string(model_from("g (float[2, 3] x) => (float y) { y = Add(x, s) }"))
    values, places = numpy_helper.from_array(np.ones(2, "f4"), "s"), numpy_helper.from_array(np.array([1, 4]))
    sparse.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 3]))
    yield sparse.SerializeToString()


def with_length(text: bytes) -> bytes:
    return struct.pack("<Q", len(text)) + text


def section(tag: str, content: bytes) -> bytes:
    return tag.encode().ljust(56, b"\0") + with_length(content) + bytes(-len(content) % 64)


def engines(program: Path) -> Iterator[bytes]:
    """The target mends sizes and checksums, so sections can be appended."""
    header = (ENGINES / "version_2.engine").read_bytes()[:64]
    extras = {
        "blob": header
        + section("device", b"H100")
        + section("choice key", b"wgmma")
        + section("cubin key", b""),
        "pinned": b"*",
        "promoted-exact": b"why\ny",
        "disabled": b"epilogues",
    }
    yield (ENGINES / "version_1.engine").read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        model, engine = Path(folder, "model.onnx"), Path(folder, "model.engine")
        for text, options in zip(MODELS, (["--shape", "1x2x4x4", "--shape", "2x2x4x4"], [], []), strict=True):
            model.write_bytes(model_from(text))
            command = [program, "build", model, "-o", engine, "--device", "cpu", "--no-cache", *options]
            subprocess.run(command, check=True, capture_output=True)
            yield engine.read_bytes() + b"".join(map(section, extras, extras.values()))


def tensors(_program: Path) -> Iterator[bytes]:
    counting = np.arange(12).reshape(1, 3, 2, 2)
    for dtype, order, version in (("<f4", "C", 1), (">f8", "F", 2), ("<i8", "F", 3), ("?", "C", 1)):
        file = io.BytesIO()
        np.lib.format.write_array(file, counting.astype(dtype, order), (version, 0))
        yield file.getvalue()
    for save in (np.savez, np.savez_compressed):
        file = io.BytesIO()
        save(file, np.ones(2, "u1"), x=np.float32(1), other=np.zeros(0))
        yield file.getvalue()
    for name in ("FLOAT", "DOUBLE", "FLOAT16", "INT8", "UINT64", "BOOL", "INT4", "FLOAT8E5M2"):
        yield helper.make_tensor("x", getattr(TensorProto, name), [2, 2], [0, 1, 1, 0]).SerializeToString()
    yield numpy_helper.from_array(counting, "x").SerializeToString()


def options(_program: Path) -> Iterator[bytes]:
    yield b"x:1x3x224x224\nids:0:[1]\nx:(2, 3, 8, 8)"
    yield b"x:1,3,8,8"
    yield b"--onnx=m.onnx\n--shapes='ids:0':4,x*:1x3x8x8\n--loadInputs=x:a.bin\n--percentile=90,99.5"
    yield b"--fp16\n--precisionConstraints=obey\n--layerPrecisions=*:fp16,'a,b':fp32+fp16\n--iterations=7"


def profiles(_program: Path) -> Iterator[bytes]:
    for names in (LAYER_NAMES, *(["/a.0/Relu", name] for name in LAYER_NAMES)):
        layers = [{"name": name, "averageMs": 0.5 + index} for index, name in enumerate(names)]
        yield json.dumps([{"count": 9}, *layers], separators=(",", ":")).encode()
    yield b'\xef\xbb\xbf[\r\n{"name": "/a.0/Conv", "medianMs": 1e-3}\r\n]'


SEEDS = {"onnx": models, "engine": engines, "tensors": tensors, "options": options, "profile": profiles}
