"""What a module holds in its attributes, to find what a call changed and to put it back."""

import collections
import contextlib
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

TABLES = ("_buffers", "_modules", "_parameters")
PYTORCHS_OWN = frozenset(vars(torch.nn.Module())).difference(TABLES)
CONTAINERS = (dict, list, set, collections.deque)
DEEPEST_OBJECT = 2  # what lies further off, such as a trainer's data set, is not the module's
LARGEST_ARRAY = 1 << 16  # in bytes. A larger one is taken for a table
MISSING = object()


class Slot(NamedTuple):
    """A place in a container, and what it holds. The key of an array's only slot is `...`."""

    container: Any
    key: Any
    value: Any


def items_of(container: Any) -> dict[Any, Any]:
    if isinstance(container, np.ndarray):
        return {...: container.copy()}
    return dict(container) if isinstance(container, dict) else dict(enumerate(container))


def is_open_object(value: Any) -> bool:
    """Python's own objects, such as loggers and queues, belong to the whole program."""
    is_pythons = type(value).__module__.partition(".")[0] in sys.stdlib_module_names
    is_record = isinstance(value, types.SimpleNamespace) or not is_pythons
    return is_record and isinstance(getattr(value, "__dict__", None), dict)


class Snapshot:
    """Of the containers, objects and small arrays within a nest. `tensors` are those that it met, by name."""

    def __init__(self, nest: Any) -> None:
        self._copies: list[tuple[str, Any, dict[Any, Any]]] = []
        self.tensors: dict[str, Any] = {}
        seen: set[int] = set()
        waiting = collections.deque([("", nest, 0)])
        while waiting:
            name, value, depth = waiting.popleft()
            if id(value) not in seen:
                seen.add(id(value))
                waiting.extend(self._visit(name, value, depth))

    def _visit(self, name: str, value: Any, depth: int) -> Iterator[tuple[str, Any, int]]:
        if isinstance(value, torch.Tensor):
            self.tensors[name] = value
        elif isinstance(value, np.ndarray):
            if value.flags.writeable and value.nbytes <= LARGEST_ARRAY:
                self._copies.append((name, value, items_of(value)))
        elif isinstance(value, (*CONTAINERS, tuple)):
            items = items_of(value)
            self._copies.append((name, value, items))
            for key, item in items.items():
                if type(item) not in (int, float, str) and not (type(key) is str and key in PYTORCHS_OWN):
                    yield joined(name, key), item, depth
        elif isinstance(value, torch.nn.Module):
            yield name, vars(value), depth
        elif depth < DEEPEST_OBJECT and is_open_object(value):
            yield name, vars(value), depth + 1

    def changes(self) -> dict[str, Slot]:
        """The slots that hold something else by now, by name."""
        return {
            joined(name, key): Slot(container, key, value)
            for name, container, items in self._copies
            for key, value in differences(items, items_of(container)).items()
        }

    def restore(self) -> None:
        for _, container, items in self._copies:
            if not differences(items, items_of(container)):
                continue
            if isinstance(container, np.ndarray):
                container[...] = items[...]
                continue
            container.clear()
            refill = container.update if isinstance(container, dict | set) else container.extend
            refill(items if isinstance(container, dict) else items.values())


def joined(name: str, key: Any) -> str:
    return name if key is ... or (type(key) is str and key in TABLES) else f"{name}.{key}".removeprefix(".")


def differences(old: dict[Any, Any], new: dict[Any, Any]) -> dict[Any, Any]:
    if isinstance(old.get(...), np.ndarray):
        return {} if old[...].tobytes() == new[...].tobytes() else new
    return {
        key: new.get(key, MISSING) for key in old | new if new.get(key, MISSING) is not old.get(key, MISSING)
    }


@contextlib.contextmanager
def restored(module: Any) -> Iterator[Snapshot]:
    snapshot = Snapshot(module)
    try:
        yield snapshot
    finally:
        snapshot.restore()
