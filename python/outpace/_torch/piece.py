"""Consecutive nodes of a graph as a pure function of tensors, and the engine that stands in for them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .._build import Options
from .effects import Effects, Node
from .export import device_of, engine_of, export
from .precision import as_exact_as_pytorch
from .weights import Watch

Order = tuple[int, ...] | None


class Piece:
    """Nodes that write to no tensor from before them.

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
        """It takes the weights, then the inputs."""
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


def permuted(tensors: Sequence[Any], orders: Sequence[Order]) -> list[Any]:
    return [one.permute(order) if order else one for one, order in zip(tensors, orders, strict=True)]


class Exported(torch.nn.Module):
    """A piece that owns its weights, and takes and returns tensors as they lie in memory."""

    def __init__(self, piece: Piece, input_orders: Sequence[Order], output_orders: Sequence[Order]) -> None:
        super().__init__()
        self.training = False
        function = piece.as_function()
        self.compute: Callable[..., list[Any]] = lambda weights, tensors: permuted(
            function(*weights, *permuted(tensors, [inverse(order) for order in input_orders])), output_orders
        )
        for source, weight in piece.weights.items():
            self.register_buffer(source.name, weight.detach())

    def forward(self, *tensors: Any) -> list[Any]:
        return self.compute(list(self._buffers.values()), tensors)


class Converted:
    """Does what a piece does. Its results have the strides of PyTorch's, which later views rely on."""

    def __init__(self, piece: Piece, inputs: Sequence[Any], outputs: Sequence[Any], options: Options) -> None:
        self._input_orders = [memory_order(tensor) for tensor in inputs]
        orders = [memory_order(tensor) for tensor in outputs]
        self._output_orders = [inverse(order) for order in orders]
        tensors = permuted(inputs, self._input_orders)
        model = export(Exported(piece, self._input_orders, orders), tensors).model
        device = device_of([*outputs, *inputs])
        # NumPy leaves a tensor that it read unfit for resizing.
        sample = [tensor.clone() for tensor in tensors]
        chosen: Options = {"device": device, "threads": torch.get_num_threads(), "samples": [sample]}
        if "precision" not in options:
            chosen |= as_exact_as_pytorch(model.graph, device)
        self.engine = engine_of(model, chosen | options)

    def __call__(self, *inputs: Any) -> list[Any]:
        return permuted(self.engine(*permuted(inputs, self._input_orders)), self._output_orders)


class Watched:
    """Takes a piece's weights, then its inputs. Once the weights have changed, it runs the piece in PyTorch.

    It looks right before the engine runs, since the graph itself may write to them, through an argument
    that shares their memory.
    """

    def __init__(self, piece: Piece, converted: Converted) -> None:
        self.__name__ = "outpace_engine"
        self._converted = converted
        self._function = piece.as_function()
        self._count = len(piece.weights)
        self.watch = Watch(list(piece.weights.values()))

    def __call__(self, *tensors: Any) -> Sequence[Any]:
        if self.watch.are_unchanged(tensors[: self._count]):
            return self._converted(*tensors[self._count :])
        return self._function(*tensors)
