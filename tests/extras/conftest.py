"""Ray and TensorFlow each have an environment in the build folder, where the scripts beside this file run."""

import subprocess
from pathlib import Path

import pytest

TIMEOUT_SECONDS = 900


@pytest.fixture
def run_script(build_folder, tmp_path):
    def run(environment, script, target, launcher=()):
        python = build_folder / environment / "bin/python"
        if not python.exists():
            pytest.skip(f"{environment} is not installed; `make {target}` does that")
        command = [*launcher, python, Path(__file__).with_name(script)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-8000:]

    return run
