"""`contiguous` and `reshape` copy at some extents and share memory at others, which a later write shows."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.utils import _pytree as pytree

from .branches import Condition, Extents, expression_of
from .effects import Node, arguments_of, storages_in, written_by

aten = torch.ops.aten
MAY_COPY = (aten.contiguous, aten.flatten, aten.ravel, aten.reshape, aten.reshape_as)


def conditions_of_copies(graph: Any, examples: Extents) -> Iterator[Condition]:
    """Excludes the extents at which such an op would alias otherwise than in the trace, if that shows."""
    writes = [(node, target) for node in graph.nodes for target in targets_of(node)]
    for node in graph.nodes if writes else ():
        if getattr(node.target, "overloadpacket", None) not in MAY_COPY or not is_observable(node, writes):
            continue
        source = node.args[0].meta["val"]
        used = set().union(*(expression_of(one).free_symbols for one in (*source.shape, *source.stride())))
        symbols = [symbol for symbol in examples if symbol in used]
        was_shared = storages_of(node) == storages_of(node.args[0])
        for values in itertools.product(*((1, max(examples[symbol], 2)) for symbol in symbols)):
            extents = dict(zip(symbols, map(sympy.Integer, values), strict=True))
            if symbols and shares_at(node, extents) not in (was_shared, None):
                others = [(sympy.Ne if extents[one] == 1 else sympy.Eq)(one, 1) for one in symbols]
                yield Condition(sympy.Or(*others), f"a write after {node.target.overloadpacket.__name__}")


def targets_of(node: Node) -> list[Node]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return []
    written = written_by(node.target, arguments_of(node.target, node.args, node.kwargs))
    return [one for one in pytree.tree_leaves(written) if isinstance(one, torch.fx.Node)]


def storages_of(node: Node) -> set[int]:
    return storages_in(node.meta.get("val"))


def views_of(node: Node) -> set[Node]:
    """The node, and all later ones that alias it, including the results of in-place ops."""
    views, waiting = {node}, [node]
    while waiting:
        users = [
            one for one in waiting.pop().users if one not in views and storages_of(one) & storages_of(node)
        ]
        views.update(users)
        waiting += users
    return views


def is_observable(node: Node, writes: Sequence[tuple[Node, Node]]) -> bool:
    """Whether aliasing shows: the node's result is written and its source then read, or the reverse."""
    source, results = storages_of(node.args[0]), views_of(node)
    for write, target in writes:
        if write < node:
            continue
        if target in results:
            others = {one for one in node.graph.nodes if storages_of(one) & source} - results
        else:
            others = results if storages_of(target) & source else set()
        if any(one.op == "placeholder" or any(user > write for user in one.users) for one in others):
            return True
    return False


def shares_at(node: Node, extents: Extents) -> bool | None:
    """Whether the op gives a view at these extents. None if it fails there, or a size depends on data."""

    def at(numbers: Sequence[Any]) -> list[int]:
        return [int(expression_of(number).xreplace(extents)) for number in numbers]

    source = node.args[0].meta["val"]
    try:
        tensor = torch.empty_strided(at(source.shape), at(source.stride()), device="meta")
        if node.target is aten.contiguous.default:
            return bool(tensor.is_contiguous(**node.kwargs))
        return storages_in(tensor.reshape(at(node.meta["val"].shape))) == storages_in(tensor)
    except (RuntimeError, TypeError, ZeroDivisionError):
        return None
