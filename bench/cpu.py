#!/usr/bin/env python3
"""Times Outpace on the CPU in alternation with onnxruntime, OpenVINO and PyTorch.

Run it on an idle machine, with a Python that has these and Outpace's package. A runtime that is not
installed is left out. Workloads that are not yet in FOLDER are exported first, which needs PyTorch.
Progress goes to standard error and Markdown to standard output.

examples:
  bench/cpu.py build/cpu-models
  bench/cpu.py build/cpu-models resnet50_b1 lenet --threads 8 --peer onnxruntime
"""

import argparse
import importlib.util
import json
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from cpu_report import PEERS, Figures, Outcome, markdown
from cpu_runtimes import Job
from exporting import ROOT, is_exported, python_with_torch

MODULES = {"onnxruntime": "onnxruntime", "OpenVINO": "openvino", "PyTorch": "torch"}


@dataclass(frozen=True)
class Case:
    workload: str
    size: str = "full"  # or "small", or the shape of a larger export
    at_bf16: bool = False

    @property
    def is_scaled(self) -> bool:
        return self.size not in ("full", "small")

    @property
    def title(self) -> str:
        return f"`{self.workload}`" + ("" if self.size == "full" else f", {self.size}")


CASES = [
    Case("lenet"),
    Case("mobilenet_v3_b1"),
    Case("resnet50_b1", at_bf16=True),
    Case("east_512", at_bf16=True),
    Case("bert_base_b1", at_bf16=True),
    Case("deeplab_resnest101", "small"),
    Case("east_1024_tf", "small"),
    Case("fastervit0", "small"),
    Case("resnet50_b1", "10x3x224x224"),
    Case("east_512", "1x1280x2048x3"),
]


def exported(case: Case, root: Path) -> Path:
    folder = root.resolve() / case.size / case.workload
    if not is_exported(folder):
        command = [python_with_torch(), "-m", "workloads", str(folder.parent), case.workload]
        command += ["--small"] * (case.size == "small") + [f"--shape={case.size}"] * case.is_scaled
        subprocess.run(command, cwd=ROOT / "bench", stdout=sys.stderr, check=True)
    return folder


def tensors(folder: Path, kind: str) -> dict[str, Any]:
    protos = map(onnx.load_tensor, sorted(folder.glob(f"test_data_set_0/{kind}_*.pb")))
    return {proto.name: onnx.numpy_helper.to_array(proto) for proto in protos}


class Worker:
    """Is stopped between its turns, or its idle threads would spin through those of the others."""

    def __init__(self, job: Job) -> None:
        self.job = job
        command = [sys.executable, str(ROOT / "bench/cpu_runtimes.py"), json.dumps(asdict(job))]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def first_figures(self, expected: list[Any]) -> Figures:
        seconds = self._answer()["first_result_s"]
        pairs = zip(np.load(self.job.outputs).values(), expected, strict=True)
        return Figures(seconds, max(float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs))

    def take_turn(self, seconds: float, figures: Figures) -> None:
        self._process.send_signal(signal.SIGCONT)
        print(seconds, file=self._process.stdin, flush=True)
        answer = self._answer()
        figures.samples_ms += answer["samples_ms"]
        figures.peak_bytes = answer["peak_bytes"]

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()

    def _answer(self) -> Any:
        assert self._process.stdout
        line = self._process.stdout.readline()
        if not line:
            sys.exit(f"{self.job.runtime} failed on {self.job.model}")
        self._process.send_signal(signal.SIGSTOP)
        return json.loads(line)


def outpace_says(*arguments: str) -> str:
    command = [sys.executable, "-m", "outpace", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def arena_bytes(model: Path, scratch: Path) -> int:
    report = scratch / "bench.json"
    outpace_says("bench", str(model), "--device=cpu", "--duration=0.01", f"--json={report}")
    return int(json.loads(report.read_text())["arena_bytes"])


def entries_of(case: Case, peers: list[str]) -> list[tuple[str, str]]:
    """Pairs of a runtime and a precision."""
    entries = [(name, "fp32") for name in ["Outpace", *peers] if name != "PyTorch" or not case.is_scaled]
    if case.at_bf16 and "avx512_bf16" in Path("/proc/cpuinfo").read_text():
        entries += [(name, "bf16") for name, _ in entries if name in ("Outpace", "PyTorch")]
    return entries


def compare(case: Case, peers: list[str], args: argparse.Namespace) -> Outcome:
    folder = exported(case, args.folder)
    model, expected = folder / "model.onnx", list(tensors(folder, "output").values())
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        inputs, outputs = str(scratch / "inputs.npz"), str(scratch / "outputs.npz")
        np.savez(inputs, **tensors(folder, "input"))
        scales = Case(case.workload).title if case.is_scaled else None
        # This also leaves the file in the page cache, for every runtime alike.
        outcome = Outcome(case.title, scales, arena_bytes(model, scratch), {}, {})
        turns = []
        for runtime, precision in entries_of(case, peers):
            job = Job(
                runtime,
                precision,
                args.threads,
                str(model),
                case.workload,
                case.size == "small",
                inputs,
                outputs,
            )
            worker = stack.enter_context(closing(Worker(job)))
            figures = getattr(outcome, precision)[runtime] = worker.first_figures(expected)
            turns.append((worker, figures))
        for worker, figures in turns * args.rounds:
            worker.take_turn(args.seconds, figures)
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER", help="holds the exports, in a folder for each size")
    add("names", nargs="*", default=[], metavar="NAME", help="workloads; by default all")
    add("--threads", type=int, default=2, metavar="N")
    add("--peer", action="append", choices=PEERS, help="repeatable; by default all that are installed")
    add("--rounds", type=int, default=5, metavar="N", help="turns of each runtime")
    add("--seconds", type=float, default=0.25, metavar="S", help="of each turn, at least")
    add("--no-scaled", action="store_true", help="leave out the exports at ten times the size")
    args = parser.parse_intermixed_args()
    known = list(dict.fromkeys(case.workload for case in CASES))
    if unknown := [name for name in args.names if name not in known]:
        parser.error(f"unknown workload {', '.join(unknown)}; choose from {', '.join(known)}")
    if min(args.threads, args.rounds, args.seconds) <= 0:
        parser.error("--threads, --rounds and --seconds must be positive")

    peers = args.peer or [peer for peer in PEERS if importlib.util.find_spec(MODULES[peer])]
    outcomes = []
    for case in CASES:
        if case.workload in (args.names or known) and not (case.is_scaled and args.no_scaled):
            outcomes.append(compare(case, peers, args))
            times = (f"{name} {figures.median_ms:.3g} ms" for name, figures in outcomes[-1].fp32.items())
            print(f"{case.title}: {', '.join(times)}", file=sys.stderr)
    print(markdown(outcomes))


if __name__ == "__main__":
    main()
