"""Consecutive nodes of a graph as a pure function of tensors, and the engine that stands in for them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from .. import _measure
from .._build import Options
from .._engine import Engine
from .._errors import Error
from .effects import Effects, Node
from .export import device_of, engine_of, export
from .precision import as_exact_as_pytorch, without_tf32
from .weights import Watch, are_watchable

Order = tuple[int, ...] | None


class Piece:
    """Consecutive nodes that write to no tensor from before them.

    An engine returns only new tensors. So that everything shares memory as it did, a view or an in-place
    result that is needed later is made again, from the tensor that owns its memory.
    """

    def __init__(
        self, nodes: Sequence[Node], effects: Mapping[Node, Effects], weights: Mapping[Node, Any]
    ) -> None:
        self.nodes = list(nodes)
        self._effects = effects
        inside = set(nodes)
        sources = dict.fromkeys(one for node in nodes for one in node.all_input_nodes if one not in inside)
        self.weights = {source: weights[source] for source in sources if source in weights}
        self.inputs = [one for one in sources if one not in weights and not effects[one].is_known]
        needed = {node for node in nodes if not inside.issuperset(node.users)}
        self.outputs: list[Node] = []
        self.remade: list[Node] = []
        for node in reversed(nodes):
            if node not in needed:
                continue
            if effects[node].is_view:
                needed.update(node.all_input_nodes)
            elif effects[node].returns is not None:
                needed.add(effects[node].returns)
            elif not effects[node].is_known:
                self.outputs.insert(0, node)
                continue
            self.remade.insert(0, node)

    def as_function(self) -> Callable[..., tuple[Any, ...]]:
        """The piece as a function of its weights and then its inputs."""
        graph = torch.fx.Graph()
        copies = {source: graph.placeholder(source.name) for source in (*self.weights, *self.inputs)}

        def copy_of(node: Node) -> Any:
            return self._effects[node].value if self._effects[node].is_known else copies[node]

        for node in self.nodes:
            if not self._effects[node].is_known:
                copies[node] = graph.node_copy(node, copy_of)
        graph.output(tuple(copies[node] for node in self.outputs))
        return torch.fx.GraphModule({}, graph).forward


def memory_order(tensor: Any) -> Order:
    """The axes from the outermost to the innermost, or None if they are in that order or have gaps."""
    order = tuple(sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis)))
    return None if tensor.is_contiguous() or not tensor.permute(order).is_contiguous() else order


def inverse(order: Order) -> Order:
    return order and tuple(map(order.index, range(len(order))))


def permuted(tensors: Sequence[Any], orders: Iterable[Order]) -> list[Any]:
    return [one.permute(order) if order else one for one, order in zip(tensors, orders, strict=True)]


class Converted:
    """Stands in for a piece's function. Its results have the strides of PyTorch's, which later views rely on.

    Once the weights have changed, it runs the piece in PyTorch until it is told to refit. It checks them
    whenever the engine runs, since the graph may write to them, through an argument that shares their memory.
    """

    __name__ = "outpace_engine"

    def __init__(self, piece: Piece, inputs: Sequence[Any], outputs: Sequence[Any], options: Options) -> None:
        self._function, self._count = piece.as_function(), len(piece.weights)
        # The engine takes and returns tensors as they lie in memory.
        self._input_orders = [memory_order(tensor) for tensor in inputs]
        self._output_orders = [inverse(memory_order(tensor)) for tensor in outputs]
        weights = {source.name: weight for source, weight in piece.weights.items()}
        self.engine = self._build(
            weights, permuted(inputs, self._input_orders), device_of([*outputs, *inputs]), options
        )
        self.watch = Watch(list(weights.values()))
        self._names = list(weights)
        self._checks = options.get("check", True)
        self.tolerance = 0.0  # of its results against PyTorch's
        self.can_refit, self.refits_next = True, False

    def _build(
        self, weights: Mapping[str, Any], tensors: Sequence[Any], device: Any, options: Options
    ) -> Engine:
        def compute(weights: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
            outputs = self._function(*weights, *permuted(tensors, map(inverse, self._input_orders)))
            return permuted(outputs, map(inverse, self._output_orders))

        model = export(FunctionModule(compute, weights), tensors).model
        # NumPy leaves a tensor that it read unfit for resizing.
        sample = [tensor.clone() for tensor in tensors]
        chosen: Options = {"device": device, "threads": torch.get_num_threads(), "samples": [sample]}
        if "precision" not in options:
            chosen |= as_exact_as_pytorch(model.graph, device)
        return engine_of(model, chosen | options)

    def __call__(self, *tensors: Any) -> Sequence[Any]:
        inputs = permuted(tensors[self._count :], self._input_orders)
        if self.refits_next:
            self.refits_next = False
            self._refit(tensors, inputs)
        outputs = self.watch.results_if_unchanged(tensors[: self._count], lambda: self.engine(*inputs))
        if outputs is not None:
            return permuted(outputs, self._output_orders)
        self.can_refit = all(are_watchable(tensors[: self._count]))
        return self._function(*tensors)

    def _refit(self, tensors: Sequence[Any], inputs: Sequence[Any]) -> None:
        """Leaves the watch stale if only a new export will do."""
        weights = tensors[: self._count]
        if self.watch.results_if_unchanged(weights, tuple) is not None:
            return
        if not all(are_watchable(weights)):
            return
        known = set(self.engine._runner.initializer_names())
        pairs = zip(self._names, weights, strict=True)
        copies = {name: weight.detach().to("cpu", copy=True) for name, weight in pairs if name in known}
        try:
            engine = self.engine.refit(copies, samples=[[one.clone() for one in inputs]], check=self._checks)
        except Error:
            return
        with without_tf32():
            expected = self._function(*tensors)
        if not difference(permuted(engine(*inputs), self._output_orders), expected, self.tolerance):
            self.engine, self.watch = engine, Watch(weights)


class FunctionModule(torch.nn.Module):
    """What the exporter needs of a function of a list of weights and a list of inputs."""

    def __init__(self, function: Callable[..., list[Any]], weights: Mapping[str, Any]) -> None:
        super().__init__()
        self.training = False
        self.function = function
        for name, weight in weights.items():
            self.register_buffer(name, weight.detach())

    def forward(self, *tensors: Any) -> list[Any]:
        return self.function(list(self._buffers.values()), tensors)


def difference(actual: Sequence[Any], expected: Sequence[Any], tolerance: float) -> str | None:
    for ours, theirs in zip(actual, expected, strict=True):
        if len({(one.dtype, one.device, one.is_contiguous()) for one in (ours, theirs)}) > 1:
            return "the engine's result has another type, device or layout"
        if (error := _measure.relative_error(ours, theirs)) > tolerance:
            return f"the engine's result differs by {error:.1e}"
    return None
