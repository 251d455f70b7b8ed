"""What each node of a graph from Dynamo does, found by running the graph on tensors without data."""

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from .._errors import UnsupportedError

Node = Any
Storage = int

NEEDS_GRADIENT = "it needs a gradient, which torch.no_grad() would spare"
KNOWN_TYPES = (bool, int, float, torch.dtype, torch.device)
EXPORTED_NAMESPACES = ("aten", "prim", "prims", "torchvision")
# Function transforms, which change the meaning of the ops between their calls.
MODAL_MODULES = ("torch._functorch", "torch._C._functorch", "torch.autograd.forward_ad")


@dataclasses.dataclass
class Effects:
    """`value` is the node's result without data. `obstacle` says why it must stay in PyTorch, if it must."""

    value: Any = None
    obstacle: str | None = None
    device: Any = None  # None if it fits any device
    created: set[Storage] = dataclasses.field(default_factory=set)
    written: set[Storage] = dataclasses.field(default_factory=set)
    is_known: bool = False  # a size or the like, which the shapes decide
    is_view: bool = False
    returns: Node | None = None  # the argument that an in-place op gives back

    @property
    def computes(self) -> bool:
        return bool(self.created or self.written)


def tensors_in(nest: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(nest) if isinstance(leaf, torch.Tensor)]


def storages_in(nest: Any) -> set[Storage]:
    return {tensor.untyped_storage()._cdata for tensor in tensors_in(nest) if torch._C._has_storage(tensor)}


def is_plain(tensor: Any) -> bool:
    ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return ordinary and not tensor.is_nested and (tensor.is_cpu or tensor.is_cuda)


def effects_of(module: Any, inputs: Sequence[Any]) -> dict[Node, Effects]:
    """Raises if the graph as a whole must stay in PyTorch."""
    if not all(map(is_plain, tensors_in(list(inputs)))):
        raise UnsupportedError("an input is not a plain tensor on the CPU or a GPU")
    for node in module.graph.nodes:
        if (getattr(node.target, "__module__", None) or "").startswith(MODAL_MODULES):
            raise UnsupportedError("it transforms functions, as vmap does")
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True, static_shapes=True)
    fakes = [mode.from_tensor(value) if isinstance(value, torch.Tensor) else value for value in inputs]
    fake_run = FakeRun(module)
    with restored_modes(), mode:
        fake_run.run(*fakes)
    return fake_run.effects


def restored_modes() -> ExitStack:
    """A graph may end in another mode than it began in."""
    stack = ExitStack()
    stack.callback(torch.set_grad_enabled, torch.is_grad_enabled())
    for kind in ("cpu", "cuda"):
        stack.callback(torch.set_autocast_enabled, kind, torch.is_autocast_enabled(kind))
        stack.callback(torch.set_autocast_dtype, kind, torch.get_autocast_dtype(kind))
    return stack


class Recorder(TorchDispatchMode):
    """Notes what the schemas of the dispatched operators tell."""

    def __init__(self, effects: Effects) -> None:
        super().__init__()
        self._effects = effects

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = arguments_of(op, args, kwargs)
        written = written_by(op, given)
        if given.get("training") or given.get("use_input_stats"):  # norms' schemas omit these writes
            written += [given.get("running_mean"), given.get("running_var")]
        self._effects.written |= storages_in(written)
        self._effects.obstacle = self._effects.obstacle or obstacle_of_op(op, given)
        return op(*args, **(kwargs or {}))


def arguments_of(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> dict[str, Any]:
    """An op's arguments by name, with the defaults filled in."""
    defaults = {one.name: one.default_value for one in op._schema.arguments}
    return {**defaults, **dict(zip(defaults, args, strict=False)), **(kwargs or {})}


def written_by(op: Any, given: Mapping[str, Any]) -> list[Any]:
    return [given[one.name] for one in op._schema.arguments if one.alias_info and one.alias_info.is_write]


def draws(op: Any, given: Mapping[str, Any]) -> bool:
    switches = [given[name] for name in ("train", "training", "dropout_p", "dropout") if name in given]
    return torch.Tag.nondeterministic_seeded in op.tags and all(on is None or on for on in switches)


def obstacle_of_op(op: Any, given: Mapping[str, Any]) -> str | None:
    if draws(op, given):
        return "it draws random numbers"
    if torch.Tag.inplace_view in op.tags:
        return "it changes a tensor's shape in place"
    if op.namespace not in EXPORTED_NAMESPACES:
        return "it is a custom operator"
    return None


class FakeRun(torch.fx.Interpreter):
    def __init__(self, module: Any) -> None:
        super().__init__(module, garbage_collect_values=False)  # so that no two storages share an address
        self.effects: dict[Node, Effects] = {}

    def run_node(self, node: Node) -> Any:
        effects = self.effects[node] = Effects()
        arguments = [self.env[source] for source in node.all_input_nodes]
        if node.op in ("placeholder", "get_attr", "output"):
            effects.value = super().run_node(node)
            effects.obstacle = "it is a constant of the graph"
        elif node.op == "call_module" or isinstance(node.target, torch._ops.HigherOrderOperator):
            effects.value = super().run_node(node)
            effects.obstacle = "it holds a graph or a kernel of its own"
            effects.written = storages_in(arguments)
        else:
            with Recorder(effects):
                effects.value = super().run_node(node)
            self._classify(node, effects, arguments)
        return effects.value

    def _classify(self, node: Node, effects: Effects, arguments: list[Any]) -> None:
        results, read = storages_in(effects.value), storages_in(arguments)
        effects.created = results - read
        effects.written &= read
        if effects.written:
            effects.returns = next(
                (one for one in node.all_input_nodes if self.env[one] is effects.value), None
            )
        elif is_item(node, self.effects):
            effects.is_view = not self.effects[node.args[0]].created
        else:
            effects.is_view = bool(results) and not effects.created
        leaves = pytree.tree_leaves(
            tuple(effects.value) if type(effects.value) is torch.Size else effects.value
        )
        effects.is_known = bool(leaves) and all(isinstance(leaf, KNOWN_TYPES) for leaf in leaves)
        tensors = tensors_in([effects.value, arguments])
        # PyTorch lets a scalar on the host join tensors on any device.
        devices = {tensor.device for tensor in tensors if tensor.dim() > 0 or tensor.device.type != "cpu"}
        effects.device = next(iter(devices), None)
        effects.obstacle = effects.obstacle or self._obstacle(node, effects, tensors, devices)
        if effects.created and results & read:
            effects.obstacle = effects.obstacle or "some of its results share memory with its inputs"

    def _obstacle(self, node: Node, effects: Effects, tensors: list[Any], devices: set[Any]) -> str | None:
        values = [effects.value, *(self.env[source] for source in node.all_input_nodes)]
        extents = [extent for tensor in tensors for extent in tensor.shape]
        if any(isinstance(one, torch.types.py_sym_types) for one in pytree.tree_leaves([values, extents])):
            return "a size or a number depends on data"
        if effects.is_known:
            return None if node.all_input_nodes else "it reads or changes a setting"
        if not tensors_in(effects.value) and not effects.written:
            return "it changes a setting or has another side effect"
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            return NEEDS_GRADIENT
        if len(devices) > 1:
            return "it moves data between devices"
        if any(tensor.is_complex() or tensor.layout != torch.strided for tensor in tensors):
            return "it has complex or sparse tensors"
        return None


def is_item(node: Node, effects: Mapping[Node, Effects]) -> bool:
    """Whether the node picks one of the results of an op that has several."""
    source = node.args[0] if node.target is operator.getitem else None
    return isinstance(source, torch.fx.Node) and isinstance(effects[source].value, tuple | list)
