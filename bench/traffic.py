#!/usr/bin/env python3
"""Times Outpace and onnxruntime on the CPU, on calls whose sizes never repeat, and prints a Markdown table.

FOLDER holds any of these files:
  minilm.onnx    onnx/model.onnx of Xenova/all-MiniLM-L6-v2
  piper.onnx     en_US-ljspeech-medium.onnx of rhasspy/piper-voices
  smollm2.onnx   as examples/generate.py exports it
  whisper.onnx   onnx/decoder_model_merged.onnx of Xenova/whisper-tiny
"""

import argparse
import functools
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

Feed = dict[str, Any]
Runner = Callable[[Feed], object]


class Job(NamedTuple):
    model: str
    feeds: Callable[[np.random.Generator], Iterator[Feed]]
    has_cache: bool = False  # then the first call gives it, and is not timed


def sentences(random: np.random.Generator) -> Iterator[Feed]:
    for length in random.permutation(np.arange(5, 257)):
        ones = np.ones((1, length), np.int64)
        yield {
            "input_ids": random.integers(1000, 30000, (1, length)),
            "attention_mask": ones,
            "token_type_ids": 0 * ones,
        }


def phonemes(random: np.random.Generator) -> Iterator[Feed]:
    for length in random.permutation(np.arange(40, 201)):
        ids = random.integers(14, 60, (1, length)) * (np.arange(length) % 2)
        yield {
            "input": ids,
            "input_lengths": np.array([length]),
            "scales": np.array([0.667, 1, 0], np.float32),
        }


def tokens(random: np.random.Generator, cached: int) -> Iterator[Feed]:
    names = [f"past_key_values.{layer}.{part}" for layer in range(30) for part in ("key", "value")]
    cache = {name: random.standard_normal((1, 3, cached, 64), np.float32) for name in names}
    for position in range(cached, cached + 200):
        mask = np.ones((1, position + 1), np.int64)
        yield {
            "input_ids": random.integers(0, 30000, (1, 1)),
            "attention_mask": mask,
            "position_ids": np.array([[position]]),
            **cache,
        }
        cache = {}


def transcript(random: np.random.Generator) -> Iterator[Feed]:
    names = [
        f"past_key_values.{layer}.{side}.{part}"
        for layer in range(4)
        for side in ("decoder", "encoder")
        for part in ("key", "value")
    ]
    cache = dict.fromkeys(names, np.zeros((1, 6, 0, 64), np.float32))
    speech = random.standard_normal((1, 1500, 384), np.float32)
    for position in range(200):
        ids = random.integers(0, 30000, (1, 1 if position > 0 else 4))
        yield {
            "input_ids": ids,
            "encoder_hidden_states": speech,
            "use_cache_branch": np.array([position > 0]),
            **cache,
        }
        cache = {}


JOBS = {
    "MiniLM, 5 to 256 tokens": Job("minilm", sentences),
    "Piper, 40 to 200 phonemes": Job("piper", phonemes),
    "SmolLM2, a token": Job("smollm2", functools.partial(tokens, cached=30), has_cache=True),
    "SmolLM2, with 2,000 cached": Job("smollm2", functools.partial(tokens, cached=2000), has_cache=True),
    "Whisper's decoder, a token": Job("whisper", transcript, has_cache=True),
}


def of_outpace(path: Path, job: Job) -> Runner:
    import outpace

    engine = outpace.compile(path, device="cpu")
    return engine.state().run if job.has_cache else engine.run


def of_onnxruntime(path: Path, _: Job) -> Runner:
    import onnxruntime

    session, cache = onnxruntime.InferenceSession(path), {}
    inputs = [port.name.replace("present", "past_key_values") for port in session.get_outputs()]

    def run(feed: Feed) -> None:
        cache.update(feed)
        outputs = zip(inputs, session.run(None, cache), strict=True)
        cache.update({name: output for name, output in outputs if name in cache and output.size > 0})

    return run


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def serve(make: Callable[[Path, Job], Runner], path: Path, job: Job, connection: Any) -> None:
    """Answers each request with the milliseconds of the next call and the memory after it."""
    run = make(path, job)
    for feed in job.feeds(np.random.default_rng(0)):
        connection.recv()
        start = time.perf_counter()
        run(feed)
        connection.send((1e3 * (time.perf_counter() - start), resident_megabytes()))
    connection.recv()
    connection.send(None)


def measure(path: Path, job: Job) -> list[list[tuple[float, float]]]:
    """The two processes take turns, with a pause in which the other's threads stop spinning."""
    calls_in_a_turn, pause = 20, 0.5
    pipes = [multiprocessing.Pipe() for _ in range(2)]
    for make, (_, theirs) in zip((of_outpace, of_onnxruntime), pipes, strict=True):
        multiprocessing.Process(target=serve, args=(make, path, job, theirs), daemon=True).start()
    calls: list[list[tuple[float, float]]] = [[], []]
    time.sleep(10 * pause)
    while True:
        for (connection, _), own in zip(pipes, calls, strict=True):
            time.sleep(pause)
            for _ in range(calls_in_a_turn):
                connection.send(True)
                if (answer := connection.recv()) is None:
                    break
                own.append(answer)
        if answer is None:
            return [own[job.has_cache :] for own in calls]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="a part of a job's name")
    options = parser.parse_args()
    print("| Job | Outpace, mean ms | onnxruntime | Speed-up | Of the medians |", end=" ")
    print("MB at call 100 | At the end | onnxruntime's |")
    print("|---" * 8 + "|")
    for name, job in JOBS.items():
        path = options.folder / f"{job.model}.onnx"
        if options.only not in name or not path.exists():
            continue
        ours, theirs = measure(path, job)
        means, medians = (
            [average(ms for ms, _ in calls) for calls in (ours, theirs)]
            for average in (statistics.mean, statistics.median)
        )
        times = (
            f"{means[0]:.1f} | {means[1]:.1f} | {means[1] / means[0]:.2f}x | {medians[1] / medians[0]:.2f}x"
        )
        print(
            f"| {name} | {times} | {ours[99][1]:.0f} | {ours[-1][1]:.0f} | {theirs[-1][1]:.0f} |", flush=True
        )


if __name__ == "__main__":
    main()
