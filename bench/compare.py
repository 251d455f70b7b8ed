#!/usr/bin/env python3
"""Measures Outpace on a GPU, and rewrites docs/performance.md, its chart and the README's headline.

Workloads that are not yet in their folder are exported first, which needs PyTorch and installs it
into .venv if this Python lacks it. The results are saved after every case, and a second run measures
only the cases that are missing or failed. Results from another device or of other sizes than
PyTorch's recorded ones are only printed. The exit status is 1 if a case failed or is left to do.

examples:
  bench/compare.py build/models                                # measure, then rewrite
  bench/compare.py --load results.json                         # only rewrite, with no GPU
  bench/compare.py build/small lenet --small --device cpu      # a trial, all at fp32
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import chart
import pages
import report
import suite
from exporting import ROOT, export_missing
from measure import measure
from results import VARIANTS, Baselines, Case, Results


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("folder", nargs="?", type=Path, metavar="FOLDER", help="of the legacy exporter's workloads")
    add("names", nargs="*", default=[], metavar="NAME", help="workloads; by default all")
    add("--section", action="append", choices=suite.SECTIONS, help="repeatable; by default all")
    add("--dynamo", type=Path, metavar="FOLDER", help="of the dynamo exporter's; needed for that section")
    add("--small", action="store_true", help="export what is missing at the sizes that suit a CPU")
    add("--device", default="cuda", help="as for outpace; by default cuda")
    add("--minutes", type=float, default=16, help="stop after this long; by default 16")
    add("--timeout", type=float, default=90, metavar="SECONDS", help="for each case; by default 90")
    add("--program", type=Path, default=ROOT / "build/bin/outpace", metavar="FILE")
    add("--json", type=Path, metavar="FILE", help="holds the results; by default FOLDER/results.json")
    add("--load", type=Path, metavar="FILE", help="take these results instead of measuring")
    add("--baselines", type=Path, default=ROOT / "bench/baselines_h100.json", help="from peers.py")
    add("--root", type=Path, default=ROOT, metavar="FOLDER", help="the checkout whose pages are rewritten")
    add("--chart", type=Path, metavar="FILE", help="also draw the results at fp16 there")
    return parser


def log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def chosen_cases(options: argparse.Namespace, known: list[str]) -> list[Case]:
    if unknown := [name for name in options.names if name not in known]:
        raise ValueError(f"unknown workload {', '.join(unknown)}; choose from {', '.join(known)}")
    sections = options.section or [name for name in suite.SECTIONS if options.dynamo or name != "dynamo"]
    if "dynamo" in sections and not options.dynamo:
        raise ValueError("the section dynamo needs a folder for its exports; name one with --dynamo")
    if options.small:
        sections = [name for name in sections if name != "frontier"]  # which has no small sizes
    if set(VARIANTS) & set(sections):
        sections = [*sections, "fp16"]
    return suite.cases(options.names or known, sections)


def measure_cases(options: argparse.Namespace, cases: list[Case]) -> Results:
    start, stored = time.monotonic(), options.json or options.folder / "results.json"
    deadline = start + options.minutes * 60
    if not options.program.is_file():
        raise ValueError(f"there is no {options.program}; run make, or name the program with --program")
    stored.parent.mkdir(parents=True, exist_ok=True)
    results = Results.load(stored) if stored.exists() else Results()
    results.save(stored)
    # What failed before comes last, since it may well hang again.
    pending = [case for case in cases if case not in results]
    pending += [case for case in cases if case in results and results[case].failure]
    log(f"{len(pending)} of {len(cases)} cases to measure, into {stored}")

    folders = {case: options.dynamo if case.section == "dynamo" else options.folder for case in pending}
    frontier = [case.workload for case in pending if case.section == "frontier"]
    export_missing("frontier", options.folder, frontier, [f"--device={options.device}"], options.minutes * 20)
    for folder in dict.fromkeys(folders.values()):
        names = list(
            dict.fromkeys(
                case.workload for case in pending if folders[case] == folder and case.section != "frontier"
            )
        )
        flags = ["--small"] * options.small + ["--dynamo"] * (folder == options.dynamo)
        export_missing("workloads", folder, names, flags, (deadline - time.monotonic()) / 2)

    with tempfile.TemporaryDirectory() as cache:
        for done, case in enumerate(pending):
            model, timeout = folders[case] / case.workload, min(options.timeout, deadline - time.monotonic())
            measurement = measure(case, model, options.program, options.device, Path(cache), timeout)
            if measurement.failure and time.monotonic() >= deadline:
                log(f"time is up with {len(pending) - done} cases left; the same command goes on from here")
                break
            results.add(measurement)
            results.save(stored)
            outcome = measurement.failure or f"{report.milliseconds(measurement.valid('compute_ms'))} ms"
            log(f"[{time.monotonic() - start:3.0f} s, {done + 1}/{len(pending)}] {case}: {outcome}")
    return results


def publish(options: argparse.Namespace, results: Results, baselines: Baselines) -> None:
    print("\n\n".join(text for name, text in report.blocks(results, baselines).items() if name != "headline"))
    if options.chart:
        options.chart.write_text(chart.svg(results, baselines))
    passed = [measurement for measurement in results.values() if not measurement.failure]
    if not passed or not all(map(baselines.is_comparable, passed)):
        log(f"the pages stay as they are: they show full-size workloads on {baselines.device}")
        return
    kept = pages.rewrite(options.root, results, baselines)
    log(f"rewrote {', '.join(pages.PAGES)}, {pages.CHART} and {pages.RECORD}")
    log(f"cases that keep their earlier figures: {', '.join(map(str, kept)) or 'none'}")


def main(arguments: list[str]) -> int:
    parser = make_parser()
    options = parser.parse_intermixed_args(arguments)
    if bool(options.folder) == bool(options.load):
        parser.error("name either a FOLDER of workloads to measure, or stored results with --load")
    try:
        baselines = Baselines(options.baselines)
        cases = [] if options.load else chosen_cases(options, baselines.workloads())
        results = Results.load(options.load) if options.load else measure_cases(options, cases)
        publish(options, results, baselines)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        log(f"{parser.prog}: {error}")
        return 2
    return int(any(case not in results or results[case].failure for case in cases or results))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
