"""Adds checks for the indices and counts that PyTorch rejects and ONNX's operators take, such as -1."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node, Proxy

from .effects import arguments_of
from .guards import nodes_of

aten = torch.ops.aten

Arguments = dict[str, Any]  # an op's, by name. Computing with their tensors adds nodes to the graph


@torch.library.custom_op("outpace::index", mutates_args=())
def checked_index(indices: torch.Tensor, extent: int) -> torch.Tensor:
    """The indices as int64. PyTorch runs this on small constants, and otherwise it is translated."""
    for index in indices[(indices < 0) | (indices >= extent)].tolist():
        raise IndexError(f"index {index} is out of range; it must be from 0 to {extent - 1}")
    return indices.to(torch.int64, copy=True)


checked_index.register_fake(lambda indices, _: torch.empty_like(indices, dtype=torch.int64))
checked = torch.ops.outpace.index.default


def example_of(tensor: Proxy) -> Any:
    return tensor.node.meta["val"]


def extent_of(tensor: Proxy, axis: int) -> Any:
    shape = example_of(tensor).shape
    extent = shape[axis] if shape else 1
    return extent if isinstance(extent, int) else aten.sym_size.int(tensor, axis % len(shape))


def along_axis(given: Arguments) -> Arguments:
    return {"index": checked(given["index"], extent_of(given["self"], given["dim"]))}


def along_all_axes(given: Arguments) -> Arguments:
    """Along one axis, `take_along_dim` counts from the end."""
    if given["dim"] is not None:
        return {}
    return {"indices": checked(given["indices"], aten.sym_numel.default(given["self"]))}


def embedding(given: Arguments) -> Arguments:
    return {"indices": checked(given["indices"], extent_of(given["weight"], 0))}


def embedding_bag(given: Arguments) -> Arguments:
    offsets = checked(given["offsets"], extent_of(given["indices"], 0) + 1)
    is_sound = (offsets[:1] == 0).all() & (offsets[:-1] <= offsets[1:]).all()
    aten._assert_async.msg(is_sound, "the offsets of embedding_bag must start at 0 and never fall")
    return embedding(given)


def one_hot(given: Arguments) -> Arguments:
    return {"self": checked(given["self"], given["num_classes"])}


def loss(given: Arguments) -> Arguments:
    scores, target = given["self"], given["target"]
    if example_of(target).is_floating_point():
        return {}
    classes = extent_of(scores, min(example_of(scores).dim() - 1, 1))
    if "ignore_index" not in given:
        return {"target": checked(target, classes)}
    is_ignored = target == given["ignore_index"]
    target = checked(target.masked_fill(is_ignored, 0), classes)
    return {"target": target.masked_fill(is_ignored, given["ignore_index"])}


def unpooling(given: Arguments) -> Arguments:
    return {"indices": checked(given["indices"], math.prod(given["output_size"]))}


def probabilities(given: Arguments) -> Arguments:
    for tensor in (given["self"], given["target"]):
        is_sound = ((tensor >= 0) & (tensor <= 1)).all()
        aten._assert_async.msg(is_sound, "binary_cross_entropy takes only numbers from 0 to 1")
    return {}


def not_negative(name: str, message: str) -> Callable[[Arguments], Arguments]:
    def check(given: Arguments) -> Arguments:
        if isinstance(given[name], Proxy) and torch.is_tensor(example_of(given[name])):
            aten._assert_async.msg((given[name] >= 0).all(), message)
        return {}

    return check


# By op. Each check returns the arguments that it replaces.
CHECKS: dict[str, Callable[[Arguments], Arguments]] = {
    **dict.fromkeys(["gather", "scatter", "scatter_add", "scatter_reduce"], along_axis),
    **dict.fromkeys(["index_add", "index_copy", "index_reduce", "index_select"], along_axis),
    **dict.fromkeys(["embedding_bag", "_embedding_bag", "_embedding_bag_forward_only"], embedding_bag),
    **dict.fromkeys(
        ["cross_entropy_loss", "multi_margin_loss", "nll_loss", "nll_loss2d", "nll_loss_nd"], loss
    ),
    **dict.fromkeys(["max_unpool2d", "max_unpool3d"], unpooling),
    "binary_cross_entropy": probabilities,
    "bincount": not_negative("self", "bincount takes no negative number"),
    "embedding": embedding,
    "one_hot": one_hot,
    "repeat_interleave": not_negative("repeats", "repeat_interleave takes no negative count"),
    "take_along_dim": along_all_axes,
}


def add_index_checks(program: Any) -> None:
    """Must run before the decompositions, which turn many of these ops into ones that count from the end."""
    for node in nodes_of(program):
        is_aten = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten"
        if is_aten and (check := CHECKS.get(node.target.overloadpacket.__name__.removesuffix("_"))):
            apply(check, node)
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            module.recompile()


def apply(check: Callable[[Arguments], Arguments], node: Node) -> None:
    given = arguments_of(node.target, node.args, node.kwargs)
    tracer = torch.fx.proxy.GraphAppendingTracer(node.graph)
    with node.graph.inserting_before(node):
        replaced = check(torch.fx.node.map_arg(given, lambda one: Proxy(one, tracer)))
    for name, value in replaced.items():
        value.node.meta |= node.meta | {"val": given[name].meta["val"]}  # with the module that it is in
        if name in node.kwargs:
            node.update_kwarg(name, value.node)
        else:
            node.update_arg(list(given).index(name), value.node)
