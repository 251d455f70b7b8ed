"""What varied sizes cost on a GPU: an engine built for a range, beside engines built for one size each.

python dynamic.py export bert|yolo FILE
python dynamic.py time bert|yolo|piper FILE    # Piper's file is en_US-ljspeech-medium.onnx
"""

import argparse
import itertools
import random
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

import frontier
import outpace
from workloads.classic import bert_base

Feed = dict[str, torch.Tensor]
Size = tuple[int, ...]

CALLS = 200


def tokens(batch: int, length: int) -> Feed:
    mask = (torch.arange(length) <= length * 3 // 4).long().repeat(batch, 1)
    return {"input_ids": torch.randint(1000, 30000, (batch, length)), "attention_mask": mask}


def picture(height: int, width: int) -> Feed:
    return {"image": torch.rand(1, 3, height, width)}


def phonemes(length: int) -> Feed:
    return {
        "input": torch.randint(14, 60, (1, length)) * (torch.arange(length) % 2),
        "input_lengths": torch.tensor([length]),
        "scales": torch.tensor([0.667, 1, 0.8]),
    }


class Job(NamedTuple):
    feed: Callable[..., Feed]  # of one extent from each of `extents`
    extents: list[range]
    precision: str

    def on_gpu(self, size: Size) -> Feed:
        with torch.device("cuda"):
            return self.feed(*size)

    def ranges(self) -> dict[str, Any]:
        least, most = (self.feed(*(extents[end] for extents in self.extents)) for end in (0, -1))
        return {
            name: tuple(range(a, b + 1) for a, b in zip(least[name].shape, most[name].shape, strict=True))
            for name in least
        }


JOBS = {
    "bert": Job(tokens, [range(1, 33), range(1, 513)], "fp16"),
    "yolo": Job(picture, [range(320, 1025, 32)] * 2, "fp16"),
    "piper": Job(phonemes, [range(40, 201)], "tf32"),
}


def export(name: str, path: Path) -> None:
    if name == "bert":
        module, size, axes = bert_base(False, "cuda").eval().cuda(), (2, 16), {0: "batch", 1: "length"}
    else:
        module, size, axes = frontier.WORKLOADS["yolo_m_b1"].build("cuda"), (320, 384), {2: "high", 3: "wide"}
    feed = JOBS[name].on_gpu(size)
    names = {"input_names": list(feed), "dynamic_axes": dict.fromkeys(feed, axes)}
    with torch.no_grad():
        torch.onnx.export(module, tuple(feed.values()), path, dynamo=False, **names)


def milliseconds(engine: outpace.Engine, feed: Feed) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    engine(**feed)
    torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start)


def time_of_own_engine(job: Job, path: Path, size: Size) -> float:
    feed = job.on_gpu(size)
    shapes = {name: tuple(tensor.shape) for name, tensor in feed.items()}
    engine = outpace.compile(path, device="cuda", precision=job.precision, shapes=shapes, check=False)
    return statistics.median(milliseconds(engine, feed) for _ in range(20))


def measure(job: Job, path: Path, compared: int) -> None:
    start = time.perf_counter()
    engine = outpace.compile(path, device="cuda", precision=job.precision, shapes=job.ranges(), cache=False)
    print(f"built in {time.perf_counter() - start:.0f} s: {engine.counters}")
    sizes = list(itertools.product(*job.extents))
    sizes = random.Random(0).sample(sizes, min(CALLS, len(sizes)))
    times = {size: milliseconds(engine, job.on_gpu(size)) for size in sizes}
    median, most = statistics.median(times.values()), max(times.values())
    print(f"new sizes: median {median:.2f} ms, most {most:.2f}: {engine.counters}")
    for size in sizes[len(sizes) - compared :]:
        own = time_of_own_engine(job, path, size)
        print(f"{size}: {times[size]:.3f} ms, {times[size] / own:.2f}x the {own:.3f} of an engine for it")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["export", "time"])
    parser.add_argument("name", choices=JOBS)
    parser.add_argument("file", type=Path)
    parser.add_argument("--compared", type=int, default=5, help="how many sizes get an engine of their own")
    options = parser.parse_args()
    if options.action == "time":
        measure(JOBS[options.name], options.file, options.compared)
    elif options.name == "piper":
        parser.error("Piper's file is published, and needs no export")
    else:
        export(options.name, options.file)


if __name__ == "__main__":
    main()
