#!/usr/bin/env python3
"""Builds workloads on a GPU at int8 or fp8, from an empty cache, and prints a Markdown table.

Each is calibrated on 128 seeded images or sentences, or on two batches if that is more.
FOLDER keeps the exports.
"""

import argparse
import json
import multiprocessing
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

import frontier
import workloads

NAMES = [
    "resnet50_b32",
    "inception_v3",
    "east_1024",
    "deeplab_resnest101",
    "yolo_m_b16",
    "vit_b16_b8",
    "bert_base_b32",
    "resnet50_b256",
]
SAMPLES = 128


def workload_of(name: str) -> Any:
    if name == "resnet50_b256":
        return replace(workloads.WORKLOADS["resnet50_b32"], shape=(256, 3, 224, 224))
    return {**workloads.WORKLOADS, **frontier.WORKLOADS}[name]


def export(name: str, folder: Path) -> None:
    if (folder / "model.onnx").exists():
        return
    torch.set_num_threads(2)
    (folder / "samples").mkdir(parents=True, exist_ok=True)
    workload = workload_of(name)
    first = workload.inputs(seed=0)
    for seed in range(max(SAMPLES // len(next(iter(first.values()))), 2)):
        np.savez(
            folder / f"samples/{seed}.npz",
            **{key: x.numpy() for key, x in workload.inputs(seed=seed).items()},
        )
    with torch.no_grad():
        arguments = tuple(x.cuda() for x in first.values())
        module = workload.build(device="cuda")
        torch.onnx.export(
            module, arguments, folder / "model.onnx", input_names=list(first), dynamo=False, opset_version=17
        )


def measure(program: str, folder: Path, precision: str, more: list[str]) -> str:
    report = folder / f"{precision}.json"
    command = [
        program,
        "bench",
        str(folder / "model.onnx"),
        "--precision",
        precision,
        "--json",
        str(report),
        *more,
    ]
    if precision in ("int8", "fp8"):
        command += ["--samples", str(folder / "samples")]
    with tempfile.TemporaryDirectory() as cache:
        done = subprocess.run([*command, "--cache-dir", cache], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        return f"| | {done.stderr.strip()[-300:]}"
    figures = json.loads(report.read_text())
    return f"{figures['compute_ms']['median']:.3f} | {figures['build_s']:.0f} | {' '.join(figures['notes'])}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--precision", nargs="*", default=["int8", "fp8"])
    parser.add_argument("--program", default="outpace")
    parser.add_argument("--steps", action="store_true", help="also keep each step's time, in FOLDER")
    options = parser.parse_args()
    with multiprocessing.get_context("fork").Pool(maxtasksperchild=1) as pool:
        pool.starmap(export, [(name, options.folder / name) for name in options.names], 1)
    print("| Workload | Precision | ms | Build, s | Notes |\n|---|---|---:|---:|---|")
    for name in options.names:
        for precision in options.precision:
            row = measure(options.program, options.folder / name, precision, ["--steps"] * options.steps)
            print(f"| {name} | {precision} | {row} |", flush=True)


if __name__ == "__main__":
    main()
