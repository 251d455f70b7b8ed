"""Replays the seeds, and what the fuzzer has found, through the fuzz targets."""

import subprocess

import pytest

from seeds import SEEDS


@pytest.fixture
def outcomes(build_folder, tmp_path):
    def replay(target, *inputs):
        paths = [tmp_path / str(number) for number in range(len(inputs))]
        for path, content in zip(paths, inputs, strict=True):
            path.write_bytes(content)
        command = [build_folder / "bin/fuzz_replay", f"--target={target}", *paths]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.splitlines()

    return replay


@pytest.mark.parametrize("target", SEEDS)
def test_seeds_are_accepted(outcomes, program, target):
    assert set(outcomes(target, *SEEDS[target](program))) == {"accepted"}
