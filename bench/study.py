#!/usr/bin/env python3
"""Measures what the fp16 engines cost to build and hold, and what each optimization is worth.

It needs workloads that compare.py has exported. Progress goes to standard error and Markdown to
standard output. Results are added to those already in the JSON file.

examples:
  bench/study.py results.json --models build/models --part builds --part switches
  bench/study.py results.json
"""

import argparse
import filecmp
import json
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measure import ROOT
from report import milliseconds, table
from results import TWIN_OF, Baselines

Figures = dict[str, Any]

SWITCHES = (
    "wgmma",
    "epilogues",
    "dependent-launch",
    "fused-attention",
    "merge-siblings",
    "in-place-concat",
    "sliding",
    "branches",
)
# Measured rates of an H100, by the millisecond.
PEAK_FLOPS, PEAK_BYTES = 798e9, 3e9
MEBIBYTE = 2**20


@dataclass(frozen=True)
class Workload:
    program: Path
    folder: Path
    scratch: Path

    def seconds_for(self, *arguments: str | Path) -> float:
        start = time.monotonic()
        subprocess.run([self.program, *arguments], check=True, capture_output=True, text=True, timeout=600)
        return round(time.monotonic() - start, 2)

    def bench(self, model: Path, *arguments: str | Path) -> Figures:
        report = self.scratch / "report.json"
        self.seconds_for("bench", model, "--precision=fp16", "--duration=0.4", "--json", report, *arguments)
        figures: Figures = json.loads(report.read_text())
        return figures

    def run(self, model: Path, outputs: str, *arguments: str | Path) -> float:
        inputs = [f"--input={path}" for path in sorted(self.folder.glob("test_data_set_0/input_*.pb"))]
        destination = self.scratch / outputs
        return self.seconds_for(
            "run", model, "--precision=fp16", *inputs, "--output", destination, *arguments
        )


def measure_builds(workload: Workload, shared_cache: Path) -> Figures:
    """Times are of whole processes, so they include reading the model and starting CUDA."""
    engine, cache = workload.scratch / "model.engine", workload.scratch / "cache"
    cache.mkdir()
    build: list[str | Path] = ["build", workload.folder, "-o", engine, "--precision=fp16", "--no-check"]
    figures: Figures = {"untuned_s": workload.seconds_for(*build, "--no-tune", "--no-cache")}
    figures["untuned_ms"] = workload.bench(engine, "--no-cache")["compute_ms"]["median"]
    figures["cold_s"] = workload.seconds_for(*build, "--cache-dir", cache)
    figures["warm_s"] = workload.seconds_for(*build, "--cache-dir", cache)

    workload.run(workload.folder, "built", "--cache-dir", cache)
    figures["load_and_run_s"] = workload.run(engine, "loaded", "--no-cache")
    figures["same_bits"] = all(
        filecmp.cmp(path, workload.scratch / "loaded" / path.name, shallow=False)
        for path in (workload.scratch / "built").iterdir()
    )
    report = workload.bench(engine, "--no-cache")
    figures["work_on_load"] = report["kernels_compiled"] + report["steps_tuned"]
    figures |= {key: report[key]["median"] for key in ("compute_ms", "pipelined_ms")}
    figures |= {key: report[key] for key in ("flops", "weight_bytes", "arena_bytes", "peak_live_bytes")}
    shutil.copytree(cache, shared_cache, dirs_exist_ok=True)
    return figures


def measure_switches(workload: Workload, shared_cache: Path) -> Figures:
    def time_with(*arguments: str) -> float:
        report = workload.bench(workload.folder, "--no-check", "--cache-dir", shared_cache, *arguments)
        return float(report["compute_ms"]["median"])

    if workload.folder.name in TWIN_OF:
        return {}
    return {"all_on_ms": time_with(), "off_ms": {name: time_with("--disable", name) for name in SWITCHES}}


PARTS = {"builds": measure_builds, "switches": measure_switches}


def build_row(figures: Figures) -> dict[str, str]:
    sealed = figures["same_bits"] and figures["work_on_load"] == 0
    return {
        "Cold, s": f"{figures['cold_s']:.1f}",
        "Warm, s": f"{figures['warm_s']:.1f}",
        "Untuned, s": f"{figures['untuned_s']:.1f}",
        "Untuned, ms": milliseconds(figures["untuned_ms"]),
        "Load and run, s": f"{figures['load_and_run_s']:.1f}",
        "Loads unchanged": "yes" if sealed else "no",
    }


def resource_row(figures: Figures) -> dict[str, str]:
    return {
        "Compute, ms": milliseconds(figures["compute_ms"]),
        "Pipelined, ms": milliseconds(figures["pipelined_ms"]),
        "Floor, ms": milliseconds(max(figures["flops"] / PEAK_FLOPS, figures["weight_bytes"] / PEAK_BYTES)),
        "Weights, MiB": f"{figures['weight_bytes'] / MEBIBYTE:.1f}",
        "Arena, MiB": f"{figures['arena_bytes'] / MEBIBYTE:.1f}",
        "Arena over peak live": f"{figures['arena_bytes'] / figures['peak_live_bytes']:.2f}x",
    }


def switch_row(figures: Figures) -> dict[str, str]:
    return {f"`{name}`": f"{ms / figures['all_on_ms']:.2f}x" for name, ms in figures["off_ms"].items()}


def markdown(results: dict[str, Figures]) -> str:
    blocks = []
    for title, key, row in (
        ("Time and memory", "compute_ms", resource_row),
        ("Building and loading", "cold_s", build_row),
        ("Time with one optimization switched off", "off_ms", switch_row),
    ):
        rows = [{"Workload": f"`{name}`", **row(found)} for name, found in results.items() if key in found]
        blocks += [f"### {title}", table(rows)] if rows else []
    return "\n\n".join(blocks) + "\n"


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("json", type=Path, metavar="FILE", help="holds the results")
    add("names", nargs="*", default=[], metavar="NAME", help="workloads; by default all")
    add("--models", type=Path, default=ROOT / "build/models", metavar="FOLDER")
    add("--part", action="append", default=[], choices=list(PARTS), help="what to measure; repeatable")
    add("--cache", type=Path, default=ROOT / "build/study-cache", metavar="FOLDER", help="for warm builds")
    add("--program", type=Path, default=ROOT / "build/bin/outpace", metavar="FILE")
    options = parser.parse_intermixed_args(arguments)

    results = json.loads(options.json.read_text()) if options.json.exists() else {}
    status = 0
    for part in options.part:
        for name in options.names or Baselines(ROOT / "bench/baselines_h100.json").workloads():
            print(f"{name}: {part}", file=sys.stderr, flush=True)
            with tempfile.TemporaryDirectory() as scratch:
                workload = Workload(options.program, options.models / name, Path(scratch))
                try:
                    results.setdefault(name, {}).update(PARTS[part](workload, options.cache))
                except (OSError, subprocess.SubprocessError) as error:
                    print(error, getattr(error, "stderr", ""), file=sys.stderr)
                    status = 1
            options.json.write_text(json.dumps(results, indent=1) + "\n")
    print(markdown(results), end="")
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
