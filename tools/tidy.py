#!/usr/bin/env python3
"""Runs clang-tidy on the given files and folders, or on everything that is built.

Each batch of the unity build is checked as a whole, and headers through the sources that include them.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def sources_of(unit: Path, build: Path) -> list[Path]:
    """The project's own source files in a translation unit; none, if it is generated or nanobind's."""
    names = re.findall(r'#include "(.*)"', unit.read_text()) if unit.parent.name == "Unity" else [unit]
    sources = [Path(name).resolve() for name in names]
    return [each for each in sources if "site-packages" not in each.parts and not each.is_relative_to(build)]


def units_under(paths: list[Path], build: Path) -> list[Path]:
    commands = json.loads((build / "compile_commands.json").read_text())
    units = [Path(command["file"]).resolve() for command in commands]
    return [
        unit
        for unit in units
        if any(source.is_relative_to(path) for source in sources_of(unit, build) for path in paths)
    ]


def is_clean(unit: Path, build: Path, show_time: bool) -> bool:
    start = time.monotonic()
    command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", f"-p={build}", str(unit)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if show_time:
        print(f"{time.monotonic() - start:5.1f} s  {unit}", flush=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[ROOT], metavar="PATH")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="a configured build folder")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--times", action="store_true", help="print how long each unit took")
    options = parser.parse_args()
    build = options.build.resolve()
    if not (build / "compile_commands.json").exists():
        parser.error(f"{build} is not configured; run make, or name another folder with --build")
    units = units_under([path.resolve() for path in options.paths], build)
    if not units:
        parser.error("no source file that is built lies under those paths")
    with ThreadPoolExecutor(options.jobs) as pool:
        clean = sum(pool.map(lambda unit: is_clean(unit, build, options.times), units))
    print(f"clang-tidy: {clean} of {len(units)} units are clean")
    return 0 if clean == len(units) else 1


if __name__ == "__main__":
    sys.exit(main())
