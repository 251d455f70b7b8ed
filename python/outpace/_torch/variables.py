"""The places outside its own dictionary where a module can keep state: globals, closures, classes, slots."""

import contextlib
import functools
import sys
import types
from collections.abc import Collection, Iterator
from typing import Any

# Packages whose globals and classes belong to the whole program, and are not searched.
LIBRARIES = sys.stdlib_module_names | {"numpy", "outpace", "sympy", "torch"}

# Callables that stand for others, and the attributes that hold those.
WRAPPERS = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
    type(functools.cache(id)): ("__wrapped__",),
}


class Variables:
    """Some entries of a dictionary, or attributes of an object, that can be set as a dictionary's are."""

    def __init__(self, owner: Any, names: Collection[str]) -> None:
        self._owner = owner
        self._names = names

    def items(self) -> Iterator[tuple[str, Any]]:
        if isinstance(self._owner, dict | type):
            table = self._owner if isinstance(self._owner, dict) else vars(self._owner)
            yield from [(name, value) for name, value in table.items() if name in self._names]
            return
        for name in self._names:
            with contextlib.suppress(AttributeError, ValueError):  # an empty slot or cell
                yield name, getattr(self._owner, name)

    def __setitem__(self, name: str, value: Any) -> None:
        if isinstance(self._owner, dict):
            self._owner[name] = value
        else:
            setattr(self._owner, name, value)

    def __delitem__(self, name: str) -> None:
        if isinstance(self._owner, dict):
            del self._owner[name]
        else:
            delattr(self._owner, name)


def is_library(module_name: object) -> bool:
    return str(module_name).partition(".")[0] in LIBRARIES


def names_in(code: types.CodeType) -> set[str]:
    """The globals and attributes that code may use, also by way of `getattr`."""
    texts = [one for one in code.co_consts if isinstance(one, str)]
    inner = [names_in(one) for one in code.co_consts if isinstance(one, types.CodeType)]
    return set(code.co_names).union(texts, *inner)


def slots_of(value: Any) -> list[str]:
    kinds = [kind for kind in type(value).__mro__ if "__slots__" in vars(kind)]
    members = [one for kind in kinds for one in vars(kind).values()]
    return [one.__name__ for one in members if isinstance(one, types.MemberDescriptorType)]
