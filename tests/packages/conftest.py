import os
import subprocess

import numpy as np
import onnx
import pytest

from small_models import network, noise


@pytest.fixture
def run(tmp_path):
    """Runs a command that must succeed, in a folder outside the checkout with model.onnx and image.npy."""
    onnx.save(network(), tmp_path / "model.onnx")
    np.save(tmp_path / "image.npy", noise(1, 3, 8, 8))

    def run_command(*command, **variables):
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run_command


@pytest.fixture(scope="session")
def prefix(build_folder, tmp_path_factory):
    """Where the program and the library were installed and then moved to."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(["cmake", "--install", build_folder, "--prefix", folder / "first"], check=True)
    return (folder / "first").rename(folder / "prefix")


@pytest.fixture
def compiled(prefix, run):
    """Compiles a C or C++ source file with the flags of pkg-config, and returns the program."""

    def compile_file(source):
        description = next(prefix.rglob("outpace.pc"))
        flags = run("pkg-config", "--cflags", "--libs", "outpace", PKG_CONFIG_PATH=description.parent).split()
        compiler = ["cc", "-std=c99"] if source.suffix == ".c" else ["c++", "-std=c++17"]
        strict = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
        run(*compiler, *strict, source, *flags, f"-Wl,-rpath,{description.parents[1]}", "-o", "program")
        return "./program"

    return compile_file
