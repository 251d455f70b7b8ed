"""External data as a model hub's cache lays it out, and more of it than one protobuf message can hold."""

import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import outpace

WIDTH = 1024
LAST_ROW = np.arange(WIDTH, dtype=np.float32)
ROWS_BEYOND_TWO_GIGABYTES = 2**19 + 3


def cached_lookup(folder, rows):
    """A table of zeros but for its last row, in a sparse file. Both files are links to nameless blobs."""
    table = TensorProto(name="table", data_type=TensorProto.FLOAT, dims=[rows, WIDTH])
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="model.onnx_data")
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "rows"], ["found"])],
        "lookup",
        [helper.make_tensor_value_info("rows", TensorProto.INT64, [2])],
        [helper.make_tensor_value_info("found", TensorProto.FLOAT, [2, WIDTH])],
        [table],
    )
    blobs, snapshot = folder / "blobs", folder / "snapshots/main/onnx"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    onnx.save(helper.make_model(graph), blobs / "1f")
    with (blobs / "2e").open("wb") as data:
        data.seek((rows - 1) * LAST_ROW.nbytes)
        data.write(LAST_ROW.tobytes())
    (snapshot / "model.onnx").symlink_to("../../../blobs/1f")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/2e")
    return snapshot / "model.onnx"


def check_lookup(found):
    np.testing.assert_array_equal(found, [LAST_ROW, np.zeros(WIDTH)])


def check_run(program, model, folder):
    np.save(folder / "rows.npy", np.array([-1, 0]))
    subprocess.run([program, "run", model, "--input", folder / "rows.npy", "--output", folder], check=True)
    check_lookup(np.load(folder / "output_0.npy"))


@pytest.mark.parametrize("rows", [3, ROWS_BEYOND_TWO_GIGABYTES])
def test_runs_from_linked_files(program, tmp_path, rows):
    check_run(program, cached_lookup(tmp_path, rows), tmp_path)


def test_compiles_from_linked_files(tmp_path, monkeypatch):
    model = cached_lookup(tmp_path, 3)
    monkeypatch.chdir(model.parent)
    for path in (model, model.parent, "model.onnx"):
        check_lookup(*outpace.compile(path)([-1, 0]))


@pytest.mark.parametrize("rows", [3, ROWS_BEYOND_TWO_GIGABYTES])
def test_an_engine_file_holds_the_external_data(program, tmp_path, pytestconfig, rows):
    if rows > 3 and not pytestconfig.getoption("real_models"):
        pytest.skip("writing 2 GB needs --real-models; see make test-models")
    engine = tmp_path / "model.engine"
    subprocess.run([program, "build", cached_lookup(tmp_path, rows), "-o", engine], check=True)
    (tmp_path / "blobs/2e").unlink()
    check_run(program, engine, tmp_path)
    check_lookup(*outpace.load(engine)([-1, 0]))
    engine.unlink()
