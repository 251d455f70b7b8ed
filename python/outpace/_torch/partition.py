"""Decides, during a graph's first run, which of its nodes go to engines."""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .. import _measure
from .._build import Options
from .._errors import DeviceError
from . import report
from .blame import Blame, reason_of
from .effects import Effects, Node, storages_in, tensors_in
from .piece import Converted, Piece, difference
from .precision import without_tf32
from .weights import are_watchable

FEWEST_OPS = 2  # a single op has nothing to fuse with
LEAST_SPEEDUP = 1.1  # beyond the noise of so short a measurement
MEASURING_SECONDS = 0.1


class Partition(torch.fx.Interpreter):
    """Runs the graph in PyTorch, and tries an engine on the real inputs of each piece that it comes to.

    Pieces are consecutive nodes, so nothing is reordered, and what stays in PyTorch is the user's own code.
    """

    def __init__(
        self,
        module: Any,
        effects: Mapping[Node, Effects],
        weights: Mapping[Node, Any],
        options: Options,
        measure: bool,
    ) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._effects = effects
        written = set().union(*(one.written for one in effects.values()))
        unwritten = [node for node in weights if not storages_in(effects[node].value) & written]
        watchable = are_watchable([weights[node] for node in unwritten])
        self._weights = {node: weights[node] for node in itertools.compress(unwritten, watchable)}
        self._live_weights = weights.keys() - self._weights.keys()  # engines take them as inputs
        self._options = options
        self._measure = measure
        self._decided: set[Node] = set()
        self._blame = Blame(effects)
        self.converted: list[tuple[Piece, Converted]] = []
        self.report: list[report.Piece] = []

    def run_node(self, node: Node) -> Any:
        while node.op not in ("placeholder", "output") and node not in self._decided:
            self._decide_from(node)
        return super().run_node(node)

    def rewritten(self) -> Any:
        """The graph, with a call of its engine in place of each converted piece."""
        graph = torch.fx.Graph()
        copies: dict[Node, Any] = {}
        by_last_node = {piece.nodes[-1]: (piece, converted) for piece, converted in self.converted}
        replaced = {node for piece, _ in self.converted for node in piece.nodes}
        for node in self.graph.nodes:
            if node not in replaced:
                copies[node] = graph.node_copy(node, copies.__getitem__)
            elif node in by_last_node:
                self._write_call(*by_last_node[node], graph, copies)
        return torch.fx.GraphModule(self.module, graph).forward

    def _write_call(self, piece: Piece, converted: Converted, graph: Any, copies: dict[Node, Any]) -> None:
        arguments = tuple(copies[one] for one in (*piece.weights, *piece.inputs))
        results = torch.fx.Proxy(graph.call_function(converted, arguments))
        for index, node in enumerate(piece.outputs):
            copies[node] = results[index].node
        for node in piece.remade:
            effects = self._effects[node]
            if effects.is_view:
                copies[node] = graph.node_copy(node, copies.__getitem__)
            else:
                copies[node] = effects.value if effects.is_known else copies[effects.returns]

    def _decide_from(self, first: Node) -> None:
        """Assigns at least `first` to an engine or to PyTorch, or finds an obstacle for a shorter attempt."""
        nodes = self._longest_piece(first)
        if not nodes:
            self._leave([first], self._obstacle(first, set(), set()))
            return
        piece = Piece(nodes, self._effects, self._weights)
        if unsplit := [
            node for node in piece.outputs if not isinstance(self._effects[node].value, torch.Tensor)
        ]:
            self._effects[unsplit[0]].obstacle = "its results are needed beyond a cut"
        elif len(self._computing(nodes)) < FEWEST_OPS or not piece.inputs or not piece.outputs:
            self._leave(nodes, "too small to gain")
        else:
            self._try(piece)

    def _longest_piece(self, node: Node) -> list[Node]:
        nodes: list[Node] = []
        inside: set[Node] = set()
        created: set[int] = set()
        device = None
        while not self._obstacle(node, inside, created):
            effects = self._effects[node]
            if device and effects.device and effects.device != device:
                break
            device = device or effects.device
            nodes.append(node)
            inside.add(node)
            created |= effects.created
            node = node.next
        return nodes

    def _obstacle(self, node: Node, inside: set[Node], created: set[int]) -> str | None:
        effects = self._effects[node]
        if effects.obstacle or effects.is_known:
            return effects.obstacle
        if not effects.written <= created:
            return "it writes to a tensor from before the cut"
        outside = [self._effects[source] for source in node.all_input_nodes if source not in inside]
        if not all(one.is_known or isinstance(one.value, torch.Tensor) for one in outside):
            return "an argument is not a tensor"
        return None

    def _try(self, piece: Piece) -> None:
        inputs = [self.env[source] for source in piece.inputs]
        try:
            entry, converted = self._trial(piece, inputs)
        except Exception as error:  # whatever the exporter raises, PyTorch can still run the piece
            if isinstance(error, DeviceError | torch.OutOfMemoryError) or not self._blame.mark(piece.nodes):
                self._leave(piece.nodes, reason_of(error))
            return
        if entry.in_outpace:
            self.converted.append((piece, converted))
        self._decided.update(piece.nodes)
        self.report.append(entry)

    def _trial(self, piece: Piece, inputs: list[Any]) -> tuple[report.Piece, Converted]:
        function, weights = piece.as_function(), list(piece.weights.values())
        with without_tf32():
            expected = function(*weights, *inputs)
        converted = Converted(piece, inputs, expected, self._options)
        entry = dataclasses.replace(
            self._entry(piece.nodes),
            precision=converted.engine.precision,
            live_weights=len(self._live_weights.intersection(piece.inputs)),
        )
        types = [tensor.dtype for node in piece.nodes for tensor in tensors_in(self._effects[node].value)]
        converted.tolerance = _measure.tolerance_of(entry.precision, *types)
        if problem := difference(converted(*weights, *inputs), expected, converted.tolerance):
            return dataclasses.replace(entry, reason=problem), converted
        if not self._measure:
            return entry, converted
        device = expected[0].device
        ours, theirs = _measure.milliseconds_of_each(
            [lambda: converted(*weights, *inputs), lambda: function(*weights, *inputs)],
            lambda: getattr(torch, device.type).synchronize(device),
            MEASURING_SECONDS,
        )
        reason = None if ours * LEAST_SPEEDUP <= theirs else "no gain"
        return dataclasses.replace(entry, reason=reason, engine_ms=ours, pytorch_ms=theirs), converted

    def _computing(self, nodes: Sequence[Node]) -> list[Node]:
        return [node for node in nodes if self._effects[node].computes]

    def _entry(self, nodes: Sequence[Node]) -> report.Piece:
        shown = self._computing(nodes) or nodes
        places = re.findall(r'File "(.*)", line (\d+)', shown[0].meta.get("stack_trace") or "")
        return report.Piece(tuple(map(name_of, shown)), source=":".join(places[-1]) if places else None)

    def _leave(self, nodes: Sequence[Node], reason: str | None) -> None:
        self._decided.update(nodes)
        is_cut = self._effects[nodes[0]].obstacle and nodes[0].op != "get_attr"
        if not self._computing(nodes) and not is_cut:
            return
        entry = dataclasses.replace(self._entry(nodes), reason=reason)
        if self.report and self.report[-1].reason == reason and self.report[-1].engine_ms is None:
            self.report[-1] = dataclasses.replace(self.report[-1], ops=self.report[-1].ops + entry.ops)
        else:
            self.report.append(entry)


def name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).removesuffix(".default")
