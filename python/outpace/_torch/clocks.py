"""Finds modules that depend on the time, of which a trace keeps one reading."""

import contextlib
import datetime
import inspect
import time
from collections.abc import Sequence
from typing import Any

import torch

from .._errors import UnsupportedError
from .draws import intercepted
from .snapshot import restored
from .state import Unreadable, results_of
from .variables import is_library

COUNTERS = [
    name + unit for name in ("time", "monotonic", "perf_counter", "process_time") for unit in ("", "_ns")
]
CALENDARS = ["ctime", "gmtime", "localtime", "strftime"]
DATES = ["now", "today", "utcnow"]


class AnyTime(Unreadable):
    """Stands in for a reading, or for what is computed from one. It can be kept and printed."""

    def __call__(self, *_: object) -> "AnyTime":
        return self

    def __getattr__(self, name: str) -> "AnyTime":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __format__(self, _: str) -> str:
        return "some time"

    __mul__ = __rmul__ = __rsub__ = __truediv__ = __rtruediv__ = __round__ = __call__


class Calendar:
    """Stands in for the `datetime` module or one of its classes, whose methods cannot be replaced."""

    def __init__(self, real: Any, read: Any) -> None:
        self._real, self._read = real, read

    def __call__(self, *unnamed: Any, **named: Any) -> Any:
        return self._real(*unnamed, **named)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._real, name)
        return self._read if name in DATES else Calendar(value, self._read) if is_calendar(value) else value


def is_calendar(value: object) -> bool:
    return any(value is one for one in (datetime, datetime.date, datetime.datetime))


def is_called_by_user() -> bool:
    frame = inspect.currentframe()
    while frame is not None and str(frame.f_globals.get("__name__")).startswith(__package__):
        frame = frame.f_back
    return frame is not None and not is_library(frame.f_globals.get("__name__"))


def require_timeless(module: Any, tensors: Sequence[Any]) -> None:
    """A module may time itself. To tell that from depending on the time, it is given stand-ins."""
    readings: list[AnyTime] = []

    def read(*_: object, **__: object) -> AnyTime | None:
        if not is_called_by_user():
            return None
        readings.append(AnyTime())
        return readings[-1]

    with restored(module) as snapshot, contextlib.ExitStack() as stack:
        clocks = {id(getattr(time, name)): name for name in COUNTERS + CALENDARS}
        imported = snapshot.slots(lambda value: id(value) in clocks or is_calendar(value)).values()
        if not imported and not snapshot.names_any(COUNTERS + CALENDARS):
            return
        for name in clocks.values():
            stack.enter_context(intercepted(time, name, read))
        for slot in imported:
            real = slot.value
            snapshot.replace(
                slot, Calendar(real, read) if is_calendar(real) else getattr(time, clocks[id(real)])
            )
        try:
            is_timeless = all(map(torch.is_tensor, results_of(module, tensors)))
        except Exception:  # whatever the module's code makes of a stand-in
            is_timeless = False
    if readings and not is_timeless:
        raise UnsupportedError(
            "the module depends on the clock, and an engine would keep one reading. Make it an argument."
        )
