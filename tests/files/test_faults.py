"""Saving that is cut off, and engines and caches that are not as they were left."""

import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import outpace
from small_models import network, noise

IMAGE = noise(1, 3, 8, 8)
SHAPE = ("--shape", "1x3x8x8")
SAVING = {
    "engine": ("build", "m.onnx", *SHAPE, "--no-tune", "-o", "kept/output_1.npy"),
    "trtexec": ("trtexec", "--onnx=m.onnx", "--skipInference", "--saveEngine=kept/output_1.npy"),
    "model": ("simplify", "m.onnx", "--no-check", "-o", "kept/output_1.npy"),
    "report": ("explain", "m.onnx", *SHAPE, "--duration", "0", "--no-tune", "--html", "kept/output_1.npy"),
    "tensor": ("run", "m.onnx", "--input", "x.npy", "--output", "kept"),
}


def has_unnamed_files(folder):
    try:
        os.close(os.open(folder, os.O_WRONLY | os.O_TMPFILE))
    except OSError:
        return False
    return True


@pytest.mark.parametrize("what", SAVING)
@pytest.mark.parametrize("killed", [True, False], ids=["kill", "full disk"])
def test_the_old_file_stays_whole(commands, what, killed):
    """A limit on the size of files kills a process in the middle of a write, or else fails that write."""
    onnx.save(network(), "m.onnx")
    np.save("x.npy", IMAGE)
    old = Path("kept/output_1.npy")
    old.parent.mkdir()
    old.write_text("old")
    limits = "ulimit -c 0; ulimit -f 1;" + ("" if killed else "trap '' XFSZ;")
    line = ["sh", "-c", limits + 'exec "$@"', "sh", commands.program, *SAVING[what]]
    environment = os.environ | {"OUTPACE_CACHE_DIR": "m.onnx/none", "CUDA_CACHE_DISABLE": "1"}
    done = subprocess.run(line, capture_output=True, text=True, check=False, env=environment)
    if killed:
        assert done.returncode == -signal.SIGXFSZ
    else:
        assert done.returncode == (1 if what == "trtexec" else 3)
        assert f"cannot write '{old}'" in done.stderr
    assert old.read_text() == "old"
    if not killed or has_unnamed_files(old.parent):
        assert not list(old.parent.glob(".*"))


def test_a_full_disk_is_named(commands):
    onnx.save(network(), "m.onnx")
    assert "free some space" in commands.ending_with(3, "build", "m.onnx", "-o", "/dev/full")
    with pytest.raises(outpace.DeviceError, match="free some space"):
        outpace.compile("m.onnx").save("/dev/full")


def test_a_damaged_engine_is_refused(commands):
    outpace.compile(network()).save("m.engine")
    whole = Path("m.engine").read_bytes()
    for content, symptom in (
        (whole[:-100] + bytes([whole[-100] ^ 1]) + whole[-99:], "its checksum is wrong"),
        (whole[:-64], f"it has {len(whole) - 64} bytes instead of {len(whole)}"),
    ):
        Path("m.engine").write_bytes(content)
        assert f"damaged: {symptom}" in commands.refusal("inspect", "m.engine")
        with pytest.raises(outpace.InvalidModelError, match=symptom):
            outpace.load(content)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_an_engine_from_a_cpu_is_planned_again(commands, device):
    other = Path(__file__).parents[1] / "engine/version_1.engine"
    np.save("x.npy", np.float32([[0, 1, 2], [3, 4, 5]]))
    notes = commands.succeeds("run", other, "--device", device, "--input", "x.npy", "--output", "out")
    assert np.load("out/output_0.npy").tolist() == [[1, 3, 7], [4, 9, 16]]
    (note,) = outpace.load(other, device=device).notes
    assert "so it was planned again" in note
    assert note in notes


@pytest.fixture
def kernels_compiled(tmp_path):
    """Builds with a cache folder, checks the result, and gives the work that the cache did not save."""
    if not outpace.is_available("cuda"):
        pytest.skip("only a GPU's kernels are cached")
    expected = outpace.compile(network(), device="cuda", precision="fp32", cache=False)(IMAGE)[0]

    def build(folder):
        options = {"device": "cuda", "precision": "fp32", "tune": False, "cache": tmp_path / folder}
        engine = outpace.compile(network(), shapes=IMAGE.shape, **options)
        np.testing.assert_allclose(engine(IMAGE)[0], expected, atol=1e-4)
        return engine.counters.kernels_compiled

    return build


def test_a_cache_only_ever_costs_time(kernels_compiled, tmp_path):
    with ThreadPoolExecutor(3) as builds:
        assert max(builds.map(kernels_compiled, ["new/cache"] * 3)) > 0
    assert kernels_compiled("new/cache") == 0
    for entry in (tmp_path / "new/cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-8] + b"damaged!")
    assert kernels_compiled("new/cache") > 0
    assert kernels_compiled("new/cache") == 0
    shutil.rmtree(tmp_path / "new")
    (tmp_path / "new").touch()
    assert kernels_compiled("new/cache") > 0
