"""Finds modules that depend on earlier calls or on Python's random numbers, which a trace freezes."""

import contextlib
import pickle
import random
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ._errors import UnsupportedError
from ._torch_effects import arguments_of, draws, tensors_in
from ._torch_snapshot import MISSING, Slot, Snapshot, restored

DRAWS = 16
LONG_HISTORY = 1 << 12


def refuse_state(names: Iterable[str]) -> NoReturn:
    """The names may be those within the flat module."""
    listed = ", ".join(name.removeprefix("module.") for name in names)
    raise UnsupportedError(f"the module changes {listed} as it runs, and an engine keeps no state.")


def forked_generators(tensors: Sequence[Any]) -> Any:
    return torch.random.fork_rng({tensor.get_device() for tensor in tensors if tensor.is_cuda})


def results_of(module: Any, tensors: Sequence[Any]) -> list[Any]:
    """Of a flat module. It leaves the inputs and PyTorch's generators as they were.

    Dynamo stays off. Under a dispatch mode it would give up for good on what it met, `torch.cond` included.
    """
    with torch.no_grad(), forked_generators(tensors), torch.compiler.set_stance("force_eager"):
        return [result.clone() for result in module(*map(torch.clone, tensors))]


def are_close(first: Any, second: Any) -> bool:
    try:
        if first is not second:
            torch.testing.assert_close(first, second, equal_nan=True)
    except (AssertionError, TypeError):  # the latter for what holds no numbers
        return False
    return True


def pythons_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


def require_no_frozen_draws(module: Any, tensors: Sequence[Any]) -> None:
    """Some modules draw a number that only training uses. Running them tells."""
    with restored(module):
        first = results_of(module, tensors)
        if not all(are_close(results_of(module, tensors), first) for _ in range(DRAWS)):
            raise UnsupportedError(
                "the module draws from `random` or `numpy.random`, and an engine would repeat one draw. "
                "Use PyTorch's random functions, or make the numbers an argument."
            )


class Unreadable:
    """Stands in for a value that a module may add to or replace. Any other use raises."""

    def __add__(self, _: object) -> "Unreadable":
        return self

    def __bool__(self, *_: object) -> bool:
        raise TypeError("the module reads its state")

    __radd__ = __sub__ = __add__
    __eq__ = __ne__ = __bool__
    __hash__ = None  # type: ignore[assignment]


class Flow(TorchDispatchMode):
    """Follows the values of the inputs, and random numbers, through a call."""

    supports_higher_order_operators = True

    def __init__(self, inputs: Sequence[Any]) -> None:
        super().__init__()
        self._reached = weakref.WeakSet(storages_of(inputs))

    def reaches(self, tensors: Iterable[Any]) -> bool:
        return any(storage in self._reached for storage in storages_of(tensors))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results, name = op(*args, **(kwargs or {})), op.__name__.partition(".")[0]
        reads_values = not name.startswith("new_") and not name.endswith("_like")
        is_random = isinstance(op, torch._ops.OpOverload) and draws(op, arguments_of(op, args, kwargs))
        if is_random or (reads_values and self.reaches(tensors_in([args, kwargs]))):
            self._reached.update(storages_of(tensors_in(results)))
        return results


def storages_of(tensors: Iterable[Any]) -> list[Any]:
    return [tensor.untyped_storage() for tensor in tensors if torch._C._has_storage(tensor)]


def require_stateless(module: Any, tensors: Sequence[Any], changed: Sequence[str]) -> None:
    """A module may keep tables, which are the same after any calls, and notes, which it never reads."""
    others = [tensor / 2 + 0.25 if tensor.is_floating_point() else tensor for tensor in tensors]
    with restored(module) as snapshot:
        with Flow(tensors) as flow:
            first = results_of(module, tensors)
        after_first = snapshot.changes()
        with contextlib.suppress(Exception):  # the module may reject those inputs
            results_of(module, others)
        after_others = snapshot.changes()
        if not are_close(results_of(module, tensors), first):
            refuse_state(changed)
        notes = {
            name: slot
            for name, slot in snapshot.changes().items()
            if not all(
                name in one and are_close(one[name].value, slot.value) for one in (after_first, after_others)
            )
            or flow.reaches(Snapshot(after_first[name].value).tensors.values())
        }
        for name, slot in notes.items():
            make_unreadable(name, slot, is_new=name not in after_first)
        try:
            is_same = are_close(results_of(module, tensors), first)
        except Exception:  # whatever the module's code makes of such a value
            is_same = False
    if not is_same:
        refuse_state(notes or changed)


def make_unreadable(name: str, slot: Slot, is_new: bool) -> None:
    if isinstance(slot.container, np.ndarray | set):
        refuse_state([name])
    if slot.value is not MISSING:
        slot.container[slot.key] = Unreadable()
    if is_new and isinstance(slot.container, list):  # it grows with each call, and its length may matter
        slot.container.extend([Unreadable()] * LONG_HISTORY)
