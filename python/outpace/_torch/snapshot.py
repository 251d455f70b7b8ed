"""What a module holds or its code can reach, to find what a call changed and to put it back."""

import argparse
import collections
import contextlib
import pickle
import queue
import random
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from .variables import WRAPPERS, Variables, is_library, names_in, slots_of

TABLES = ("_buffers", "_modules", "_parameters")
PYTORCHS_OWN = frozenset(vars(torch.nn.Module())).difference(TABLES)
UNNAMED_KEYS = (*TABLES, "__func__", "__wrapped__", "cell_contents")
# Python and PyTorch call these, though no code names them.
ENTRY_POINTS = ("forward", "__call__", "__enter__", "__exit__", "__getattr__", "__getitem__", "__next__")
CONTAINERS = (dict, list, set, collections.deque, tuple)
# The standard library's objects that are there to hold others' values.
HOLDERS = (
    types.SimpleNamespace,
    argparse.Namespace,
    queue.Queue,
    threading.local,
    collections.ChainMap,
    collections.UserDict,
    collections.UserList,
)
GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
GLOBAL_GENERATORS = (random._inst, np.random.mtrand._rand)
DEEPEST_OBJECT = 2  # further off, as in a trainer's data set, only attributes that the code names count
LARGEST_ARRAY = 1 << 16  # in bytes. A larger one counts only if the code names it
MISSING = object()

Found = tuple[str, Any, int]  # a name, a value, and the number of objects on the way to it


class Slot(NamedTuple):
    """A place in a container. An array or a random generator has only one, whose key is `...`."""

    container: Any
    key: Any
    before: Any
    value: Any


def items_of(container: Any) -> dict[Any, Any]:
    if isinstance(container, np.ndarray):
        return {...: container.copy()}
    if isinstance(container, GENERATORS):
        return {...: np.array(bytearray(pickle.dumps(state_of(container))))}
    return dict(container.items() if isinstance(container, dict | Variables) else enumerate(container))


def state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state(False)


def put_back(container: Any, items: dict[Any, Any]) -> None:
    if isinstance(container, np.ndarray):
        container[...] = items[...]
    elif isinstance(container, np.random.Generator):
        container.bit_generator.state = pickle.loads(items[...])
    elif isinstance(container, np.random.RandomState):
        container.set_state(pickle.loads(items[...]))
    elif isinstance(container, random.Random):
        container.setstate(pickle.loads(items[...]))
    elif isinstance(container, Variables):
        for name in differences(items, items_of(container)):
            if name in items:
                container[name] = items[name]
            else:
                del container[name]
    else:
        container.clear()
        refill = container.update if isinstance(container, dict | set) else container.extend
        refill(items if isinstance(container, dict) else items.values())


class Snapshot:
    """A shallow copy of each mutable object that a value can reach. `tensors` are those met, by name."""

    def __init__(self, nest: Any) -> None:
        self.tensors: dict[str, Any] = {}
        self._copies: list[tuple[str, Any, dict[Any, Any]]] = []
        self._seen = set(map(id, GLOBAL_GENERATORS))
        self._names = set(ENTRY_POINTS)  # that the code found so far uses
        self._namespaces: list[tuple[str, Variables]] = []  # where only those names count
        self._arrays: list[tuple[str, Any]] = []
        found: list[Found] = [("", nest, 0)]
        while found:
            self._search(collections.deque(found))
            named = [
                (joined(name, key), one, 0) for name, space in self._namespaces for key, one in space.items()
            ]
            found = [one for one in named if id(one[1]) not in self._seen]
        self._copies += [(name, space, items_of(space)) for name, space in self._namespaces]
        self._copies += [
            (name, array, items_of(array))
            for name, array in self._arrays
            if array.nbytes <= LARGEST_ARRAY or self._is_named(name)
        ]

    def names_any(self, names: Iterable[str]) -> bool:
        """Whether the code that was found uses one of these."""
        return not self._names.isdisjoint(names)

    def _is_named(self, path: str) -> bool:
        return self.names_any([part for part in path.split(".") if not part.isdigit()][-1:])

    def _search(self, waiting: collections.deque[Found]) -> None:
        while waiting:
            name, value, depth = waiting.popleft()
            if id(value) not in self._seen:
                self._seen.add(id(value))
                waiting.extend(self._visit(name, value, depth))

    def _visit(self, name: str, value: Any, depth: int) -> Iterator[Found]:
        if isinstance(value, torch.Tensor):
            self.tensors[name] = value
        elif isinstance(value, np.ndarray):
            if value.flags.writeable:
                self._arrays.append((name, value))
        elif isinstance(value, GENERATORS) and not isinstance(value, random.SystemRandom):
            self._copies.append((name, value, items_of(value)))
        elif isinstance(value, types.FunctionType):
            yield from self._function(name, value)
        elif type(value) in WRAPPERS:
            yield from self._container(name, Variables(value, WRAPPERS[type(value)]), depth)
        elif isinstance(value, types.ModuleType):
            if not is_library(value.__name__):
                self._namespaces.append((name, Variables(vars(value), self._names)))
        elif isinstance(value, type):
            if not is_library(value.__module__):
                self._namespaces.append((name, Variables(value, self._names)))
                yield from ((name, base, 0) for base in value.__bases__)
        else:
            yield from self._object(name, value, depth)

    def _container(self, name: str, container: Any, depth: int) -> Iterator[Found]:
        items = items_of(container)
        self._copies.append((name, container, items))
        for key, item in items.items():
            if type(item) not in (int, float, str) and not (type(key) is str and key in PYTORCHS_OWN):
                yield joined(name, key), item, depth

    def _function(self, name: str, function: types.FunctionType) -> Iterator[Found]:
        if is_library(function.__globals__.get("__name__")):
            yield name, getattr(function, "__wrapped__", None), 0
            return
        names = names_in(function.__code__)
        self._names |= names
        yield from self._container(name, Variables(function.__globals__, names), 0)
        yield from self._container(name, Variables(function, ("__defaults__", "__kwdefaults__")), 0)
        yield name, vars(function), 0
        for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            yield from self._container(joined(name, variable), Variables(cell, ("cell_contents",)), 0)

    def _object(self, name: str, value: Any, depth: int) -> Iterator[Found]:
        if isinstance(value, CONTAINERS):
            yield from self._container(name, value, depth)
        if isinstance(value, torch.nn.Module):
            yield name, vars(value), depth
            for hooks in (value._forward_pre_hooks, value._forward_hooks):
                yield from ((joined(name, f"hook{number}"), hook, depth) for number, hook in hooks.items())
        elif isinstance(value, HOLDERS) or not is_library(type(value).__module__):
            yield from self._container(name, Variables(value, slots_of(value)), depth + 1)
            attributes = getattr(value, "__dict__", None)
            if depth < DEEPEST_OBJECT:
                yield name, attributes, depth + 1
            elif isinstance(attributes, dict):
                self._namespaces.append((name, Variables(attributes, self._names)))
        yield joined(name, type(value).__name__), type(value), 0

    def changes(self) -> dict[str, Slot]:
        """The slots that hold something else by now, by name."""
        return {
            joined(name, key): Slot(container, key, items.get(key, MISSING), value)
            for name, container, items in self._copies
            for key, value in differences(items, items_of(container)).items()
        }

    def slots(self, holding: Callable[[Any], bool]) -> dict[str, Slot]:
        """The slots whose values passed the test when the snapshot was taken, by name."""
        return {
            joined(name, key): Slot(container, key, value, value)
            for name, container, items in self._copies
            for key, value in items.items()
            if holding(value)
        }

    def replace(self, slot: Slot, value: Any) -> None:
        """A tuple, such as a function's defaults, is replaced as a whole."""
        container, key = slot.container, slot.key
        if type(container) is tuple:
            for holder in self.slots(lambda held: held is container).values():
                self.replace(holder, (*container[:key], value, *container[key + 1 :]))
        elif hasattr(container, "__setitem__"):
            container[key] = value

    def restore(self) -> None:
        for _, container, items in self._copies:
            if differences(items, items_of(container)):
                put_back(container, items)


def joined(name: str, key: Any) -> str:
    is_unnamed = key is ... or (type(key) is str and key in UNNAMED_KEYS)
    return name if is_unnamed else f"{name}.{key}".removeprefix(".")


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
