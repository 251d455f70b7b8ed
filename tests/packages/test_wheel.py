import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import outpace

ROOT = Path(__file__).parents[2]
LOADED_LIBRARIES = """
import numpy, outpace
outpace.compile("model.onnx")(numpy.load("image.npy"))
print(open("/proc/self/maps").read())
"""


@pytest.fixture
def install(run, tmp_path, monkeypatch):
    """Installs a requirement into a new environment that knows nothing of the checkout."""

    def install_requirement(requirement):
        monkeypatch.delenv("PYTHONPATH", raising=False)
        folder = tmp_path / "environment"
        run(sys.executable, "-m", "venv", "--without-pip", folder)
        run(
            sys.executable,
            "-m",
            "pip",
            "--python",
            folder / "bin/python",
            "install",
            "--no-compile",
            requirement,
        )
        return folder

    return install_requirement


def check_environment(folder, run):
    assert outpace.__version__ in run(folder / "bin/outpace", "--version")
    run(folder / "bin/outpace", "run", "model.onnx", "--input", "image.npy", "--output", "out")
    assert run(folder / "bin/python", ROOT / "examples/classify.py", "model.onnx").endswith(" of 8\n")
    assert (
        subprocess.run([folder / "bin/outpace", "inspect", "missing.onnx"], capture_output=True).returncode
        == 2
    )

    packages = next(folder.glob("lib/python3*/site-packages"))
    assert {info.name.split("-")[0] for info in packages.glob("*.dist-info")} == {"numpy", "outpace"}
    loaded = {
        Path(word) for word in run(folder / "bin/python", "-c", LOADED_LIBRARIES).split() if ".so" in word
    }
    ours = [
        path
        for path in loaded
        if path.name.startswith(("liboutpace", "libdnnl", "libhwy", "libfmt", "libgomp"))
    ]
    assert {path.parent for path in ours} == {packages / "outpace/lib"}


def test_the_wheel_works_in_a_clean_environment(build_folder, install, run, tmp_path):
    reuse = ["-Ccmake.source-dir=cmake/prebuilt", f"-Ccmake.define.OUTPACE_BUILD={build_folder}"]
    run(sys.executable, "-m", "pip", "wheel", ROOT, "--no-deps", "--no-build-isolation", *reuse)
    (wheel,) = tmp_path.glob("outpace-*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"outpace/py.typed", "outpace/_core.pyi", "outpace/_torch/export.py"} <= set(names)
    assert "-manylinux" in wheel.name and not any("__pycache__" in name for name in names)
    if outpace.is_available("cpu"):
        assert "outpace/lib/libgomp.so.1" in names  # by PyTorch's name for it, so that a process has only one
        licences = {Path(name).parent.name for name in names if name.endswith("/copyright")}
        assert all(
            any(library in one for one in licences)
            for library in ("bz2", "dnnl", "fmt", "gomp", "hwy", "kissfft")
        )
    assert {name for name in names if "outpace.so" in name or "bin/" in name} == {
        "outpace/lib/liboutpace.so.1",
        "outpace/lib/libtriton_outpace.so",
    }
    check_environment(install(wheel), run)


def test_git_gives_the_same(install, run, pytestconfig):
    if not pytestconfig.getoption("from_git"):
        pytest.skip("this compiles everything again; `make test-git-install` runs it")
    check_environment(install(f"git+{ROOT.as_uri()}"), run)


def test_a_source_build_names_the_packages_that_it_lacks(tmp_path):
    nowhere = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    result = subprocess.run(
        ["cmake", "-S", ROOT, "-B", tmp_path, "-G", "Ninja", *nowhere], capture_output=True, text=True
    )
    assert result.returncode != 0
    assert "apt-get install libfmt-dev libcli11-dev" in result.stderr
    assert "libdnnl-dev" in result.stderr
