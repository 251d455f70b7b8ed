#!/usr/bin/env python3
"""Verifies and times Outpace on the workloads, and compares it with PyTorch's recorded times.

Workloads that are not yet in their folder are exported first, which needs PyTorch and installs it
into .venv if this Python lacks it. Progress goes to standard error and Markdown to standard output.
The exit status is 1 if a case failed.

examples:
  bench/compare.py build/models --dynamo build/models-dynamo --json results.json
  bench/compare.py build/small lenet east_256 --small --device cpu --precision fp32
  bench/compare.py --load results.json --chart speedup.svg
"""

import argparse
import itertools
import subprocess
import sys
from pathlib import Path

import chart
import report
from measure import RECORDERS, ROOT, Runner, export_missing
from results import Baselines, Results


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", nargs="?", type=Path, metavar="FOLDER", help="of the legacy exporter's workloads")
    add("names", nargs="*", default=[], metavar="NAME", help="workloads; by default all")
    add("--dynamo", type=Path, metavar="FOLDER", help="also measure the dynamo exporter's, from this folder")
    add("--small", action="store_true", help="export what is missing at the sizes that suit a CPU")
    add(
        "--precision",
        action="append",
        choices=["fp32", "tf32", "fp16", "bf16"],
        help="repeatable; by default fp16 and tf32",
    )
    add("--device", default="auto", help="as for outpace")
    add("--only", choices=list(RECORDERS), help="run one of the two commands; bench checks outputs too")
    add("--timeout", type=float, default=600, metavar="SECONDS", help="for each command")
    add("--program", type=Path, default=ROOT / "build/bin/outpace", metavar="FILE")
    add(
        "--baselines",
        type=Path,
        default=ROOT / "bench/baselines_h100.json",
        metavar="FILE",
        help="from peers.py",
    )
    add(
        "--load",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="start from stored results; repeatable",
    )
    add("--json", type=Path, metavar="FILE", help="store the results, after every case")
    add("--chart", type=Path, metavar="FILE", help="draw the results at fp16 as SVG")
    return parser


def measure_cases(options: argparse.Namespace, known: list[str], results: Results) -> None:
    if unknown := [name for name in options.names if name not in known]:
        raise ValueError(f"unknown workload {', '.join(unknown)}; choose from {', '.join(known)}")
    if not options.program.is_file():
        raise ValueError(f"there is no {options.program}; run make, or name the program with --program")
    names = options.names or known
    folders = {"legacy": options.folder} | ({"dynamo": options.dynamo} if options.dynamo else {})
    for exporter, folder in folders.items():
        export_missing(folder, names, exporter, options.small)
    runner = Runner(
        options.program, options.device, [options.only] if options.only else list(RECORDERS), options.timeout
    )
    for precision, name, exporter in itertools.product(options.precision or ["fp16", "tf32"], names, folders):
        case = runner.measure(folders[exporter] / name, exporter, precision)
        outcome = case.failure or (
            f"{report.milliseconds(case.compute_ms)} ms" if case.compute_ms else "passed"
        )
        print(f"{name} ({exporter}, {precision}, {case.seconds:g} s): {outcome}", file=sys.stderr, flush=True)
        results.add(case)
        if options.json:
            results.save(options.json)


def compare(options: argparse.Namespace) -> int:
    baselines, results = Baselines(options.baselines), Results()
    for path in options.load:
        results.load(path)
    if options.folder:
        measure_cases(options, baselines.workloads(), results)
    elif options.json:
        results.save(options.json)
    print(report.markdown(results, baselines), end="")
    if options.chart:
        options.chart.write_text(chart.svg(results, baselines))
    return 1 if results.failures() else 0


def main(arguments: list[str]) -> int:
    parser = make_parser()
    options = parser.parse_intermixed_args(arguments)
    if not options.folder and (options.dynamo or not options.load):
        parser.error("name a FOLDER of workloads to measure, or stored results with --load")
    try:
        return compare(options)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
