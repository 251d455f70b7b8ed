#!/usr/bin/env python3
"""Times the models of architectures.py at batch 1 beside onnxruntime on the CPU, and lists the slowest first.

FOLDER keeps the exports, which have random weights.
"""

import argparse
import statistics
import warnings
from pathlib import Path

import numpy as np

import outpace
from architectures import NAMES, export
from operators import fastest_of_each, session_of

REFUSED_BY_ONNXRUNTIME = {"Bloom"}  # whose export takes a CumSum of booleans
LARGEST_ERROR = 1e-4


def measure(path: Path, threads: int) -> tuple[float, float]:
    session = session_of(path.read_bytes(), threads)
    engine = outpace.compile(path, device="cpu", threads=threads)
    (port,) = session.get_inputs()
    rng = np.random.default_rng(0)
    is_text = port.type == "tensor(int64)"
    feed = {
        port.name: rng.integers(5, 999, port.shape)
        if is_text
        else rng.standard_normal(port.shape, np.float32)
    }
    ours, theirs = engine(**feed)[0], session.run(None, feed)[0]
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    if not error <= LARGEST_ERROR:
        raise SystemExit(f"{path.stem} differs from onnxruntime's result by {error:.1e}")
    return fastest_of_each(lambda: engine(**feed), lambda: session.run(None, feed))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default all")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_intermixed_args()
    warnings.simplefilter("ignore")
    names = options.names or [name for name in NAMES if name not in REFUSED_BY_ONNXRUNTIME]
    paths = [options.folder / "batch_1" / f"{name}.onnx" for name in names]
    for path in paths:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            export(path.stem, path, batch=1)
    rows = [(path.stem, *measure(path, options.threads)) for path in paths]
    print("| Model | Outpace, ms | onnxruntime, ms | Speed-up |\n|---|---:|---:|---:|")
    for name, ours, theirs in sorted(rows, key=lambda row: row[2] / row[1]):
        print(f"| {name} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f}x |")
    mean = statistics.geometric_mean(theirs / ours for _, ours, theirs in rows)
    print(f"\nThe geometric mean of {len(rows)} models is {mean:.2f}x.")


if __name__ == "__main__":
    main()
