"""Timing two ways to do one thing, and the distance between their results."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _arrays
from ._engine import Engine

Work = Callable[[], object]

# The limits of `outpace verify`, by precision and by type.
TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 5e-2, "float16": 1e-2, "bfloat16": 5e-2}
TOLERANCES |= {"int8": 0.25, "fp8": 0.25}  # its cap for quantized models
ROUNDS = 7
WARM_UP_ROUNDS = 2


def milliseconds_of_each(works: Sequence[Work], wait: Work, seconds: float) -> list[float]:
    """The median time of a call among calls back to back. Taking turns gives all the same conditions."""
    share = seconds / len(works) / (WARM_UP_ROUNDS + ROUNDS)
    calls = [1] * len(works)
    samples: list[list[float]] = [[] for _ in works]
    for work in works:
        work()
    for turn in range(WARM_UP_ROUNDS + ROUNDS):
        for index, work in enumerate(works):
            each = seconds_of_call(work, wait, calls[index])
            if turn < WARM_UP_ROUNDS:
                calls[index] = math.ceil(share / each)
            else:
                samples[index].append(each * 1e3)
    return [statistics.median(times) for times in samples]


def seconds_of_call(work: Work, wait: Work, calls: int) -> float:
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        work()
    wait()
    return (time.perf_counter() - start) / calls


def tolerance_of(*precisions_and_types: object) -> float:
    names = [str(name).removeprefix("torch.") for name in precisions_and_types]
    return max(TOLERANCES.get(name, TOLERANCES["fp32"]) for name in names)


def tolerance_for(engine: Engine) -> float:
    return tolerance_of(engine.precision, *(port.dtype for port in (*engine.inputs, *engine.outputs)))


def relative_error(actual: Any, expected: Any, least_norm: float = 0) -> float:
    """The relative L2 error. It is infinite if shapes, integers or the places of NaN and infinity differ."""
    actual, expected = np.asarray(_arrays.on_host(actual)), np.asarray(_arrays.on_host(expected))
    if actual.shape != expected.shape:
        return math.inf
    if "float" not in expected.dtype.name:
        return 0.0 if np.array_equal(actual, expected) else math.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    distance = float(np.linalg.norm(actual[finite] - expected[finite]))
    error = distance / (max(float(np.linalg.norm(expected[finite])), least_norm) or 1.0)
    return math.inf if math.isnan(error) else error
