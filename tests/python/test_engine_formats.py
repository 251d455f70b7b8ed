"""Saved files of earlier formats, which are never written again. tests/engine opens the first."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import outpace

# y = Flip(x * [1, 2, 3]), where Flip is a custom operator and the product is pinned.
VERSION_2 = Path(__file__).parents[1] / "engine/version_2.engine"


def test_version_2_runs_with_its_custom_operator(device):
    assert VERSION_2.read_bytes()[8] == 2
    flip = outpace.Operator("com.example", "Flip", numpy=np.flip)
    (y,) = outpace.load(VERSION_2, device=device, operators=[flip])(np.float32([[1, 1, 1], [2, 2, 2]]))
    assert y.tolist() == [[6, 4, 2], [3, 2, 1]]
    with pytest.raises(outpace.Error, match="Flip"):
        outpace.load(VERSION_2, device=device)


def test_version_2_keeps_its_pins(program):
    done = subprocess.run([program, "inspect", VERSION_2], capture_output=True, text=True, check=False)
    assert any("pinned" in line.lower() and "scale" in line for line in done.stdout.splitlines())
