"""Exports workloads and runs the outpace program on them."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from results import Measurement

ROOT = Path(__file__).resolve().parents[1]


def is_exported(folder: Path) -> bool:
    return (folder / "model.onnx").exists() and (folder / "test_data_set_0/output_0.pb").exists()


def python_with_torch() -> str:
    if importlib.util.find_spec("torch"):
        return sys.executable
    subprocess.run([ROOT / "tools/setup.sh", "bench"], stdout=sys.stderr, check=True)
    return str(ROOT / ".venv/bin/python")


def export_missing(folder: Path, names: list[str], exporter: str, small: bool) -> None:
    """A workload that cannot be exported shows up later, as a failed measurement."""
    missing = [name for name in names if not is_exported(folder / name)]
    if not missing:
        return
    jobs = max(1, len(os.sched_getaffinity(0)) // 2)
    command = [python_with_torch(), "-m", "workloads", str(folder.resolve()), *missing, f"--jobs={jobs}"]
    command += ["--small"] * small + ["--dynamo"] * (exporter == "dynamo")
    subprocess.run(command, cwd=ROOT / "bench", stdout=sys.stderr, check=False)


def record_accuracy(outputs: list[dict[str, Any]], measurement: Measurement) -> None:
    errors = [output["relative_l2_error"] for output in outputs]
    measurement.error = max(errors) if errors and None not in errors else None
    for output in outputs:
        if not output["passed"]:
            measurement.failure = f"output {output['name']}: {output['problem']}"


def record_verification(report: dict[str, Any], measurement: Measurement) -> None:
    model = report["models"][0]
    measurement.device = model["device"]
    record_accuracy([output for data in model["data_sets"] for output in data["outputs"]], measurement)


def record_benchmark(report: dict[str, Any], measurement: Measurement) -> None:
    measurement.device = report["device"]
    measurement.shape = report["inputs"][0]["shape"]
    measurement.compute_ms = report["compute_ms"]["median"]
    measurement.latency_ms = report["latency_ms"]["median"]
    measurement.throughput_qps = report["throughput_qps"]
    measurement.launches = report["launches"]
    measurement.weight_bytes = report["weight_bytes"]
    measurement.arena_bytes = report["arena_bytes"]
    if "outputs" in report:
        record_accuracy(report["outputs"], measurement)


RECORDERS = {"verify": record_verification, "bench": record_benchmark}


@dataclass(frozen=True)
class Runner:
    """Gives each command its own process, so that a crash or a hang costs only one case."""

    program: Path
    device: str
    commands: list[str]
    timeout: float

    def measure(self, folder: Path, exporter: str, precision: str) -> Measurement:
        measurement = Measurement(folder.name, exporter, precision)
        start = time.monotonic()
        for command in self.commands:
            if not measurement.failure:
                self._run(command, folder, measurement)
        measurement.seconds = round(time.monotonic() - start, 1)
        return measurement

    def _run(self, command: str, folder: Path, measurement: Measurement) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            report = Path(scratch, "report.json")
            arguments = [str(self.program.resolve()), command, str(folder.resolve()), "--json", str(report)]
            arguments += ["--precision", measurement.precision, "--device", self.device]
            try:
                done = subprocess.run(
                    arguments,
                    capture_output=True,
                    text=True,
                    errors="replace",
                    timeout=self.timeout,
                    check=False,
                )
            except subprocess.TimeoutExpired:
                measurement.failure = f"{command} took more than {self.timeout:g} s"
                return
            if report.exists():
                RECORDERS[command](json.loads(report.read_text()), measurement)
        if done.returncode != 0 and not measurement.failure:
            complaint = " ".join(done.stderr.split())[-600:]
            measurement.failure = f"{command} exited with status {done.returncode}: {complaint}"
