"""Runs the program on models that are easy to get wrong."""

import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from case_builder import Case, Graph
from cases import CASES
from make_cases import write_case


def verify(program: Path, folder: Path, *options: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [program, "verify", folder, *options], capture_output=True, text=True, timeout=300, check=False
    )


@pytest.mark.parametrize("build", CASES)
def test_matches_onnxruntime_on_the_cpu(
    build: Callable[[Graph], Case], program: Path, build_folder: Path
) -> None:
    done = verify(program, write_case(build, build_folder / "cases"), "--device", "cpu")
    assert done.returncode == 0, done.stdout + done.stderr
