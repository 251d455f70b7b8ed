"""How much longer a Python call on PyTorch's tensors takes than the compute time of `outpace bench`."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import outpace


def microseconds(work: Callable[[], object], wait: Callable[[], object], calls: int, rounds: int) -> float:
    """The median time of a call, among rounds of `calls` that each end with a wait."""
    samples = []
    for _ in range(rounds):
        start = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        samples.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(samples)


def bench_microseconds(engine: outpace.Engine) -> float:
    with tempfile.TemporaryDirectory() as folder:
        saved, report = Path(folder, "engine"), Path(folder, "report.json")
        engine.save(saved)
        command = [sys.executable, "-m", "outpace", "bench", str(saved), "--json", str(report)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return float(json.loads(report.read_text())["compute_ms"]["median"]) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="with fixed shapes")
    parser.add_argument("--precision")
    options = parser.parse_args()

    engine = outpace.compile(options.model, precision=options.precision)
    inputs = [
        torch.ones(port.shape, dtype=getattr(torch, port.dtype), device=engine.device)
        for port in engine.inputs
    ]
    pairs = [(torch.empty_like(tensor), tensor) for tensor in (*inputs, *engine(*inputs))]
    wait = torch.cpu.synchronize if engine.device == "cpu" else torch.cuda.current_stream().synchronize
    compute = bench_microseconds(engine)
    copy = microseconds(lambda: [target.copy_(source) for target, source in pairs], wait, 100, 9)
    print(f"bench: {compute:.1f} us; one copy of the inputs and outputs: {copy:.1f} us")
    for label, calls, rounds in (("back to back", 100, 9), ("with a wait after each", 1, 500)):
        call = microseconds(lambda: engine(*inputs), wait, calls, rounds)
        print(f"a call {label}: {call:.1f} us, which is {call - compute - copy:.1f} us more than both")


if __name__ == "__main__":
    main()
