"""Finds the nodes for which a piece could not be converted."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .effects import Effects, Node, is_item, tensors_in
from .export import device_of, engine_of, export
from .piece import FunctionModule


class Blame:
    """Bisects over one node of each kind, and remembers the kinds that work, since exporting is slow."""

    def __init__(self, effects: Mapping[Node, Effects]) -> None:
        self._effects = effects
        self._supported: set[str] = set()

    def mark(self, nodes: Sequence[Node]) -> bool:
        """Gives an obstacle to each node at fault, and says whether there was any."""
        kinds: dict[str, list[Node]] = {}
        for node in nodes:
            if not self._effects[node].is_known and not is_item(node, self._effects):
                kinds.setdefault(self._kind_of(node), []).append(node)
        return self._search([(kind, alike) for kind, alike in kinds.items() if kind not in self._supported])

    def _search(self, suspects: list[tuple[str, list[Node]]]) -> bool:
        reason = self._refusal([alike[0] for _, alike in suspects]) if suspects else None
        if reason is None:
            self._supported.update(kind for kind, _ in suspects)
            return False
        if len(suspects) > 1:
            middle = len(suspects) // 2
            return self._search(suspects[:middle]) | self._search(suspects[middle:])
        for node in suspects[0][1]:
            self._effects[node].obstacle = reason
        return True

    def _kind_of(self, node: Node) -> str:
        """The node's op, types, ranks and modes, but none of its numbers."""

        def described(source: Node) -> list[tuple[Any, str]]:
            return [(one.dtype, "x" * one.dim()) for one in tensors_in(self._effects[source].value)]

        arguments = torch.fx.node.map_arg((node.args, node.kwargs), described)
        return repr(node.target) + re.sub(r"\b\d+\b", "", repr(arguments))

    def _refusal(self, nodes: Sequence[Node]) -> str | None:
        """Why Outpace cannot take these nodes, each run on tensors of its own, or None if it can."""
        calls = [
            torch.fx.node.map_arg((one.args, one.kwargs), lambda one: self._effects[one].value)
            for one in nodes
        ]

        def run_apart(_: object, tensors: Sequence[Any]) -> list[Any]:
            unused, results = iter(tensors), []
            for node, call in zip(nodes, calls, strict=True):
                unnamed, named = pytree.tree_map_only(torch.Tensor, lambda _: next(unused).clone(), call)
                function = getattr(torch.Tensor, node.target) if node.op == "call_method" else node.target
                results += tensors_in(function(*unnamed, **named)) or tensors_in(unnamed)
            return results

        try:
            examples = [
                torch.empty_strided(fake.shape, fake.stride(), dtype=fake.dtype, device=fake.device)
                for fake in tensors_in(calls)
            ]
            model = export(FunctionModule(run_apart, {}), examples).model
            engine_of(model, {"device": device_of(examples), "tune": False})
        except Exception as error:  # the exporter's are of any type
            return reason_of(error)
        return None


def reason_of(error: Exception) -> str:
    return " ".join(str(error).partition("\nExport the model")[0].split()) or type(error).__name__
