"""Runs the fuzz targets in turn. Corpora, logs and findings stay in BUILD/fuzzing."""

import argparse
import os
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

from operator_seeds import operator_models
from seeds import SEEDS

ROOT = Path(__file__).parents[2]

# The longest input of each target, and the sources whose string literals make its dictionary.
TARGETS = {
    "onnx": (8192, ["src/onnx/import/ops/**/*.cpp"]),
    "engine": (8192, ["src/engine/model_file.cpp", "src/engine/pipeline.cpp"]),
    "tensors": (1024, ["src/base/npy.cpp", "src/onnx/foreign_file.cpp", "src/engine/tensor_file.cpp"]),
    "options": (256, ["src/engine/options.cpp", "cli/trtexec_flags.cpp"]),
    "profile": (1024, ["src/report/explain/layer_names.cpp"]),
}

# A large tensor is refused at once instead of being computed slowly. The rest buys speed.
ASAN_OPTIONS = "max_allocation_size_mb=32:quarantine_size_mb=16:malloc_context_size=2"


def dictionary(patterns: list[str]) -> str:
    text = "".join(path.read_text() for pattern in patterns for path in ROOT.glob(pattern))
    literals = re.findall(r'"((?:[^"\\\n]|\\.)*)"', re.sub(r"#include.*", "", text))
    words = {word for literal in literals for word in (literal, *literal.split()) if 1 < len(word) <= 32}
    return "".join(f'"{word}"\n' for word in sorted(words) if "\\" not in word)


def write_seeds(target: str, build: Path, corpus: Path) -> None:
    seeds = [*SEEDS[target](build / "bin/outpace"), *(operator_models() if target == "onnx" else [])]
    corpus.mkdir(parents=True)
    for number, seed in enumerate(seeds):
        if len(seed) <= TARGETS[target][0]:
            (corpus / f"seed-{number}").write_bytes(seed)


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def is_clean(target: str, build: Path, seconds: int) -> bool:
    folder = build / "fuzzing" / target
    longest, sources = TARGETS[target]
    if not (folder / "corpus").exists():
        write_seeds(target, build, folder / "corpus")
    (folder / "dictionary").write_text(dictionary(sources))
    command = [build / "bin/fuzz", f"--target={target}", "corpus", "-dict=dictionary", f"-max_len={longest}"]
    command += [f"-max_total_time={seconds}", "-timeout=60", "-mutate_depth=3", "-print_final_stats=1"]
    command += ["-entropic=0"]  # with this many features, its statistics would take most of the time
    start, processor_start = time.monotonic(), processor_seconds()
    with (folder / "log").open("w") as log:
        environment = {"ASAN_OPTIONS": ASAN_OPTIONS} | os.environ
        status = subprocess.run(command, cwd=folder, env=environment, stderr=log, check=False).returncode
    inputs = re.findall(r"number_of_executed_units: (\d+)", (folder / "log").read_text(errors="replace"))
    print(
        f"{target}: {int(inputs[-1]) if inputs else 0:,} inputs in {time.monotonic() - start:.0f} s,",
        f"{processor_seconds() - processor_start:.0f} s of CPU time:",
        f"see the finding at the end of {folder / 'log'}" if status else "no finding",
        flush=True,
    )
    return status == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build with OUTPACE_SANITIZERS")
    parser.add_argument("--target", action="append", choices=TARGETS, help="repeatable; by default all")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    given = parser.parse_args()
    results = [is_clean(target, given.build.resolve(), given.seconds) for target in given.target or TARGETS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
