#!/usr/bin/env python3
"""Times Outpace and onnxruntime on the CPU on quantized files, and prints a Markdown table.

A float model is first put through onnxruntime's quantize_static, once as Q/DQ and once as QOperator.
Open axes are 1, but the second axis of integer inputs, which is the length.
"""

import argparse
import functools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

import outpace

Feed = dict[str, Any]


def feed_for(model: onnx.ModelProto, length: int) -> Feed:
    random, feed = np.random.default_rng(0), {}
    for port in model.graph.input:
        tensor = port.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        is_text = dtype.kind == "i"
        shape = [
            dim.dim_value or (length if is_text and axis == 1 else 1)
            for axis, dim in enumerate(tensor.shape.dim)
        ]
        feed[port.name] = (np.ones(shape) if is_text else random.standard_normal(shape)).astype(dtype)
    return feed


class OneSample:
    def __init__(self, feed: Feed) -> None:
        self.feeds = iter([feed])

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def quantized_forms(path: Path, model: onnx.ModelProto, feed: Feed) -> Iterator[tuple[str, Path]]:
    if any("Quantize" in node.op_type for node in model.graph.node):
        yield path.stem, path
        return
    forms = {
        "Q/DQ": {"quant_format": quantization.QuantFormat.QDQ},
        "QOperator": {
            "quant_format": quantization.QuantFormat.QOperator,
            "activation_type": quantization.QuantType.QUInt8,
        },
    }
    for name, options in forms.items():
        with tempfile.TemporaryDirectory() as folder:
            target = Path(folder) / "model.onnx"
            quantization.quantize_static(path, target, OneSample(feed), **options)
            yield f"{path.stem}, {name}", target


def medians(runs: list[Callable[[], object]]) -> list[float]:
    """The runtimes take turns, with a pause in which the other's threads stop spinning."""
    rounds, pause, seconds_in_a_turn = 12, 0.2, 0.2
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(rounds):
        for run, own in zip(runs, times, strict=True):
            time.sleep(pause)
            end = time.perf_counter() + seconds_in_a_turn
            while (start := time.perf_counter()) < end:
                run()
                own.append(1e3 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--length", type=int, default=128)
    options = parser.parse_args()
    print("| File | Outpace, ms | onnxruntime | Speed-up |\n|---|---:|---:|---:|")
    for path in options.models:
        model = onnx.load(path)
        feed = feed_for(model, options.length)
        for name, file in quantized_forms(path, model, feed):
            engine = outpace.compile(file, device="cpu", shapes={key: x.shape for key, x in feed.items()})
            session = onnxruntime.InferenceSession(file)
            ours, theirs = medians(
                [functools.partial(engine.run, feed), functools.partial(session.run, None, feed)]
            )
            print(f"| {name} | {ours:.2f} | {theirs:.2f} | {theirs / ours:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
