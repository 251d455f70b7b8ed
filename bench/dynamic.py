"""What dynamic shapes cost: BERT-base at every length, beside engines built for one length each."""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import torch

import outpace
from call_overhead import microseconds
from workloads.classic import bert_base

LONGEST = 512
INPUTS = ["input_ids", "attention_mask"]
WARM_UP = sorted({*range(1, 18), *(2**power + more for power in range(5, 9) for more in (0, 1)), LONGEST})
COMPARED = [1, 7, 24, 50, 65, 100, 128, 200, 257, 333, 400, 512]


def tokens(batch: int, length: int, device: str) -> list[torch.Tensor]:
    ids = torch.randint(1000, 30000, (batch, length), device=device)
    mask = (torch.arange(length, device=device) <= length * 3 // 4).long().repeat(batch, 1)
    return [ids, mask]


def export(module: torch.nn.Module, path: Path, device: str) -> None:
    axes = {name: {0: "batch", 1: "length"} for name in INPUTS}
    sample = tuple(tokens(2, 16, device))
    torch.onnx.export(module, sample, path, input_names=INPUTS, dynamic_axes=axes, dynamo=False)


def memory_mebibytes() -> tuple[int, int]:
    """In use on the GPU apart from PyTorch's, and resident on the host."""
    free, total = torch.cuda.mem_get_info()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return (total - free - torch.cuda.memory_reserved()) >> 20, pages * os.sysconf("SC_PAGE_SIZE") >> 20


def sweep(engine: outpace.Engine, module: torch.nn.Module, batch: int) -> None:
    start = time.perf_counter()
    for length in WARM_UP:
        engine(*tokens(batch, length, engine.device))
    print(f"batch {batch}: warm-up of {len(WARM_UP)} lengths in {time.perf_counter() - start:.1f} s")
    counters, memory = engine.counters._asdict(), memory_mebibytes()
    first_calls, errors = [], []
    for length in sorted(set(range(1, LONGEST + 1)) - set(WARM_UP)):
        inputs = tokens(batch, length, engine.device)
        torch.cuda.synchronize()
        start = time.perf_counter()
        (output,) = engine(*inputs)
        torch.cuda.synchronize()
        first_calls.append((time.perf_counter() - start) * 1e3)
        if length % 7 == 0:
            expected = module(*inputs)
            errors.append(float((output - expected).norm() / expected.norm()))
    added = {name: count - counters[name] for name, count in engine.counters._asdict().items()}
    print(f"  the sweep added {added}")
    print(f"  MiB on the GPU and the host: {memory} before, {memory_mebibytes()} after")
    median, p99 = statistics.median(first_calls), statistics.quantiles(first_calls, n=100)[98]
    print(f"  a new shape in ms: median {median:.1f}, p99 {p99:.1f}, most {max(first_calls):.1f}")
    print(f"  largest relative L2 error against PyTorch: {max(errors):.1e}")


def compare(engine: outpace.Engine, model: Path, batch: int, length: int) -> None:
    shapes = dict.fromkeys(INPUTS, (batch, length))
    declared = outpace.compile(model, device="cuda", precision=engine.precision, shapes=shapes, check=False)
    inputs = tokens(batch, length, engine.device)
    dynamic_us = microseconds(lambda: engine(*inputs), torch.cuda.synchronize, 20, 7)
    built_us = microseconds(lambda: declared(*inputs), torch.cuda.synchronize, 20, 7)
    print(f"  {batch}x{length}: {dynamic_us:.0f} us, {dynamic_us / built_us:.2f}x an engine built for it")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--lengths", type=int, nargs="*", default=COMPARED, help="to build engines for")
    options = parser.parse_args()

    module = bert_base(False, "cuda").eval().cuda()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        model = Path(folder, "model.onnx")
        export(module, model, "cuda")
        engine = outpace.compile(model, device="cuda", precision=options.precision)
        for batch in options.batches:
            sweep(engine, module, batch)
            for length in options.lengths:
                compare(engine, model, batch, length)


if __name__ == "__main__":
    main()
