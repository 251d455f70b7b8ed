"""Exports the small benchmark workloads, and keeps them until their source changes."""

import os
import shutil
import subprocess
from pathlib import Path

from export_cache import export_once

ROOT = Path(__file__).resolve().parents[2]

# Other sizes of one model add nothing, and one model of each family is enough for the slower exporter.
EXPORTS = {
    "legacy": [
        "bert_base_b1",
        "deeplab_resnest101",
        "east_1024_dilated",
        "east_1024_tf",
        "fastervit0",
        "inception_v3",
        "lenet",
        "mobilenet_v3_b1",
        "resnet50_b1",
        "vit_b16_b8",
    ],
    "dynamo": ["bert_base_b1", "deeplab_resnest101_sliced", "east_1024_tf", "fastervit0", "mobilenet_v3_b1"],
}


def export(exporter: str, python: Path, folder: Path) -> None:
    def run() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        options = ["--small", "--device", "cpu", *["--dynamo"] * (exporter == "dynamo")]
        done = subprocess.run(
            [python, "-m", "workloads", *options, folder, *EXPORTS[exporter]],
            cwd=ROOT / "bench",
            env=os.environ | {"OMP_NUM_THREADS": "1"},  # the exporters run side by side
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    sources = [*sorted(ROOT.glob("bench/workloads/*.py")), ROOT / "requirements/bench.txt"]
    export_once(folder, sources, run, EXPORTS[exporter])
