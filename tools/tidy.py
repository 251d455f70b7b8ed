#!/usr/bin/env python3
"""Runs clang-tidy on the given files and folders, or on everything that is built.

Most of a file's time goes to the standard headers, so files with one compiler command are checked in
batches. A batch that fails, perhaps only because private names collide, is halved until single files
decide. Headers are checked through the sources that include them.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BATCH = 8


def sources_of(unit: Path, build: Path) -> list[Path]:
    """The project's own source files in a translation unit; none, if it is generated or nanobind's."""
    if "site-packages" in unit.parts:
        return []
    if not unit.is_relative_to(build):
        return [unit]
    if unit.parent.name != "Unity":
        return []
    return [Path(name).resolve() for name in re.findall(r'#include "(.*)"', unit.read_text())]


def batches_under(paths: list[Path], build: Path) -> list[list[Path]]:
    alike: defaultdict[str, list[Path]] = defaultdict(list)
    for command in json.loads((build / "compile_commands.json").read_text()):
        unit = Path(command["file"]).resolve()
        if any(source.is_relative_to(path) for source in sources_of(unit, build) for path in paths):
            flags = shlex.join(shlex.split(command["command"])[:-4])  # without -o OBJECT -c SOURCE
            # Highway includes a file again for each instruction set.
            is_alone = unit.is_relative_to(build) or "HWY_TARGET_INCLUDE" in unit.read_text()
            alike[str(unit) if is_alone else f"{unit.parent} {flags}"].append(unit)
    return [units[first : first + BATCH] for units in alike.values() for first in range(0, len(units), BATCH)]


def count_clean(units: list[Path], build: Path, show_time: bool) -> int:
    start = time.monotonic()
    command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", f"-p={build}", str(units[0])]
    command += [f"--extra-arg=-include{unit}" for unit in units[1:]]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if show_time:
        print(f"{time.monotonic() - start:5.1f} s  {units[0]} and {len(units) - 1} more", flush=True)
    if result.returncode == 0:
        return len(units)
    if len(units) == 1:
        print(result.stdout + result.stderr, end="", flush=True)
        return 0
    half = len(units) // 2
    return count_clean(units[:half], build, show_time) + count_clean(units[half:], build, show_time)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], metavar="PATH")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="a configured build folder")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--times", action="store_true", help="print how long each batch took")
    options = parser.parse_args()
    build = options.build.resolve()
    if not (build / "compile_commands.json").exists():
        parser.error(f"{build} is not configured; run make, or name another folder with --build")
    batches = batches_under([path.resolve() for path in options.paths], build)
    if not batches:
        parser.error("no source file that is built lies under those paths")
    with ThreadPoolExecutor(options.jobs) as pool:
        clean = sum(pool.map(lambda units: count_clean(units, build, options.times), batches))
    total = sum(map(len, batches))
    print(f"clang-tidy: {clean} of {total} units are clean")
    return 0 if clean == total else 1


if __name__ == "__main__":
    sys.exit(main())
