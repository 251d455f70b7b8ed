"""Translations of Python's arithmetic on dynamic extents, and on numbers from `item()`.

The exporter's own translations round `//` towards zero, compute in float32, and turn `n * 0.5` into integers.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from onnxscript import ir
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.core import aten_scalar_tensor

from .._errors import UnsupportedError

Number = Any  # one of Python's, or a scalar of the graph
Translation = Callable[..., Any]

DOUBLE, INT64 = ir.DataType.DOUBLE, ir.DataType.INT64
UNROUNDED = "outpace.unrounded"


def is_real(number: Number) -> bool:
    return bool(number.dtype.is_floating_point()) if isinstance(number, ir.Value) else type(number) is float


def in_type(number: Number, dtype: Any) -> Any:
    if not isinstance(number, ir.Value):
        return op.Constant(value=ir.tensor(number, dtype=dtype))
    if UNROUNDED in number.meta:
        return number.meta[UNROUNDED]
    return number if number.dtype == dtype else op.Cast(number, to=dtype)


def rounded(real: Any) -> Any:
    """The translations of tensors' ops expect float32. Further arithmetic goes on from the float64."""
    result = op.Cast(real, to=ir.DataType.FLOAT)
    result.meta[UNROUNDED] = real
    return result


def binary(of_reals: Translation, of_integers: Translation | None) -> Translation:
    def translate(left: Any, right: Any) -> Any:
        if of_integers is None or is_real(left) or is_real(right):
            return rounded(of_reals(in_type(left, DOUBLE), in_type(right, DOUBLE)))
        return of_integers(in_type(left, INT64), in_type(right, INT64))

    return translate


def unary(function: Translation) -> Translation:
    return lambda number: to_real(function)(number) if is_real(number) else function(number)


def comparison(function: Translation) -> Translation:
    def translate(left: Any, right: Any) -> Any:
        dtype = DOUBLE if is_real(left) or is_real(right) else INT64
        return function(in_type(left, dtype), in_type(right, dtype))

    return translate


def to_integer(function: Translation) -> Translation:
    return lambda number: op.Cast(function(in_type(number, DOUBLE)), to=INT64)


def to_real(function: Translation) -> Translation:
    return lambda number: rounded(function(in_type(number, DOUBLE)))


def real_quotient(left: Any, right: Any) -> Any:
    return op.Floor(op.Div(left, right))


def real_remainder(left: Any, right: Any) -> Any:
    return op.Sub(left, op.Mul(real_quotient(left, right), right))


def integer_quotient(left: Any, right: Any) -> Any:
    return op.Div(op.Sub(left, op.Mod(left, right)), right)


def nearest(number: Any, digits: int | None = None) -> Any:
    if digits is not None:
        raise UnsupportedError("a dynamic number cannot be rounded to some digits. Round a tensor instead.")
    return to_integer(op.Round)(number)


def scalar_tensor(
    number: Any, dtype: Any = -1, layout: Any = "", device: Any = "", pin_memory: Any = False
) -> Any:
    """Most ops get a number through this one. A tensor of float64 gets it unrounded."""
    unrounded = number.meta.get(UNROUNDED, number) if isinstance(number, ir.Value) else number
    return aten_scalar_tensor(unrounded, dtype, layout, device, pin_memory)


NUMBERS: dict[Any, Translation] = {
    torch.ops.aten.scalar_tensor.default: scalar_tensor,
    operator.add: binary(op.Add, op.Add),
    operator.sub: binary(op.Sub, op.Sub),
    operator.mul: binary(op.Mul, op.Mul),
    operator.truediv: binary(op.Div, None),
    operator.floordiv: binary(real_quotient, integer_quotient),
    operator.mod: binary(real_remainder, op.Mod),
    operator.pow: binary(op.Pow, op.Pow),
    torch.sym_max: binary(op.Max, op.Max),
    torch.sym_min: binary(op.Min, op.Min),
    operator.abs: unary(op.Abs),
    operator.neg: unary(op.Neg),
    operator.eq: comparison(op.Equal),
    operator.ne: comparison(lambda left, right: op.Not(op.Equal(left, right))),
    operator.ge: comparison(op.GreaterOrEqual),
    operator.gt: comparison(op.Greater),
    operator.le: comparison(op.LessOrEqual),
    operator.lt: comparison(op.Less),
    math.ceil: to_integer(op.Ceil),
    math.floor: to_integer(op.Floor),
    math.trunc: to_integer(op.Identity),
    round: nearest,
    torch.sym_float: to_real(op.Identity),
    torch._sym_sqrt: to_real(op.Sqrt),
}
