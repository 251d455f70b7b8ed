import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from scenario_models import MODELS

# The files of each library that `outpace env` reports.
LIBRARIES = {"nvrtc": "libnvrtc*", "cublasLt": "libcublasLt*", "cudnn": "libcudnn*"}


@pytest.fixture(scope="session")
def libraries(program, tmp_path_factory):
    """Gives an OUTPACE_LIBRARY_PATH with only the named libraries."""
    report = subprocess.run([program, "env"], capture_output=True, text=True, check=True).stdout
    folders = {}
    for name, pattern in LIBRARIES.items():
        if found := re.search(rf"(/\S+)/lib{name}\.so\S*$", report, re.MULTILINE):
            folders[name] = tmp_path_factory.mktemp(name)
            for file in Path(found[1]).glob(pattern):
                (folders[name] / file.name).symlink_to(file)
    nothing = tmp_path_factory.mktemp("nothing")

    def path_with(*names):
        if missing := set(names) - set(folders):
            pytest.skip(f"not installed: {', '.join(missing)}")
        return os.pathsep.join(str(folder) for folder in [nothing, *map(folders.get, names)])

    return path_with


@pytest.fixture(scope="session")
def kernel_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture
def mock_driver(build_folder, libraries, kernel_cache, private_cache, monkeypatch):
    """Child processes get the mock driver, and no library that would need a real one."""
    if not (build_folder / "mock_driver/libcuda.so.1").exists():
        pytest.skip("the mock driver is not built")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build_folder / "mock_driver"), prepend=os.pathsep)
    monkeypatch.setenv("OUTPACE_LIBRARY_PATH", libraries("nvrtc"))
    monkeypatch.setenv("OUTPACE_CACHE_DIR", str(kernel_cache))


@pytest.fixture
def real_driver():
    if not importlib.import_module("outpace").is_available("cuda"):
        pytest.skip("there is no GPU")


@pytest.fixture(params=["mock", "real"])
def driver(request):
    request.getfixturevalue(f"{request.param}_driver")
    return request.param


@pytest.fixture
def scenario(tmp_path, monkeypatch):
    """Runs a function of scenarios.py in a process of its own, in the test's folder."""
    for name, make in MODELS.items():
        onnx.save(make(), tmp_path / f"{name}.onnx")

    def run(name):
        monkeypatch.setenv(
            "PYTHONPATH", os.pathsep.join(sys.path)
        )  # with PyTorch's folder, if it was asked for
        command = [sys.executable, Path(__file__).with_name("scenarios.py"), name]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stderr

    return run
