"""Measures one case with the outpace program."""

import filecmp
import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from results import Case, Measurement

# Measured rates of an H100, by the millisecond.
PEAK_FLOPS, PEAK_BYTES = 798e9, 3e9


def record_benchmark(report: dict[str, Any], measurement: Measurement) -> None:
    real_device = report["device"].partition(" as ")[0]  # where it stands in for another
    measurement.device, measurement.version = real_device, report["outpace_version"]
    measurement.shape, measurement.notes = report["inputs"][0]["shape"], report["notes"]
    figures = measurement.figures
    figures |= {key: report[key]["median"] for key in ("compute_ms", "pipelined_ms", "latency_ms")}
    figures |= {key: report[key] for key in ("launches", "build_s", "kernels_compiled", "steps_tuned")}
    figures["floor_ms"] = max(report["flops"] / PEAK_FLOPS, report["weight_bytes"] / PEAK_BYTES)
    for part in ("weight", "arena", "peak_live"):
        figures[f"{part}_mib"] = report[f"{part}_bytes"] / 2**20
    for output in report.get("outputs", []):
        if not output["passed"]:
            raise RuntimeError(f"output {output['name']}: {output['problem']}")
        figures["error"] = max(figures.get("error", 0), output["relative_l2_error"] or 0)


@dataclass(frozen=True)
class Commands:
    """Gives each command its own process, so that a crash or a hang costs only one case."""

    program: Path
    options: list[str]
    scratch: Path
    deadline: float
    environment: dict[str, str]

    def seconds_for(self, command: str, *arguments: str | Path) -> float:
        start = time.monotonic()
        line = [self.program, command, *arguments, *self.options]
        try:
            done = subprocess.run(
                line, env=self.environment, capture_output=True, timeout=self.deadline - start, check=False
            )
        except subprocess.TimeoutExpired:
            raise RuntimeError(f"{command} ran out of time") from None
        if done.returncode != 0:
            complaint = " ".join(done.stderr.decode(errors="replace").split())[-600:]
            raise RuntimeError(f"{command} exited with status {done.returncode}: {complaint}")
        return round(time.monotonic() - start, 2)

    def build(self, model: Path, cache: Path) -> float:
        engine = self.scratch / "engine"
        return self.seconds_for("build", model, "-o", engine, "--no-check", "--cache-dir", cache)

    def bench(self, measurement: Measurement, *arguments: str | Path) -> None:
        report = self.scratch / "report.json"
        try:
            self.seconds_for("bench", *arguments, "--json", report)
        finally:
            if report.exists():  # after wrong outputs, it has the better message
                record_benchmark(json.loads(report.read_text()), measurement)


def measure_cold_build(commands: Commands, folder: Path, measurement: Measurement) -> Path:
    """Returns the cache that it has filled."""
    cache = commands.scratch / "cache"
    measurement.figures["cold_s"] = commands.build(folder, cache)
    return cache


def measure_loading(commands: Commands, folder: Path, _: Path, measurement: Measurement) -> None:
    engine, built, loaded = (commands.scratch / name for name in ("engine", "built", "loaded"))
    inputs = [f"--input={path}" for path in sorted(folder.glob("test_data_set_0/input_*.pb"))]
    cache, figures = measure_cold_build(commands, folder, measurement), measurement.figures
    commands.bench(measurement, folder, "--cache-dir", cache, "--duration=0.05")
    figures["check_s"] = figures["build_s"]
    commands.seconds_for("run", folder, *inputs, "--output", built, "--no-check", "--cache-dir", cache)
    figures["warm_s"] = commands.build(folder, cache)
    figures["load_and_run_s"] = commands.seconds_for("run", engine, *inputs, "--output", loaded, "--no-cache")
    commands.bench(measurement, engine, *inputs, "--no-cache", "--duration=0.05")
    same_bits = all(filecmp.cmp(path, loaded / path.name, shallow=False) for path in built.iterdir())
    figures["loads_unchanged"] = same_bits and figures["kernels_compiled"] + figures["steps_tuned"] == 0


def measure_time(commands: Commands, folder: Path, cache: Path, measurement: Measurement) -> None:
    case = measurement.case
    switch = ["--no-check", f"--disable={case.disabled}"] if case.disabled else []
    if case.section == "frontier":
        cache = measure_cold_build(commands, folder, measurement)
    elif not case.disabled:
        # The first process tunes and checks, which can leave each of its later launches slower.
        commands.bench(measurement, folder, "--cache-dir", cache, "--duration=0.05")
    commands.bench(measurement, folder, "--cache-dir", cache, *switch)


def measure(case: Case, folder: Path, program: Path, device: str, cache: Path, timeout: float) -> Measurement:
    """The cases share `cache`, so that a kernel is compiled and tuned once."""
    precision = "fp32" if device == "cpu" else "tf32" if case.section == "tf32" else "fp16"
    options, measurement = [f"--device={device}", f"--precision={precision}"], Measurement(case)
    environment = os.environ | {"OUTPACE_TARGET": "a100" if case.section == "a100" else ""}
    with tempfile.TemporaryDirectory() as scratch:
        commands = Commands(
            program.resolve(), options, Path(scratch), time.monotonic() + timeout, environment
        )
        method = measure_loading if case.section == "loading" else measure_time
        try:
            method(commands, folder, cache, measurement)
        except (OSError, RuntimeError, ValueError) as error:
            measurement.failure = str(error)
    return measurement
