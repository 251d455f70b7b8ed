"""Puts what PyTorch demands of a model's inputs into its ONNX graph, as operators of Outpace's own domain."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from onnxscript import evaluator, ir
from onnxscript import opset18 as op
from torch.onnx._internal.exporter._building import OpRecorder
from torch.utils._sympy.printers import PythonPrinter

from .._errors import UnsupportedError
from .branches import Condition, Expression, expression_of
from .guards import Guards, nodes_of
from .numbers import DOUBLE, INT64, in_type, real_quotient, real_remainder

DOMAIN = "ai.outpace"
aten = torch.ops.aten
ASSERTIONS = (aten._assert_async.default, aten._assert_async.msg, aten._assert_scalar.default)
SETTLED = (aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default)

# By the names of SymPy's and PyTorch's functions. Those with more than two operands are applied in turn.
SAME_NAMES = ("Abs", "Add", "And", "Identity", "Max", "Min", "Mul", "Not", "Or", "Pow")
FUNCTIONS = {
    **{name: getattr(op, name) for name in SAME_NAMES},
    **dict.fromkeys(["CeilToInt", "ceiling"], op.Ceil),
    **dict.fromkeys(["CleanDiv", "FloorDiv"], real_quotient),
    **dict.fromkeys(["FloatPow", "PowByNatural"], op.Pow),
    **dict.fromkeys(["FloatTrueDiv", "IntTrueDiv"], op.Div),
    **dict.fromkeys(["FloorToInt", "floor"], op.Floor),
    **dict.fromkeys(["Mod", "PythonMod"], real_remainder),
    **dict.fromkeys(["TruncToFloat", "TruncToInt"], lambda real: op.Cast(op.Cast(real, to=INT64), to=DOUBLE)),
    "Equality": op.Equal,
    "GreaterThan": op.GreaterOrEqual,
    "LessThan": op.LessOrEqual,
    "OpaqueUnaryFn_sqrt": op.Sqrt,
    "RoundToInt": op.Round,
    "StrictGreaterThan": op.Greater,
    "StrictLessThan": op.Less,
    "ToFloat": op.Identity,
    "Unequality": lambda left, right: op.Not(op.Equal(left, right)),
}


def own_node(op_type: str, inputs: Sequence[Any], **attributes: Any) -> Any:
    return ir.node(op_type, inputs, attributes, domain=DOMAIN, version=1)


def drop_assertions_on_shapes(program: Any) -> None:
    """Guards replace the assertions on shapes, and those on types always hold. Those on data remain."""
    for node in nodes_of(program):
        is_scalar = node.target is aten._assert_scalar.default
        if node.target in SETTLED or (is_scalar and not any(map(depends_on_data, node.all_input_nodes))):
            node.graph.erase_node(node)
        elif node.target in ASSERTIONS:
            node.meta.setdefault("val", None)  # which the translation reads


def depends_on_data(node: Any) -> bool:
    """PyTorch may have simplified the node's value by the very assertion, so its sources are asked too."""
    value = node.meta.get("val")
    if node.meta.get("unbacked_bindings"):
        return True
    numbers = value.shape if torch.is_tensor(value) else [value]
    symbolic = [one for one in numbers if isinstance(one, torch.types.py_sym_types)]
    if any(expression_of(one).free_symbols - one.node.shape_env.backed_var_to_val.keys() for one in symbolic):
        return True
    return not torch.is_tensor(value) and any(map(depends_on_data, node.all_input_nodes))


def add_guards(graph: Any, guards: Guards, names: Sequence[str]) -> None:
    """Puts the guards first, so that they refuse a shape before an operator fails on it."""
    values: dict[Expression, Any] = {}
    with evaluator.default_as(recorder := OpRecorder(op, {})):
        for symbol, (place, axis) in guards.axes.items():
            values[symbol] = op.Cast(op.Shape(graph.inputs[place], start=axis, end=axis + 1), to=DOUBLE)
        for condition in guards.conditions:
            symbols = [symbol for symbol in guards.axes if symbol in condition.holds.free_symbols]
            operands = [
                computed(one, values) for one in (sympy.Or(condition.holds, condition.unless), *symbols)
            ]
            message = complaint_of(condition, symbols, guards, names)
            recorder.nodes.append(own_node("Assert", operands, message=message))
    for number, node in enumerate(recorder.nodes):
        node.name = node.outputs[0].name = f"guard:{number}"
    graph.opset_imports.setdefault("", op.version)  # if the guards are its only such nodes
    if len(graph):
        graph.insert_before(graph[0], recorder.nodes)
    else:
        graph.extend(recorder.nodes)


def computed(expression: Expression, values: dict[Expression, Any]) -> Any:
    """In float64, which holds extents exactly. `values` has the extents, and gains each result."""
    if expression in values:
        return values[expression]
    if expression.is_Number:
        return in_type(float(expression), DOUBLE)
    if (function := FUNCTIONS.get(type(expression).__name__)) is None:
        raise UnsupportedError(
            f"the module relies on {expression} of its dynamic extents, which an engine cannot check. "
            "Make that axis static."
        )
    operands = [computed(one, values) for one in expression.args]
    values[expression] = function(*operands) if len(operands) == 1 else functools.reduce(function, operands)
    return values[expression]


def complaint_of(
    condition: Condition, symbols: Sequence[Expression], guards: Guards, names: Sequence[str]
) -> list[str]:
    """An `Assert`'s message, in parts that the extents go between. Raises if the examples fail it."""
    axes = {symbol: (names[place], axis) for symbol, (place, axis) in guards.axes.items()}
    spelled = {
        symbol: sympy.Symbol(f"{name}.shape[{axis}]", integer=True) for symbol, (name, axis) in axes.items()
    }
    text = PythonPrinter().doprint(condition.holds.xreplace(spelled))
    text += f" ({condition.source})" if condition.source else ""
    if not condition.holds.xreplace(guards.examples):
        raise UnsupportedError(
            f"the module can be exported only for {text}. "
            "Give an example of such a shape, or make that axis static."
        )
    parts = [f"axis {axis} of input '{name}' is " for name, axis in (axes[symbol] for symbol in symbols)]
    ending = f", but the module was compiled for {text}. Compile it with an example of this shape"
    return [*parts[:1], *(f" and {part}" for part in parts[1:]), ending]


def make_assertions_needed(model: Any) -> None:
    """Makes the outputs depend on the assertions, which would otherwise be removed as dead code."""
    numbers = itertools.count()
    for graph in (model.graph, *model.functions.values()):
        asserted = [node.outputs[0] for node in graph if (node.domain, node.op_type) == (DOMAIN, "Assert")]
        for place, output in enumerate(graph.outputs if asserted else ()):
            node = own_node("After", [output, *asserted])
            result = node.outputs[0]
            node.name = result.name = f"asserted:{next(numbers)}"
            result.type, result.shape = output.type, output.shape
            graph.append(node)
            graph.outputs[place] = result
        if any(node.domain == DOMAIN for node in graph):
            graph.opset_imports[DOMAIN] = model.opset_imports[DOMAIN] = 1
