"""The conditions on dynamic extents under which an exported graph does what its module does."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.utils import _pytree as pytree
from torch.utils._sympy.numbers import int_oo

from .branches import Branches, Condition, Expression, Extents, expression_of, tests_for_one
from .copies import conditions_of_copies
from .snapshot import restored
from .state import are_close, results_of

Capture = Callable[[], Any]  # gives an `ExportedProgram`
Axes = dict[Expression, tuple[int, int]]  # the input and the axis that each symbol stands for

MOST_FURTHER_TRACES = 7
aten = torch.ops.aten
SQUEEZES = (aten.squeeze, aten.squeeze_, aten.squeeze_copy)


class Guards:
    """Captures a module, and lowers that to `program`. `conditions` that name their source come first."""

    def __init__(
        self, capture: Capture, lower: Callable[[Any], Any], module: Any, tensors: Sequence[Any]
    ) -> None:
        early, late = Branches(), Branches()
        with early.noted():
            self._captured = capture()
        self.axes = axes_of(self._captured)
        self._shapes = shape_env_of(self._captured)
        self.examples = {
            symbol: sympy.Integer(tensors[place].shape[axis]) for symbol, (place, axis) in self.axes.items()
        }
        self._not_empty = early.not_empty
        squeezes = list(self._of_squeezes(module, tensors))
        # The axes that a squeeze removes from the examples. The trace has kept them, so they must be static.
        broken = [one.holds for one in squeezes if not one.holds.xreplace(self.examples)]
        self.squeezed = [self.axes[symbol] for holds in broken for symbol in holds.free_symbols]
        copies = list(conditions_of_copies(self._captured.graph, self.examples))
        captured_fingerprint = fingerprint(self._captured)
        with late.noted():
            self.program = lower(self._captured)

        # Lowering takes longest, so it is repeated only if it too branched on an extent of 1.
        if any(tests_for_one(one.holds) for one in late.conditions):
            found = self._widened(
                early.conditions + late.conditions, lambda: lower(capture()), fingerprint(self.program)
            )
        else:
            found = self._widened(early.conditions, capture, captured_fingerprint) + late.conditions
        found += [
            Condition(sympy.Ne(symbol, 0, evaluate=False), source)
            for symbol, source in self._not_empty.items()
        ]
        found += [*squeezes, *copies, *map(Condition, assumptions(self._shapes))]
        self.conditions = [
            one for one in dict.fromkeys(found) if sympy.Or(one.holds, one.unless) is not sympy.true
        ]

    def _widened(self, taken: Sequence[Condition], trace: Capture, expected: object) -> list[Condition]:
        """Code often asks whether an extent is 1, and then does the same either way.

        So it is traced again with the other answers. Each path with the expected fingerprint is allowed too.
        """
        small = [one.holds for one in taken if tests_for_one(one.holds)]
        tried, same = [sympy.And(*small)], []
        for supposed in itertools.islice(self._suppositions(small), MOST_FURTHER_TRACES):
            if sympy.Or(*tried).xreplace({**self.examples, **supposed}):
                continue
            branches = Branches(supposed)
            try:
                with branches.noted():
                    other = trace()
            except Exception:  # the module's own code may reject that extent
                continue
            path = [one.holds for one in branches.conditions]
            tried.append(sympy.And(*filter(tests_for_one, path)))
            if fingerprint(other) == expected:
                self._not_empty |= branches.not_empty
                same.append(sympy.And(*path, *assumptions(shape_env_of(other))))
        return [Condition(one.holds, one.source, sympy.Or(*same)) for one in taken]

    def _suppositions(self, questions: Sequence[Expression]) -> Iterator[Extents]:
        asked = [one for one in self.axes if any(one in question.free_symbols for question in questions)]
        for count in range(1, len(asked) + 1):
            for symbols in itertools.combinations(asked, count):
                yield {symbol: sympy.Integer(2 if self.examples[symbol] == 1 else 1) for symbol in symbols}

    def _of_squeezes(self, module: Any, tensors: Sequence[Any]) -> Iterator[Condition]:
        """The exporter assumes that `squeeze` removes no dynamic axis, and records no guard for that."""
        for node in nodes_of(self._captured):
            if getattr(node.target, "overloadpacket", None) not in SQUEEZES:
                continue
            shape = node.args[0].meta["val"].shape
            axes = pytree.tree_leaves([*node.args[1:], *node.kwargs.values()]) or range(len(shape))
            for extent in (shape[axis] for axis in axes if shape):
                symbols = expression_of(extent).free_symbols
                if not symbols or not symbols <= self.axes.keys():
                    continue
                is_last = node.graph is self._captured.graph and ends_elementwise(node)
                is_harmless = is_last and node.target is aten.squeeze.default
                if not (is_harmless and self._agrees_at_one(symbols, module, tensors)):
                    yield Condition(sympy.Ne(expression_of(extent), 1), "a squeeze")

    def _agrees_at_one(self, symbols: set[Expression], module: Any, tensors: Sequence[Any]) -> bool:
        """Runs the trace and the module at an extent of 1, since the module may branch on the rank."""
        cut = list(tensors)
        for symbol, (place, axis) in self.axes.items():
            if self._shapes.replace(symbol) in symbols:
                cut[place] = cut[place].split(1, axis)[0]
        try:
            traced = self._captured.module(check_guards=False)
            with restored(module):
                return are_close(results_of(traced, cut), results_of(module, cut))
        except Exception:  # of the module's own code too
            return False


def nodes_of(program: Any) -> list[Any]:
    """The program's nodes, with those of its subgraphs."""
    modules = [one for one in program.graph_module.modules() if isinstance(one, torch.fx.GraphModule)]
    return [node for module in modules for node in module.graph.nodes]


def inputs_of(program: Any) -> list[Any]:
    placeholders = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    return [placeholders[name].meta["val"] for name in program.graph_signature.user_inputs]


def axes_of(program: Any) -> Axes:
    """Reads the original symbols, since `expr` gives one symbol for all axes that proved equal."""
    return {
        extent.node._expr: (place, axis)
        for place, tensor in enumerate(inputs_of(program))
        for axis, extent in enumerate(tensor.shape)
        if isinstance(extent, torch.SymInt)
    }


def shape_env_of(program: Any) -> Any:
    return inputs_of(program)[0].fake_mode.shape_env


def assumptions(shapes: Any) -> list[Expression]:
    """PyTorch's own guards on the inputs' extents. Those on data are asserted in the graph."""
    extents = shapes.backed_var_to_val.keys()
    found = [guard.expr for guard in shapes.guards]
    found += [one.expr for asserts in shapes.deferred_runtime_asserts.values() for one in asserts]
    for symbol in extents:
        bounds = shapes.var_to_range[symbol]
        found += [sympy.Eq(symbol, shapes.replace(symbol)), symbol >= bounds.lower]
        found += [symbol <= bounds.upper] if bounds.upper != int_oo else []
    return [one for one in found if one.free_symbols and one.free_symbols <= extents]


def ends_elementwise(node: Any) -> bool:
    """Whether only elementwise ops follow the node, which mean the same at any rank."""
    return all(
        user.op == "output"
        or (torch.Tag.pointwise in getattr(user.target, "tags", ()) and ends_elementwise(user))
        for user in node.users
    )


def fingerprint(program: Any) -> list[object]:
    """The nodes, shapes and constants. Two programs with equal ones compute the same."""
    shapes = [
        [str(leaf.shape) for leaf in pytree.tree_leaves(node.meta.get("val")) if torch.is_tensor(leaf)]
        for node in nodes_of(program)
    ]
    constants = [
        (one.dtype, one.shape, one.contiguous().view(-1).view(torch.uint8).cpu().numpy().tobytes())
        for one in (program.constants[name] for name in program.graph_signature.lifted_tensor_constants)
    ]
    return [[node.format_node() for node in nodes_of(program)], shapes, constants]
