"""Finds modules that depend on earlier calls. A trace keeps only what one call does."""

import collections
import contextlib
import io
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .._errors import UnsupportedError
from .effects import arguments_of, draws, tensors_in
from .snapshot import MISSING, Slot, Snapshot, restored


def refuse_state(names: Iterable[str]) -> NoReturn:
    """A name may start with `module.`, where FlatModule keeps the user's module."""
    listed = ", ".join(name.removeprefix("module.") for name in names)
    raise UnsupportedError(f"the module changes {listed} as it runs, and an engine keeps no state.")


def results_of(module: Any, tensors: Sequence[Any]) -> list[Any]:
    """Runs a flat module eagerly, and leaves the inputs and PyTorch's generators as they were.

    Dynamo stays off. Under a dispatch mode it would give up for good on what it met, `torch.cond` included.
    """
    gpus = {tensor.get_device() for tensor in tensors if tensor.is_cuda}
    with torch.no_grad(), torch.random.fork_rng(gpus), torch.compiler.set_stance("force_eager"):
        return [result.clone() for result in module(*map(torch.clone, tensors))]


def are_close(first: Any, second: Any) -> bool:
    try:
        if first is not second:
            torch.testing.assert_close(first, second, equal_nan=True)
    except (AssertionError, TypeError):  # the latter for what holds no numbers
        return False
    return True


class Unreadable:
    """Stands in for a value that a module may add to or replace. Any other use raises."""

    def __add__(self, _: object) -> "Unreadable":
        return self

    def __bool__(self, *_: object) -> bool:
        raise TypeError("the module reads its state")

    __radd__ = __sub__ = __add__
    __eq__ = __ne__ = __bool__
    __hash__ = None  # type: ignore[assignment]


class Taint(TorchDispatchMode):
    """Tracks which tensors of a call depend on the inputs' values or on random numbers."""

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


def require_stateless(module: Any, tensors: Sequence[Any], suspects: Sequence[str]) -> None:
    """A module may keep caches, which are the same after any calls, and logs, which it never reads.

    To tell a log from state, a last call runs with a value in its place that raises when it is read.
    """
    others = [tensor / 2 + 0.25 if tensor.is_floating_point() else tensor for tensor in tensors]
    with restored(module) as unused:
        with Taint(tensors) as taint:
            first = results_of(module, tensors)
        logs = {
            name: slot
            for name, slot in unused.changes().items()
            if taint.reaches(Snapshot(slot.value).tensors.values())
        }
        used = Snapshot(module)  # which covers what the first call made
        with contextlib.suppress(Exception):  # the module may reject those inputs
            results_of(module, others)
        logs |= new_values(used)
        if not are_close(results_of(module, tensors), first):
            refuse_state(suspects)
        logs |= new_values(used) | used.slots(is_iterator)
        try:
            for slot in logs.values():
                make_unreadable(slot, used)
            is_same = are_close(results_of(module, tensors), first)
        except Exception:  # the slot cannot take such a value, or the module's code fails on it
            is_same = False
    if not is_same:
        refuse_state(logs or suspects)


def new_values(snapshot: Snapshot) -> dict[str, Slot]:
    return {name: slot for name, slot in snapshot.changes().items() if not are_close(slot.before, slot.value)}


def is_iterator(value: object) -> bool:
    """An iterator does not show whether it has moved, so it is always a suspect."""
    return hasattr(type(value), "__next__") and not isinstance(value, io.IOBase)


def make_unreadable(slot: Slot, snapshot: Snapshot) -> None:
    container, kind = slot.container, type(slot.container)
    if slot.key is ...:
        raise TypeError("an array or a generator cannot hold a stand-in")
    if slot.value is not MISSING:
        container[slot.key] = Unreadable()
    if slot.before is MISSING and kind in (list, dict, collections.deque):  # it grows, so its length is state
        uncountable = type(kind.__name__, (kind,), {"__len__": Unreadable.__bool__})(container)
        for holder in snapshot.slots(lambda value: value is container).values():
            holder.container[holder.key] = uncountable
