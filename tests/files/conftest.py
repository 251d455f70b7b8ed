import subprocess

import numpy as np
import pytest


class Commands:
    """Runs the program in the test's folder."""

    def __init__(self, program):
        self.program = program

    def start(self, *arguments, **options):
        return subprocess.run([self.program, *arguments], capture_output=True, check=False, **options)

    def ending_with(self, status, *arguments, **options):
        done = self.start(*arguments, **options)
        messages = done.stderr.decode(errors="replace")
        assert done.returncode == status, messages
        return messages

    def succeeds(self, *arguments, **options):
        """Gives the notes."""
        return self.ending_with(0, *arguments, **options)

    def refusal(self, *arguments, **options):
        return self.ending_with(2, *arguments, **options)

    def first_output(self, model, *arguments, **options):
        self.succeeds("run", model, "--output", "out", *arguments, **options)
        return np.load("out/output_0.npy")


@pytest.fixture
def commands(program, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Commands(program)
