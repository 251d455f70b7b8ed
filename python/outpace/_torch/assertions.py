"""Puts what PyTorch demands of a model's inputs into its ONNX graph, as operators of Outpace's own domain."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from onnxscript import ir, opset18
from torch.utils._sympy.printers import PythonPrinter

from .._errors import UnsupportedError
from .branches import Condition, Expression, expression_of
from .guards import Guards, nodes_of

DOMAIN = "ai.outpace"
aten = torch.ops.aten
ASSERTIONS = (aten._assert_async.default, aten._assert_async.msg, aten._assert_scalar.default)
SETTLED = (aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default)

# By the names of SymPy's and PyTorch's functions. Those with more than two operands are applied in turn.
OPERATORS = {
    "Abs": "Abs",
    "Add": "Add",
    "And": "And",
    "CeilToInt": "Ceil",
    "Equality": "Equal",
    "FloatPow": "Pow",
    "FloatTrueDiv": "Div",
    "FloorToInt": "Floor",
    "GreaterThan": "GreaterOrEqual",
    "Identity": "Identity",
    "IntTrueDiv": "Div",
    "LessThan": "LessOrEqual",
    "Max": "Max",
    "Min": "Min",
    "Mul": "Mul",
    "Not": "Not",
    "OpaqueUnaryFn_sqrt": "Sqrt",
    "Or": "Or",
    "Pow": "Pow",
    "PowByNatural": "Pow",
    "RoundToInt": "Round",
    "StrictGreaterThan": "Greater",
    "StrictLessThan": "Less",
    "ToFloat": "Identity",
    "ceiling": "Ceil",
    "floor": "Floor",
}


def own_node(op_type: str, inputs: Sequence[Any], **attributes: Any) -> Any:
    return ir.node(op_type, inputs, attributes, domain=DOMAIN, version=1)


def drop_assertions_on_shapes(program: Any) -> None:
    """The guards stand in for those, or the types settle them. The ones on data remain."""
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


class GuardWriter:
    """Computes conditions from the inputs' extents, in float64, which holds them exactly."""

    def __init__(self, graph: Any, guards: Guards, names: Sequence[str]) -> None:
        self._inputs = list(graph.inputs)
        self._axes = guards.axes
        self._names = names
        self._values: dict[Expression, Any] = {}
        self.nodes: list[Any] = []

    def add(self, condition: Condition) -> None:
        symbols = [symbol for symbol in self._axes if symbol in condition.holds.free_symbols]
        parts = [f"{' and ' if number else ''}{self._axis(one)} is " for number, one in enumerate(symbols)]
        parts.append(
            f", but the module was compiled for {self.text_of(condition)}. "
            "Compile it with an example of this shape"
        )
        operands = [self._value(one) for one in (sympy.Or(condition.holds, condition.unless), *symbols)]
        self._added(own_node("Assert", operands, message=parts))

    def text_of(self, condition: Condition) -> str:
        spelled = {
            symbol: sympy.Symbol(f"{self._names[place]}.shape[{axis}]", integer=True)
            for symbol, (place, axis) in self._axes.items()
        }
        text = PythonPrinter().doprint(condition.holds.xreplace(spelled))
        return f"{text} ({condition.source})" if condition.source else str(text)

    def _axis(self, symbol: Expression) -> str:
        place, axis = self._axes[symbol]
        return f"axis {axis} of input '{self._names[place]}'"

    def _value(self, expression: Expression) -> Any:
        if expression not in self._values:
            self._values[expression] = self._computed(expression)
        return self._values[expression]

    def _computed(self, expression: Expression) -> Any:
        if expression in self._axes:
            place, axis = self._axes[expression]
            extent = self._op("Shape", self._inputs[place], start=axis, end=axis + 1)
            return self._op("Cast", extent, to=ir.DataType.DOUBLE)
        if expression.is_Number:
            return self._op("Constant", value=ir.tensor(float(expression), dtype=ir.DataType.DOUBLE))
        operands = [self._value(one) for one in expression.args]
        match kind := type(expression).__name__:
            case "Unequality":
                return self._op("Not", self._op("Equal", *operands))
            case "FloorDiv" | "CleanDiv":
                return self._op("Floor", self._op("Div", *operands))
            case "Mod" | "PythonMod":
                quotient = self._op("Floor", self._op("Div", *operands))
                return self._op("Sub", operands[0], self._op("Mul", quotient, operands[1]))
            case "TruncToInt" | "TruncToFloat":
                whole = self._op("Cast", *operands, to=ir.DataType.INT64)
                return self._op("Cast", whole, to=ir.DataType.DOUBLE)
        if kind not in OPERATORS:
            raise UnsupportedError(
                f"the module relies on {expression} of its dynamic extents, which an engine cannot check. "
                "Make that axis static."
            )
        if len(operands) == 1:
            return self._op(OPERATORS[kind], *operands)
        return functools.reduce(functools.partial(self._op, OPERATORS[kind]), operands)

    def _op(self, op_type: str, *inputs: Any, **attributes: Any) -> Any:
        return self._added(ir.node(op_type, inputs, attributes))

    def _added(self, node: Any) -> Any:
        node.name = node.outputs[0].name = f"guard:{len(self.nodes)}"
        self.nodes.append(node)
        return node.outputs[0]


def add_guards(graph: Any, guards: Guards, names: Sequence[str]) -> None:
    """They come first, so that a shape is refused by them and not by an operator that it does not fit."""
    writer = GuardWriter(graph, guards, names)
    for condition in guards.conditions:
        writer.add(condition)
        if not condition.holds.xreplace(guards.examples):
            raise UnsupportedError(
                f"the module can be exported only for {writer.text_of(condition)}. "
                "Give an example of such a shape, or make that axis static."
            )
    graph.opset_imports.setdefault("", opset18.version)  # if the guards are its only such nodes
    if len(graph):
        graph.insert_before(graph[0], writer.nodes)
    else:
        graph.extend(writer.nodes)


def make_assertions_needed(model: Any) -> None:
    """Nodes that lead to no output would be removed."""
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
