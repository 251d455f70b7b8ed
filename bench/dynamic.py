"""What varied sizes cost on a GPU: BERT-base built for a range, beside engines built for one size each."""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

import torch

import outpace
from workloads.classic import bert_base

INPUTS = ["input_ids", "attention_mask"]
BATCHES, LENGTHS = range(1, 33), range(1, 513)


def tokens(batch: int, length: int) -> list[torch.Tensor]:
    ids = torch.randint(1000, 30000, (batch, length), device="cuda")
    mask = (torch.arange(length, device="cuda") <= length * 3 // 4).long().repeat(batch, 1)
    return [ids, mask]


def milliseconds(engine: outpace.Engine, size: tuple[int, int]) -> float:
    inputs = tokens(*size)
    torch.cuda.synchronize()
    start = time.perf_counter()
    engine(*inputs)
    torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start)


def measure(model: Path, precision: str, compared: int) -> None:
    start, ranges = time.perf_counter(), dict.fromkeys(INPUTS, (BATCHES, LENGTHS))
    engine = outpace.compile(model, device="cuda", precision=precision, shapes=ranges, cache=False)
    print(f"built in {time.perf_counter() - start:.0f} s: {engine.counters}")
    sizes = random.Random(0).sample([(batch, length) for batch in BATCHES for length in LENGTHS], 200)
    times = [milliseconds(engine, size) for size in sizes]
    print(f"new sizes: mean {statistics.mean(times):.2f} ms, most {max(times):.2f}: {engine.counters}")
    for size, ms in zip(sizes[:compared], times, strict=False):
        shapes = dict.fromkeys(INPUTS, size)
        declared = outpace.compile(model, device="cuda", precision=precision, shapes=shapes, check=False)
        least = statistics.median(milliseconds(declared, size) for _ in range(20))
        print(f"{size}: {ms:.3f} ms, {ms / least:.2f}x an engine built for it")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--compared", type=int, default=12, help="how many sizes get an engine of their own")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        model, module = Path(folder, "model.onnx"), bert_base(False, "cuda").eval().cuda()
        axes = {name: {0: "batch", 1: "length"} for name in INPUTS}
        torch.onnx.export(
            module, tuple(tokens(2, 16)), model, input_names=INPUTS, dynamic_axes=axes, dynamo=False
        )
        measure(model, options.precision, options.compared)


if __name__ == "__main__":
    main()
