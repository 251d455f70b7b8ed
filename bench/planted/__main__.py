"""Plants slowdowns and wrong results, and prints whether `explain` and `verify` name their nodes.

python -m planted FOLDER [--only TEXT]    # in bench; FOLDER keeps the exports

It runs on the CPU, and needs a C compiler and onnxruntime. For a slowdown, the gain is the time that goes
with its cause. The remedies of `--try`, among them int8, are applied by running the commands that they print.
Three cases need bfloat16 instructions, and are left out without those.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from exporting import ROOT, export_missing

from .slowdowns import SLOWDOWNS, Slowdown
from .surgery import CULPRIT, Branch, node_of, planted

FULL_SIZE, SMALL = ["resnet50_b1", "mobilenet_v3_b1"], ["bert_base_b1", "vit_b16_b8"]


def cancellation(b: Branch) -> str:
    weights = b.noise(b.shape[-1], b.shape[-1])
    return b("MatMul", b("Add", b.x, 300.0), weights - weights.mean(0), culprit=True)


def fast_oscillation(b: Branch) -> str:
    return b(
        "Sin", b("Mul", b("MatMul", b.x, np.eye(b.shape[-1], dtype=np.float32) * 0.9), 300.0), culprit=True
    )


# A workload, then the type and the place of the node that is wrong, or of the one before what is planted.
KERNEL_FAULTS = {
    "unwritten tail": ("resnet50_b1", "Relu", 7),
    "one NaN": ("resnet50_b1", "Relu", 30),
    "shifted by one": ("mobilenet_v3_b1", "Relu", 3),
    "wrong border": ("resnet50_b1", "Relu", 18),
    "saturation": ("mobilenet_v3_b1", "Relu", 5),
    "coarse rounding": ("resnet50_b1", "Relu", 44),
    "slight gain": ("resnet50_b1", "Relu", 12),
    "stuck channel": ("mobilenet_v3_b1", "Relu", 8),
    "lost sign": ("vit_b16_b8", "Erf", 9),
    "rough approximation": ("bert_base_b1", "Erf", 4),
}
ROUNDING_FAULTS: dict[str, tuple[str, str, int, Callable[[Branch], str]]] = {
    "cancellation at bf16": ("bert_base_b1", "LayerNormalization", 6, cancellation),
    "a fast oscillation at bf16": ("vit_b16_b8", "LayerNormalization", 4, fast_oscillation),
}


class Bench:
    def __init__(self, exports: Path, scratch: Path, program: Path) -> None:
        self.exports, self.scratch = exports, scratch
        self.environment = os.environ | {
            "PATH": f"{program.parent}:{os.environ['PATH']}",
            "OUTPACE_PYTHON": sys.executable,
        }

    def report(self, *arguments: object, **variables: str) -> Any:
        (self.scratch / "report.json").unlink(missing_ok=True)
        command = ["outpace", *map(str, arguments), "--device=cpu", "--json=report.json"]
        done = subprocess.run(
            command,
            cwd=self.scratch,
            env=self.environment | variables,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode > 1:
            raise RuntimeError(done.stderr)
        return json.loads((self.scratch / "report.json").read_bytes())

    def original(self, workload: str) -> Path:
        return self.exports / workload / "model.onnx"

    def plant(self, workload: str, op: str, place: int, write: Callable[[Branch], str]) -> str:
        onnx.save(
            planted(onnx.load(self.original(workload)), op, place, write), self.scratch / "planted.onnx"
        )
        return "planted.onnx"

    def samples(self, workload: str) -> str:
        """A folder of the export's inputs, shifted by different amounts."""
        folder = self.scratch / workload
        folder.mkdir(exist_ok=True)
        inputs = [onnx.load_tensor(path) for path in (self.exports / workload).glob("*/input_*.pb")]
        for shift in range(4):
            shifted: Any = {x.name: np.roll(onnx.numpy_helper.to_array(x), 5 * shift, -1) for x in inputs}
            np.savez(folder / f"{shift}.npz", **shifted)
        return folder.name

    def slowdown(self, name: str, case: Slowdown) -> bool:
        model = self.plant(*case[:4])
        report = self.report("explain", model, *case.options, *case.cause, "--no-baseline")
        cured = self.report("bench", model if case.cause else self.original(case.workload), *case.options)
        first: Any = next(iter(report["findings"]), {"kind": "none", "nodes": [], "ms": 0})
        is_named, gain = first["nodes"][:1] == [CULPRIT], report["ms"] - cured["compute_ms"]["median"]
        found = "yes" if is_named else f"no: {first['nodes'][:1]}"
        print(
            f"| {name} | {case.workload} | {first['kind']} | {found} | {first['ms']:.1f} | {gain:.1f} |",
            flush=True,
        )
        return bool(is_named and 2 * gain >= first["ms"])

    def wrong_result(self, name: str, workload: str, node: str, *arguments: object) -> bool:
        (model,) = self.report("verify", *arguments, PLANTED_NODE=node, PLANTED_FAULT=name)["models"]
        diagnosis = model["diagnosis"] or {"cause": "none", "node": None}
        is_named: bool = diagnosis["node"] == node
        found = "yes" if is_named else f"no: {diagnosis['node']}"
        print(f"| {name} | {workload} | {diagnosis['cause']} | {found} |", flush=True)
        return is_named

    def kernel_fault(self, name: str) -> bool:
        workload, op, place = KERNEL_FAULTS[name]
        source = Path(__file__).with_name("faulty_operators.c")
        subprocess.run(
            [
                "cc",
                "-O2",
                "-shared",
                "-fPIC",
                f"-I{ROOT}/include",
                source,
                "-lm",
                "-o",
                self.scratch / "faulty.so",
            ],
            check=True,
        )
        node = node_of(onnx.load(self.original(workload)), op, place).name
        return self.wrong_result(
            name, workload, node, self.original(workload), "--plugin=./faulty.so", "--against=onnxruntime"
        )

    def rounding_fault(self, name: str) -> bool:
        model = self.plant(*ROUNDING_FAULTS[name])
        return self.wrong_result(
            name, ROUNDING_FAULTS[name][0], CULPRIT, model, "--precision=bf16", "--no-check"
        )

    def remedies(self, name: str, case: Slowdown) -> list[bool]:
        model, options = self.plant(*case[:4]), (*case.options, *case.cause)
        held, samples = [], f"--samples={self.samples(case.workload)}"
        for remedy in self.report("explain", model, *options, samples, "--no-baseline", "--try")["remedies"]:
            if not remedy["helps"]:
                continue
            for command in (
                f"outpace build {model} -o before.engine {shlex.join(options)}",
                remedy["command"],
            ):
                subprocess.run(
                    command,
                    shell=True,
                    cwd=self.scratch,
                    env=self.environment,
                    capture_output=True,
                    check=True,
                )
            compared = self.report("diff", "before.engine", "faster.engine", "--duration=2")
            promised, gained = 1 - remedy["after_ms"] / remedy["before_ms"], 1 - compared["ratio"]["median"]
            print(f"| {name} | {remedy['change']} | {promised:.0%} | {gained:.0%} |", flush=True)
            held.append(2 * gained >= promised)
        return held


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="a part of a case's name")
    parser.add_argument("--program", type=Path, default=ROOT / "build/bin/outpace")
    options = parser.parse_args()
    export_missing("workloads", options.folder, FULL_SIZE, [], 600)
    export_missing("workloads", options.folder, SMALL, ["--small"], 600)
    machine = subprocess.run([options.program, "env"], capture_output=True, text=True, check=True).stdout
    has_bf16 = ", bf16" in machine
    slowdowns = {
        name: case
        for name, case in SLOWDOWNS.items()
        if options.only in name and (has_bf16 or "--precision=bf16" not in case.options)
    }
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.folder.resolve(), Path(scratch), options.program.resolve())
        print(
            "| Slowdown | In | First finding | Names the node | At stake, ms | Gain, ms |\n"
            + "|---" * 6
            + "|"
        )
        slow = [bench.slowdown(name, case) for name, case in slowdowns.items()]
        print("\n| Wrong result | In | Cause | Names the node |\n" + "|---" * 4 + "|")
        wrong = [bench.kernel_fault(name) for name in KERNEL_FAULTS if options.only in name]
        wrong += [bench.rounding_fault(name) for name in ROUNDING_FAULTS if options.only in name and has_bf16]
        print("\n| Slowdown | Remedy | Its gain by --try | By its command |\n" + "|---" * 4 + "|")
        held = [one for name, case in slowdowns.items() for one in bench.remedies(name, case)]
    for what, results in (("slowdowns", slow), ("wrong results", wrong), ("remedies", held)):
        print(f"\n{sum(results)} of {len(results)} {what}", end="")
    print()
    return int(not all(slow + wrong + held))


if __name__ == "__main__":
    sys.exit(main())
