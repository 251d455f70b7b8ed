"""Options, names and paths as people type them, and profiles as their editors save them."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import outpace
from small_models import FLOAT, identity, model_of, network, noise

QUICKLY = ("--duration", "0", "--json", "report.json")


def report():
    return json.loads(Path("report.json").read_text())


@pytest.mark.parametrize("shape", ["1x3x6x8", "1X3X6X8", "1,3,6,8", "[1, 3, 6, 8]", "(1, 3, 6, 8)"])
def test_shapes(commands, shape):
    onnx.save(network(), "m.onnx")
    for argument in (shape, f"image:{shape}"):
        commands.succeeds("bench", "m.onnx", "--shape", argument, *QUICKLY)
        assert report()["inputs"][0]["shape"] == [1, 3, 6, 8]
    done = commands.start("trtexec", "--onnx=m.onnx", f"--shapes=image:{shape}", "--duration=0", "--warmUp=0")
    assert b"Input 'image' is float32 1x3x6x8" in done.stdout


def test_a_python_tuple_of_one_axis(commands):
    onnx.save(identity(), "m.onnx")
    commands.succeeds("bench", "m.onnx", "--shape", "x:(5,)", *QUICKLY)
    assert report()["inputs"][0]["shape"] == [5]


def test_any_letter_case(commands, device):
    onnx.save(identity(shape=[2]), "m.onnx")
    commands.succeeds("bench", "m.onnx", "--device", device.upper(), "--precision", "Fp32", *QUICKLY)
    assert report()["precision"] == "fp32"
    engine = outpace.compile("m.onnx", device=device.title(), precision="FP32")
    assert (engine.device.partition(":")[0], engine.precision) == (device, "fp32")


def test_names_and_paths_that_hold_separators(commands):
    names = ["in:0", "a=b", "a"]
    nodes = [helper.make_node("Concat", names, ["y"], axis=0)]
    onnx.save(model_of(nodes, [(name, FLOAT, [None]) for name in names], [("y", FLOAT, [None])]), "m.onnx")
    for value, path in enumerate(["t=0:1.npy", "two.npy", "lr=3.npy"]):
        np.save(path, np.float32([value]))
    inputs = ["--input", "lr=3.npy", "--input", "a=b=two.npy", "--input=in:0=t=0:1.npy"]
    assert commands.first_output("m.onnx", *inputs).tolist() == [0, 1, 2]
    commands.succeeds("bench", "m.onnx", "--shape", "in:0:1", "--shape=a=b:2", "--shape", "a:3", *QUICKLY)
    assert [each["shape"] for each in report()["inputs"]] == [[1], [2], [3]]
    done = commands.start(
        "trtexec", "--onnx=m.onnx", "--shapes=in:0:1,a=b:2,a:3", "--duration=0", "--warmUp=0"
    )
    assert b"Input 'a=b' is float32 2" in done.stdout


@pytest.mark.parametrize(
    "name", ["my models (1)", "modèle 模型", "[a,b] c", os.fsdecode(b"latin \xe9")], ids=ascii
)
def test_paths(commands, name):
    folder, image = Path(name), noise(1, 3, 4, 4)
    folder.mkdir()
    onnx.save(network(), "plain.onnx")
    onnx.save(network(), "m.onnx", save_as_external_data=True, location="poids é.bin", size_threshold=0)
    Path("m.onnx").rename(folder / "model.onnx")
    Path("poids é.bin").rename(folder / "poids é.bin")
    np.save(folder / f"{name}.npy", image)
    engine, shape = folder / f"{name}.engine", ("--shape", "1x3x4x4")
    commands.succeeds("build", folder, "-o", engine, *shape, "--cache-dir", folder / name)
    commands.succeeds("verify", folder / "model.onnx", *shape, "--json", folder / f"{name}.json")
    commands.succeeds("run", engine, "--input", folder / f"{name}.npy", "--output", folder / name)
    expected = outpace.compile("plain.onnx")(image)[0]
    np.testing.assert_allclose(np.load(folder / name / "output_0.npy"), expected, atol=1e-3)
    np.testing.assert_allclose(outpace.load(engine)(image)[0], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("bench m.onnx --shape imgae:1x3x8x8", "Did you mean 'image'?"),
        ("bench m.onnx --input Image=x.npy", "Did you mean 'image'?"),
        ("bench m.onnx --shape 1x3x8x8 --keep-fp32 stem/cnov", "Did you mean 'stem/conv'?"),
        ("bench m.onnx --precision pf16", "The choices are: fp32, tf32, fp16, bf16"),
        ("simplify m.onnx -o s.onnx --to featurs", "Did you mean 'features'?"),
        ("trtexec --onnx=m.onnx --shapes=imgae:1x3x8x8", "Did you mean 'image'?"),
        ("bench m.onnx --fp16", "Write --precision fp16"),
        ("run m.onnx x.npy --output out", "Put --input before each"),
        ("bench m.onnx --input image:x.npy", "write image=FILE"),
        ("bench m.onnx --shape image=1x3x8x8", "A colon, not '='"),
        ("bench m.onnx --shape image:-1x3x8x8", "a number for every extent"),
        ("bench m.onnx --shape image:[1, 3, 8, 8]", "Put quotes around"),
        ("bench m.onnx --shape image:1x3x8x8,mask:1x8", "a --shape of its own"),
        ("bench m.onnx --shape image:1x3x8x8 --shape 2x3x8x8", "with and without its name"),
    ],
)
def test_a_slip_gets_its_correction(commands, line, phrase):
    onnx.save(network(), "m.onnx")
    np.save("x.npy", noise(1, 3, 8, 8))
    assert phrase in commands.ending_with(1 if line.startswith("trtexec") else 2, *line.split())


def test_python_suggests_names():
    session, image = outpace.InferenceSession(network()), noise(1, 3, 8, 8)
    with pytest.raises(outpace.BadInputError, match="Did you mean 'image'"):
        session.engine(imgae=image)
    with pytest.raises(outpace.BadInputError, match="Did you mean 'scores'"):
        session.run(["Score"], {"image": image})
    with pytest.raises(outpace.BadInputError, match="Did you mean 'image'"):
        outpace.compile(network(), shapes={"imgae": image.shape})


PROFILE = json.dumps(
    [{"count": 9}, {"name": "stem/conv", "averageMs": 1.5}, {"name": "pool", "averageMs": 0.25}], indent=2
)
EXPLAIN = ("explain", "m.onnx", "--shape", "1x3x8x8", "--trt-profile", "p.json", "--json", "report.json")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_profile_from_windows(commands, encoding, line_end):
    onnx.save(network(), "m.onnx")
    Path("p.json").write_text(PROFILE + "\n", encoding, newline=line_end)
    commands.succeeds(*EXPLAIN)
    assert {step["kernel"]: step["ms"] for step in report()["steps"]} == {"stem/conv": 1.5, "pool": 0.25}


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (PROFILE.encode("utf-16"), "save it as UTF-8"),
        (PROFILE.replace("1.5", "1,5").encode(), "line 7"),
        (b"", "it is empty"),
        (b'[{"a": ' + b"[" * 100_000 + b"]" * 100_000 + b', "b": 1, "c": 2}]', "lacks a name"),
    ],
    ids=["utf-16", "comma", "empty", "deep"],
)
def test_a_bad_profile(commands, content, phrase):
    onnx.save(network(), "m.onnx")
    Path("p.json").write_bytes(content)
    assert phrase in commands.refusal(*EXPLAIN)
