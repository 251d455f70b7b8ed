"""Notes the branches that a trace takes on dynamic extents.

PyTorch's own record does not serve. It mixes a module's branches with those by which an op picks a memory
layout or a kernel, which would tie most models to a batch of 1, or forbid it. And once it knows an answer,
it does not note the same question from elsewhere.
"""

import dataclasses
import inspect
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

import sympy
import torch
from torch._export import non_strict_utils
from torch.fx.experimental.sym_node import SymNode

Expression = Any  # of SymPy
Extents = Mapping[Expression, int]

TORCH_FOLDER = f"{Path(torch.__file__).parent}/"

# PyTorch simplifies these methods of a symbolic number as if no extent could be 0.
COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ge", "gt", "le", "lt", "ne")}
COMPARISONS |= {"sym_max": max, "sym_min": min}
# The files whose frames lie between such a method and the code that uses it.
OPERATOR_FILES = (__file__, torch.__file__, inspect.getfile(SymNode), inspect.getfile(non_strict_utils))

# Ops, and functions of PyTorch's, whose branches change neither the values nor the shape of their results.
INDIFFERENT = frozenset(
    """
    _reshape_copy _to_copy _unsafe_view clone contiguous copy copy_ flatten reshape reshape_as to
    unflatten view view_as
    addmm baddbmm bilinear bmm einsum linear matmul mm outer scaled_dot_product_attention tensordot
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d convolution
    group_norm layer_norm native_batch_norm native_group_norm native_layer_norm rms_norm
    gru gru_impl lstm lstm_impl pixel_shuffle pixel_unshuffle
    are_strides_like_channels_last_or_false compute_elementwise_output_logical_to_physical_perm div_rtn
    is_channels_last_contiguous is_contiguous is_contiguous_for_memory_format suggest_memory_format
    """.split()  # noqa: SIM905 (a list would take a line for each)
)
# The same holds for what ops with these beginnings ask from C++, though not for their decompositions.
NATIVELY_INDIFFERENT = ("adaptive_", "avg_pool", "batch_norm", "instance_norm", "max_pool", "upsample_")


@dataclasses.dataclass(frozen=True)
class Condition:
    holds: Expression
    source: str | None = None  # the file and line that asked
    unless: Expression = sympy.false  # where it need not hold


class Branches:
    """The conditions under which a trace takes the path that it took.

    Whether an extent is 0 or 1 is answered as for the extents `supposed`, and is kept from PyTorch, so that
    the traced graph does not rely on the answer.
    """

    def __init__(self, supposed: Extents | None = None) -> None:
        self._supposed = supposed or {}
        self._taken: dict[Expression, Condition] = {}
        self.not_empty: dict[Expression, str | None] = {}  # extents, and the line that relies on that

    @property
    def conditions(self) -> list[Condition]:
        return list(self._taken.values())

    @contextmanager
    def noted(self) -> Iterator[None]:
        guard_bool, attention = SymNode.guard_bool, torch.nn.functional.scaled_dot_product_attention

        def decide(node: Any, file: str, line: int) -> bool:
            answer = self._answer(node, is_native=bool(file))
            return guard_bool(node, file, line) if answer is None else answer

        def attend(*unnamed: Any, **named: Any) -> Any:
            """`is_causal=n > 1 and ...` is symbolic where it is false, which PyTorch would reject."""
            if "is_causal" in named:
                named["is_causal"] = bool(named["is_causal"])
            return attention(*unnamed, **named)

        comparisons: dict[str, Any] = {name: self._comparison(name) for name in COMPARISONS}
        with (
            mock.patch.multiple(SymNode, guard_bool=decide, guard_size_oblivious=decide, **comparisons),
            mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", attend),
            mock.patch.object(torch.Tensor, "contiguous", contiguous),
        ):
            yield

    def _comparison(self, name: str) -> Callable[[Any, Any], Any]:
        method = getattr(SymNode, name)

        def compare(left: Any, right: Any) -> Any:
            result = method(left, right)
            if not is_asked_by_module(name):
                return result
            examples, symbols = (
                left.shape_env.backed_var_to_val,
                left.expr.free_symbols | right.expr.free_symbols,
            )
            for symbol in symbols if symbols <= examples.keys() else ():
                empty = {**examples, symbol: sympy.Integer(0)}
                if not agrees_at(empty, COMPARISONS[name], left.expr, right.expr, result.expr):
                    self.not_empty.setdefault(symbol, calling_line())
            return result

        return compare

    def _answer(self, node: Any, is_native: bool) -> bool | None:
        """Decides a branch and records it. None leaves that to PyTorch, which then assumes the answer."""
        question, shapes = node.expr, node.shape_env
        if not is_undecided(question, shapes):
            return None
        answer = bool(question.xreplace(shapes.backed_var_to_val))
        if is_indifferent(is_native) and not (answer and ties_axes(question)):
            return answer
        is_small = tests_for_one(question)
        if is_small:
            answer = bool(question.xreplace({**shapes.backed_var_to_val, **self._supposed}))
        holds = question if answer else sympy.Not(question)
        self._taken.setdefault(holds, Condition(holds, calling_line()))
        return answer if is_small else None


def contiguous(tensor: Any, **named: Any) -> Any:
    """`Tensor.contiguous` that is traced even where it copies nothing, since at another extent it may."""
    result = torch._C.TensorBase.contiguous(tensor, **named)
    caller = next(frame for frame in stack() if frame.f_code.co_filename != __file__)
    if result is tensor and not is_pytorchs(caller):
        return torch.ops.aten.contiguous(torch.ops.aten.alias(tensor), **named)
    return result


def expression_of(number: Any) -> Expression:
    return number.node.expr if isinstance(number, torch.types.py_sym_types) else sympy.sympify(number)


def is_asked_by_module(comparison: str) -> bool:
    """Whether the module's code compares, and not an op. `max` and `min` arrive through function modes."""
    modes = ("__torch_function__", "handle_torch_function") if comparison.startswith("sym_") else ()
    codes = (frame.f_code for frame in stack())
    caller = next(one for one in codes if one.co_filename not in OPERATOR_FILES and one.co_name not in modes)
    return not caller.co_filename.startswith(TORCH_FOLDER)


def agrees_at(extents: Extents, function: Callable[[Any, Any], Any], *terms: Expression) -> bool:
    """Whether the last term is the function of the other two."""
    try:
        left, right, result = (term.xreplace(extents) for term in terms)
        return bool(function(left, right) == result)
    except (TypeError, ZeroDivisionError):  # a quotient has no value there
        return False


def is_undecided(question: Expression, shapes: Any) -> bool:
    """Whether a condition is on the inputs' extents, in an export, and not implied by what is known."""
    return bool(
        shapes.prefer_deferred_runtime_asserts_over_guards
        and question.free_symbols
        and question.free_symbols <= shapes.backed_var_to_val.keys()
        and not shapes._suppress_guards_tls()
        and shapes._maybe_evaluate_static(question) is None
    )


def tests_for_one(question: Expression) -> bool:
    """Whether a condition compares with 0, 1 or 2, as `n == 1`, `n > 1` and `n < 2` do."""
    return bool(question.is_Relational) and any(side in (0, 1, 2) for side in question.args)


def ties_axes(question: Expression) -> bool:
    """Whether a condition equates different axes, as broadcasting does and comparing strides does not."""
    if not isinstance(question, sympy.Eq):
        return False
    left, right = (side.free_symbols for side in question.args)
    return bool(left and right and not left & right)


def stack() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_pytorchs(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith((TORCH_FOLDER, __file__))


def is_indifferent(is_native: bool) -> bool:
    # A module may branch on `is_contiguous`, though mostly that is only to call `contiguous`.
    caller = next(frame.f_code for frame in stack() if not is_pytorchs(frame))
    if "is_contiguous" in caller.co_names and {*running_ops()} & INDIFFERENT == {"is_contiguous"}:
        return "contiguous" in caller.co_names
    # `contiguous` asks from C++ before it dispatches any op, so only its caller is on the stack.
    asking = next(frame.f_code for frame in stack() if frame.f_code.co_filename != __file__)
    if is_native and asking.co_filename.startswith(TORCH_FOLDER) and "contiguous" in asking.co_names:
        return True
    return any(
        name in INDIFFERENT or (is_native and name.startswith(NATIVELY_INDIFFERENT)) for name in running_ops()
    )


def running_ops() -> Iterator[str]:
    """The names of the ops and of PyTorch's functions that are under way."""
    for frame in stack():
        file, name = frame.f_code.co_filename, frame.f_code.co_name
        if not file.startswith(TORCH_FOLDER):
            continue
        if name in ("__torch_dispatch__", "__torch_function__"):
            name = getattr(frame.f_locals.get("func"), "__name__", "")
        elif file == torch._ops.__file__:
            name = getattr(frame.f_locals.get("self"), "__name__", "")
        yield name.partition(".")[0]


def calling_line() -> str | None:
    """The innermost line of the module's own code, if that is running."""
    for frame in stack():
        file = frame.f_code.co_filename
        if frame.f_globals.get("__package__") == __package__:
            if frame.f_globals["__name__"] != __name__:
                return None
        elif not file.startswith((TORCH_FOLDER, "<eval_with_key>")):
            return f"{Path(file).name}:{frame.f_lineno}"
    return None
