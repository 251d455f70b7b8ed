"""Outputs that would land on an input, or on each other."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from small_models import FLOAT, model_of, noise

ROOT = Path(__file__).parents[2]
X, WEIGHTS = noise(1, 64), noise(64, 64)


def contents():
    files = (path for path in Path().rglob("*") if path.is_file() and "cache" not in path.parts)
    return {path: path.read_bytes() for path in files}


@pytest.fixture(autouse=True)
def inputs(commands):
    ports = [("x", FLOAT, X.shape)], [("y", FLOAT, X.shape)]
    for path in ("folder/model.onnx", "m.onnx"):
        Path(path).parent.mkdir(exist_ok=True)
        model = model_of([helper.make_node("MatMul", ["x", "w"], ["y"])], *ports, {"w": WEIGHTS})
        onnx.save(model, path, save_as_external_data=True, location="m.data")
    for data_set in (Path("folder/test_data_set_0"), Path("folder/test_data_set_1")):
        data_set.mkdir()
        onnx.save_tensor(numpy_helper.from_array(X), data_set / "input_0.pb")
        onnx.save_tensor(numpy_helper.from_array(X @ WEIGHTS), data_set / "output_0.pb")
    np.save("output_0.npy", X)
    Path("profile.json").write_text('[{"count": 1}, {"name": "y", "averageMs": 1}]')
    Path("symbolic").symlink_to("m.data")
    os.link("m.data", "hard")
    Path("here").symlink_to(".")
    Path("dangling").symlink_to("new.json")


def assert_refused(commands, line, message):
    before = contents()
    done = commands.start(*line.split())
    assert done.returncode == (1 if line.startswith("trtexec") else 2), done.stderr
    assert message in done.stderr.decode()
    assert all(line.startswith(b"&&&&") for line in done.stdout.splitlines()), "work was done"
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        *(f"build m.onnx -o {name}" for name in ("m.onnx", "./m.data", "symbolic", "hard", "here/m.data")),
        "build m.onnx -i output_0.npy -o output_0.npy",
        "build folder -o folder/model.onnx",
        "run m.onnx -i output_0.npy -o .",
        "run m.onnx -i x=output_0.npy -o new/..",
        "simplify m.onnx -o m.data",
        "bench m.onnx --json m.onnx",
        "bench folder --json folder/test_data_set_1/output_0.pb",
        "verify m.onnx --json m.data",
        "verify absent.onnx m.onnx folder --json folder/m.data",
        "verify folder --json folder/test_data_set_1/input_0.pb",
        "explain m.onnx --html m.onnx",
        "explain m.onnx --trace m.data",
        "explain m.onnx --trt-profile profile.json --json profile.json",
        "diff m.onnx folder --html folder/m.data",
        "diff m.onnx folder --json m.data",
        "trtexec --onnx=m.onnx --saveEngine=m.data",
        "trtexec --onnx=m.onnx --exportLayerInfo=m.onnx",
        "trtexec --onnx=m.onnx --loadInputs=x:output_0.npy --saveEngine=output_0.npy",
    ],
)
def test_no_output_replaces_an_input(commands, line):
    assert_refused(commands, line, "would destroy the input")


@pytest.mark.parametrize(
    "line",
    [
        "explain m.onnx --json new.json --html ./new.json",
        "explain m.onnx --json new.json --trace dangling",
        "diff m.onnx m.onnx --json here/new.json --html new.json",
        "trtexec --onnx=m.onnx --saveEngine=new.json --exportTimes=new.json",
    ],
)
def test_no_output_replaces_another(commands, line):
    assert_refused(commands, line, "are the same file")


def test_no_output_replaces_a_plug_in(commands):
    source = ROOT / "tests/python/probe_plugin.c"
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{ROOT / 'include'}", source, "-o", "p.so"], check=True)
    for line in (
        "build m.onnx --plugin p.so -o p.so",
        "trtexec --onnx=m.onnx --plugins=p.so --saveEngine=p.so",
    ):
        assert_refused(commands, line, "would destroy the input")


def test_only_a_rebuild_and_simplify_work_in_place(commands):
    commands.succeeds("build", "m.onnx", "-o", "m.engine")
    assert_refused(commands, "bench m.engine --json m.engine", "would destroy the input")
    assert_refused(
        commands, "trtexec --loadEngine=m.engine --exportTimes=m.engine", "would destroy the input"
    )
    for target in ("m.onnx", "m.data"):
        line = f"trtexec --loadEngine=m.engine --onnx=m.onnx --saveEngine={target} --skipInference"
        assert_refused(commands, line, "would destroy the input")
    commands.succeeds("build", "m.engine", "-o", "./m.engine")
    commands.succeeds("trtexec", "--loadEngine=m.engine", "--saveEngine=m.engine", "--skipInference")
    commands.succeeds("simplify", "m.onnx", "-o", "m.onnx")
    Path("m.data").unlink()
    for model in ("m.engine", "m.onnx"):
        y = commands.first_output(model, "-i", "output_0.npy", "--precision", "fp32")
        np.testing.assert_allclose(y, X @ WEIGHTS, atol=1e-4)


def test_outputs_may_share_a_stream_and_replace_old_ones(commands):
    Path("old.json").write_text("old")
    files = ("--json", "old.json", "--html", "/dev/null", "--trace", "/dev/null")
    commands.succeeds("explain", "m.onnx", "--duration", "0", "--no-baseline", *files)
    assert Path("old.json").read_text().startswith("{")


def test_a_file_is_on_disk_before_it_replaces_the_old_one(commands):
    spy = ROOT / "tests/files/sync_spy.c"
    subprocess.run(["cc", "-shared", "-fPIC", spy, "-o", "spy.so"], check=True)
    environment = os.environ | {"LD_PRELOAD": str(Path("spy.so").resolve())}
    calls = commands.succeeds("simplify", "m.onnx", "--no-check", "-o", "m.onnx", env=environment)
    assert calls.splitlines() == ["fsync file", "rename", "fsync folder"]
