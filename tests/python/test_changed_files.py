"""A model's files change while its engine is loaded, or in use."""

import os
import resource
import shutil
import subprocess
import sys
import threading

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper

import outpace
from small_models import FLOAT, model_of

ROWS = np.array([0, -1])
FEW, MANY = 100, 10_000  # rows, on either side of the sizes from which a file is mapped and read in place
FORMS = ["onnx", "external", "engine"]


def table(rows, value):
    return np.full((rows, 64), value, np.float32)


def save_lookup(folder, form, value, device, rows=MANY):
    """Writes a table of `value` as `folder/model`, and gives the file that holds the table."""
    folder.mkdir()
    ports = [("rows", TensorProto.INT64, ["count"])], [("y", FLOAT, ["count", 64])]
    lookup = helper.make_node("Gather", ["table", "rows"], ["y"])
    model = model_of([lookup], *ports, {"table": table(rows, value)})
    if form == "engine":
        outpace.compile(model, device=device).save(folder / "model")
    else:
        onnx.save(model, folder / "model", save_as_external_data=form == "external", location="weights")
    return folder / ("weights" if form == "external" else "model")


def copy_keeping_times(new, old):
    times = old.stat()
    shutil.copyfile(new, old)
    os.utime(old, ns=(times.st_atime_ns, times.st_mtime_ns))


CHANGES = {
    "cp": shutil.copyfile,
    "cp -p": copy_keeping_times,
    "truncate": lambda new, old: os.truncate(old, 0),
    "mv": os.replace,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(("form", "rows"), [*((form, MANY) for form in FORMS), ("external", FEW)])
def test_an_engine_outlives_its_files(tmp_path, device, form, rows, change):
    old, new = (save_lookup(tmp_path / str(value), form, value, device, rows) for value in (1, 2))
    engine = outpace.load(old.with_name("model"), device=device)
    engine(ROWS)
    CHANGES[change](new, old)
    assert_array_equal(engine(ROWS)[0], table(2, 1))
    assert_array_equal(engine(ROWS[:1])[0], table(1, 1))
    engine.save(tmp_path / "saved")
    assert_array_equal(outpace.load(tmp_path / "saved", device=device)(ROWS)[0], table(2, 1))


@pytest.mark.parametrize("form", FORMS)
def test_copies_during_loads_and_calls_give_a_whole_model_or_an_error(tmp_path, device, form):
    served, *versions = (save_lookup(tmp_path / str(i), form, i or 1, device) for i in range(3))
    engine = outpace.load(served.with_name("model"), device=device)
    everything, over = np.arange(MANY), threading.Event()

    def overwrite():
        while not over.wait(0.002):
            versions.reverse()
            shutil.copyfile(versions[0], served)

    writer = threading.Thread(target=overwrite)
    writer.start()
    try:
        for _ in range(15):
            assert (engine(everything)[0] == 1).all()
            try:
                loaded = outpace.load(served.with_name("model"), device=device)
            except (outpace.InvalidModelError, outpace.BadInputError):
                continue
            assert np.unique(loaded(everything)[0]).tolist() in ([1], [2])
    finally:
        over.set()
        writer.join()


def test_a_model_loads_where_no_file_may_be_written(tmp_path, cpu_back_end):
    weights = save_lookup(tmp_path / "model", "external", 1, "cpu")
    script = (
        "import os, sys, numpy, outpace, signal\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)\n"
        "engine = outpace.load(sys.argv[1], device='cpu')\n"
        "os.truncate(sys.argv[2], 0)\n"
        "assert (engine(numpy.arange(-9, 9))[0] == 1).all()"
    )
    subprocess.run(
        [sys.executable, "-B", "-c", script, weights.with_name("model"), weights],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)),
        check=True,
    )


@pytest.mark.parametrize("name", ["model", "weights", "symbolic", "hard"])
def test_saving_does_not_replace_the_onnx_files(tmp_path, device, name):
    weights = save_lookup(tmp_path / "1", "external", 1, device, FEW)
    weights.with_name("symbolic").symlink_to("model")
    weights.with_name("hard").hardlink_to(weights)
    engine = outpace.compile(weights.with_name("model"), device=device)
    content = weights.with_name(name).read_bytes()
    with pytest.raises(outpace.BadInputError, match="would destroy the input"):
        engine.save(weights.with_name(name))
    assert weights.with_name(name).read_bytes() == content


def test_an_engine_may_be_saved_onto_its_own_file(tmp_path, device):
    file = save_lookup(tmp_path / "1", "engine", 1, device)
    outpace.load(file, device=device).save(file)
    assert_array_equal(outpace.load(file, device=device)(ROWS)[0], table(2, 1))
