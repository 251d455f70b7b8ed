"""Finds modules that depend on Python's or NumPy's random numbers, of which a trace keeps one draw."""

import contextlib
import inspect
import operator
import os
import pickle
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from os import urandom
from typing import Any, NoReturn
from unittest import mock

import numpy as np

from .._errors import UnsupportedError
from .snapshot import restored
from .state import Unreadable, results_of
from .variables import is_library

# What passes a request for the system's entropy on.
RELAYS = (__name__, "numpy.", "random", "secrets")


def refuse_draws() -> NoReturn:
    raise UnsupportedError(
        "the module draws from `random` or `numpy.random`, and an engine would repeat one draw. "
        "Use PyTorch's random functions, or make the numbers an argument."
    )


def global_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(legacy=False)))


@contextlib.contextmanager
def intercepted(owner: Any, name: str, handler: Callable[..., Any]) -> Iterator[None]:
    """In this thread, a function's calls go to `handler`, and on to it if that returns None."""
    function, thread = getattr(owner, name), threading.get_ident()

    def call(*unnamed: Any, **named: Any) -> Any:
        result = handler(*unnamed, **named) if threading.get_ident() == thread else None
        return function(*unnamed, **named) if result is None else result

    with mock.patch.object(owner, name, call):
        yield


@contextlib.contextmanager
def without_entropy() -> Iterator[None]:
    """Refuses a generator that is made without a seed, which is gone before its state could be compared."""
    requests: list[object] = []

    def note(*_: object) -> None:
        if calling_instruction() is not None:
            requests.append(calling_instruction())

    class NumpysEntropy(int):
        """`RandomState(seed)` asks for some too, but drops it within the same call."""

        def __del__(self) -> None:
            if requests and requests[-1] == calling_instruction():
                requests.pop()

    def give_to_numpy(bits: int) -> int:
        note()
        return NumpysEntropy.from_bytes(urandom(bits // 8))

    with (
        intercepted(os, "urandom", note),
        intercepted(random, "_urandom", note),
        intercepted(random.Random, "seed", lambda _, a=None, version=2: note() if a is None else None),
        intercepted(np.random.bit_generator, "randbits", give_to_numpy),
    ):
        yield
    if requests:
        refuse_draws()


def calling_instruction() -> tuple[object, int] | None:
    """The code and the instruction that ask for entropy, or None if they are a library's."""
    frame = inspect.currentframe()
    while frame is not None and str(frame.f_globals.get("__name__")).startswith(RELAYS):
        frame = frame.f_back
    if frame is None or is_library(frame.f_globals.get("__name__")):
        return None
    return frame.f_code, frame.f_lasti


class AnyDraw(Unreadable):
    """Stands in for all the numbers from `low` up to `high`. It compares only where they would all agree."""

    def __init__(self, low: float, high: float) -> None:
        self._ends = low, np.nextafter(high, low)

    def _compare(self, relation: Callable[[Any, Any], Any], other: float) -> bool:
        first, last = (bool(relation(end, other)) for end in self._ends)
        return first if first == last else bool(self)

    def __add__(self, _: object) -> Unreadable:
        return Unreadable()

    __radd__ = __sub__ = __add__

    def __lt__(self, other: float) -> bool:
        return self._compare(operator.lt, other)

    def __gt__(self, other: float) -> bool:
        # Of all the draws, only one that is exactly `low` does not exceed that.
        return other == self._ends[0] or self._compare(operator.gt, other)

    def __le__(self, other: float) -> bool:
        return not self > other

    def __ge__(self, other: float) -> bool:
        return not self < other


def any_uniform(*bounds: float, **named: Any) -> AnyDraw | None:
    return AnyDraw(*sorted(bounds or (0, 1))) if len(bounds) in (0, 2) and not named else None


def any_fraction(*shape: Any, **named: Any) -> AnyDraw | None:
    return None if shape or named else AnyDraw(0, 1)


def require_no_frozen_draws(module: Any, tensors: Sequence[Any]) -> None:
    """Decides on a module whose trace advanced a global generator.

    That does no harm if it seeds the generator first, or draws a number that only training uses, as LayerDrop
    does. In both cases a further call leaves the generators as they are, given stand-ins for such numbers.
    """
    before = global_generators()
    if is_left_at(before, module, tensors):
        return
    before = global_generators()
    with contextlib.ExitStack() as stack:
        for owner, name in (random, "random"), (np.random, "random"), (np.random, "rand"):
            stack.enter_context(intercepted(owner, name, any_fraction))
        for owner in (random, np.random):
            stack.enter_context(intercepted(owner, "uniform", any_uniform))
        if not is_left_at(before, module, tensors):
            refuse_draws()


def is_left_at(generators: bytes, module: Any, tensors: Sequence[Any]) -> bool:
    try:
        with restored(module):
            results_of(module, tensors)
    except Exception:  # whatever the module's code makes of a stand-in
        return False
    return global_generators() == generators
