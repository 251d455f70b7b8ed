"""The time that PyTorch spends in each module of a model."""

import collections
import contextlib
import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from .. import _measure
from .._build import Options
from .._engine import Engine
from .._settings import overridden
from .export import device_of
from .module import compile_module, split_inputs

FEWEST_RUNS, MOST_RUNS = 3, 20


def compile_and_time(
    module: Any, inputs: Any, options: Options, seconds: float
) -> tuple[Engine, list[Any], dict[str, Any]]:
    """Gives the engine, its inputs, and the times as `outpace explain --against FILE` reads them."""
    engine = compile_module(module, inputs, None, options)
    module = getattr(module, "_orig_mod", module)
    tensors = engine._arguments.tensors_of(*split_inputs(inputs))
    # The module may write to its inputs, so it never sees the caller's.
    bound, device = engine._arguments.bound([tensor.clone() for tensor in tensors]), device_of(tensors)

    def call() -> None:
        module(*bound.args, **bound.kwargs)

    def wait() -> None:
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    with overridden(module.modules(), training=False), torch.no_grad():
        (ms,) = _measure.milliseconds_of_each([call], wait, seconds / 2)
        count = min(max(int(500 * seconds / ms), FEWEST_RUNS), MOST_RUNS)
        runs = [own_milliseconds(module, call, device) for _ in range(count)]
    parts = [{"module": name, "ms": statistics.median(run[name] for run in runs)} for name in runs[0]]
    return engine, list(tensors), {"name": f"PyTorch on {device}", "ms": ms, "parts": parts}


def own_milliseconds(root: Any, call: Callable[[], None], device: Any) -> dict[str, float]:
    """Each stretch between two modules' starts or ends goes to the innermost module that is running."""
    running: list[str] = []
    marks: list[tuple[Any, str]] = []

    def mark() -> None:
        moment = (
            torch.cuda.current_stream(device).record_event(torch.cuda.Event(enable_timing=True))
            if device.type == "cuda"
            else time.perf_counter()
        )
        marks.append((moment, running[-1] if running else ""))

    def watch(name: str, module: Any) -> list[Any]:
        def enter(*_: object) -> None:
            running.append(name)
            mark()

        def leave(*_: object) -> None:
            running.pop()
            mark()

        return [module.register_forward_pre_hook(enter), module.register_forward_hook(leave)]

    with contextlib.ExitStack() as stack:
        for name, module in root.named_modules():
            for hook in watch(name, module):
                stack.enter_context(hook)
        call()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    times: dict[str, float] = collections.defaultdict(float)
    for (start, name), (end, _) in itertools.pairwise(marks):
        times[name] += start.elapsed_time(end) if device.type == "cuda" else 1e3 * (end - start)
    return times
