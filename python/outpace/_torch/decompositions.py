"""Ops whose translation by PyTorch's exporter gives another result than the op, written in ops that are safe.

A function that returns `NotImplemented` leaves that call to the exporter's translation.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # defines the ops of quantized_decomposed

from .._errors import UnsupportedError

aten = torch.ops.aten
Decomposition = Callable[..., Any]

DECOMPOSITIONS: dict[Any, Decomposition] = {
    # PyTorch has these itself, but its exporter prefers translations that overflow or mistake NaN.
    op: torch._decomp.decomposition_table[op]
    for op in (aten.logaddexp.default, aten.logaddexp2.default, aten.logit.default, aten.xlogy.Tensor)
}
DECOMPOSITIONS[aten.special_expm1.default] = aten.expm1.default  # the exporter does not promote its integers


def decomposes(*ops: Any) -> Callable[[Decomposition], Decomposition]:
    def register(function: Decomposition) -> Decomposition:
        DECOMPOSITIONS.update(dict.fromkeys(ops, function))
        return function

    return register


def in_floats(function: Decomposition) -> Decomposition:
    """Computes in float32 at least, as PyTorch's kernels do. Operands may be numbers."""

    @functools.wraps(function)
    def widened(*operands: Any) -> Any:
        dtype = torch.result_type(operands[0], operands[-1])
        dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
        return function(*as_tensors(operands, torch.promote_types(dtype, torch.float32))).to(dtype)

    return widened


def as_tensors(operands: Sequence[Any], dtype: Any) -> list[Any]:
    device = next(one.device for one in operands if torch.is_tensor(one))
    return [
        one.to(dtype) if torch.is_tensor(one) else torch.scalar_tensor(one, dtype=dtype, device=device)
        for one in operands
    ]


@decomposes(aten.log_sigmoid.default)
def log_sigmoid(x: Any) -> Any:
    return -torch.nn.functional.softplus(-x)


@decomposes(aten.sign.default)
def sign(x: Any) -> Any:
    """PyTorch's sign of NaN is 0, and ONNX's is NaN."""
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype) if x.is_floating_point() else NotImplemented


@decomposes(aten.signbit.default)
def signbit(x: Any) -> Any:
    return (x < 0) | (1 / x < 0) if x.is_floating_point() else NotImplemented


@decomposes(aten.heaviside.default)
def heaviside(x: Any, at_zero: Any) -> Any:
    return torch.where(x == 0, at_zero, (x > 0).to(x.dtype))


@decomposes(aten.atan2.default)
@in_floats
def atan2(y: Any, x: Any) -> Any:
    slope = torch.where(y.abs() == x.abs(), (x != 0).to(x.dtype), y.abs() / x.abs())
    angle = torch.where(signbit(x), math.pi - slope.atan(), slope.atan())
    return torch.where(signbit(y), -angle, angle)


def overshoots(rest: Any, divisor: Any) -> Any:
    """Whether the quotient that left `rest` was rounded up."""
    return (rest != 0) & ((rest < 0) != (divisor < 0))


@in_floats
def floored_quotient(x: Any, divisor: Any) -> Any:
    """`1 // 0.1` is 9, although `1 / 0.1` rounds to 10."""
    rest = x.fmod(divisor)
    quotient = ((x - rest) / divisor).round() - overshoots(rest, divisor).to(x.dtype)
    return torch.where(divisor == 0, x / divisor, quotient)


@in_floats
def floored_remainder(x: Any, divisor: Any) -> Any:
    rest = x.fmod(divisor)
    return torch.where(overshoots(rest, divisor), rest + divisor, rest)


@decomposes(aten.floor_divide.default)
def floor_divide(x: Any, divisor: Any) -> Any:
    return floored_quotient(x, divisor) if torch.result_type(x, divisor).is_floating_point else NotImplemented


@decomposes(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def remainder(x: Any, divisor: Any) -> Any:
    is_real = torch.result_type(x, divisor).is_floating_point
    return floored_remainder(x, divisor) if is_real else NotImplemented


@decomposes(aten.div.Tensor_mode, aten.div.Scalar_mode)
def divide(x: Any, divisor: Any, *, rounding_mode: str | None = None) -> Any:
    """The exporter would divide integers in float32."""
    dtype = torch.result_type(x, divisor)
    if rounding_mode is None or (dtype.is_floating_point and rounding_mode == "trunc"):
        return NotImplemented
    if dtype.is_floating_point:
        return floored_quotient(x, divisor)
    x, divisor = as_tensors((x, divisor), dtype)
    return torch.floor_divide(x if rounding_mode == "floor" else x - x.fmod(divisor), divisor)


def added_product(product: Decomposition) -> Decomposition:
    """With a `beta` of 0, the first operand is often uninitialized."""

    def add(_: Any, left: Any, right: Any, *, beta: float = 1, alpha: float = 1) -> Any:
        return product(left, right) * alpha if beta == 0 else NotImplemented

    return add


DECOMPOSITIONS[aten.addbmm.default] = added_product(lambda left, right: torch.bmm(left, right).sum(0))
DECOMPOSITIONS[aten.addmm.default] = added_product(torch.mm)
DECOMPOSITIONS[aten.addmv.default] = added_product(torch.mv)
DECOMPOSITIONS[aten.baddbmm.default] = added_product(torch.bmm)


@decomposes(aten.scaled_dot_product_attention.default)
def attention(
    query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0, *more: Any, **named: Any
) -> Any:
    """The exporter ignores `dropout_p`."""
    if not dropout_p:
        return NotImplemented
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        attn_mask = attn_mask.to(query.dtype).log()
    return aten._scaled_dot_product_attention_math(query, key, value, attn_mask, dropout_p, *more, **named)[0]


@decomposes(aten.cross_entropy_loss.default)
def cross_entropy(*arguments: Any, **named: Any) -> Any:
    """The exporter ignores `label_smoothing`."""
    return aten.cross_entropy_loss.default._op_dk(
        torch._C.DispatchKey.CompositeImplicitAutograd, *arguments, **named
    )


@decomposes(aten.scatter_reduce.two)
def scatter_reduce(
    x: Any, dim: int, index: Any, updates: Any, reduce: str, *, include_self: bool = True
) -> Any:
    """For a mean, the exporter would keep the last update."""
    if reduce != "mean":
        return NotImplemented
    sums = x.scatter_reduce(dim, index, updates, "sum", include_self=include_self)
    counts = torch.full_like(x, include_self, dtype=torch.int64).scatter_add(
        dim, index, torch.ones_like(index)
    )
    return sums / counts.clamp(min=1) if x.is_floating_point() else (sums // counts.clamp(min=1)).to(x.dtype)


def average_pool(op: Any, axes: int) -> Decomposition:
    def pool(
        x: Any,
        kernel: Sequence[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] | int = 0,
        ceil_mode: bool = False,
        _count_include_pad: bool = True,
        divisor: int | None = None,
    ) -> Any:
        if divisor is None:
            return NotImplemented
        if ceil_mode:
            raise UnsupportedError("an average pool cannot have both divisor_override and ceil_mode.")
        return op(x, kernel, stride, padding) * (math.prod(kernel) ** (axes // len(kernel)) / divisor)

    return pool


DECOMPOSITIONS[aten.avg_pool2d.default] = average_pool(aten.avg_pool2d.default, 2)
DECOMPOSITIONS[aten.avg_pool3d.default] = average_pool(aten.avg_pool3d.default, 3)


@decomposes(aten.as_strided.default)
def as_strided(x: Any, size: Sequence[int], stride: Sequence[int], offset: int | None = None) -> Any:
    """The exporter counts in row-major order, from the tensor's first element."""
    if x.is_contiguous() and (offset is None or x.storage_offset() == 0):
        return NotImplemented
    dense = x.permute(sorted(range(x.dim()), key=lambda axis: -x.stride(axis)))
    if not dense.is_contiguous() or (offset is not None and offset < x.storage_offset()):
        raise UnsupportedError("as_strided reaches memory outside its tensor. Make that tensor contiguous.")
    return dense.clone().as_strided(size, stride, None if offset is None else offset - x.storage_offset())


@decomposes(aten.multinomial.default)
def multinomial(weights: Any, count: int, replacement: bool = False, **_: Any) -> Any:
    """The exporter always draws with replacement. This is the exponential form of Gumbel's top-k trick."""
    if replacement or count == 1:
        return NotImplemented
    return (weights / -torch.rand_like(weights, dtype=torch.float32).log()).topk(count).indices


@decomposes(aten.hamming_window.default)
def hamming_window(length: int, **kind: Any) -> Any:
    """ONNX's HammingWindow has other coefficients."""
    if length == 1:
        return torch.ones(1, **kind)
    return 0.08 + 0.92 * torch.hann_window(length, **kind)


@decomposes(aten._upsample_bicubic2d_aa.default, aten._upsample_bilinear2d_aa.default)
def antialiased(x: Any, size: Sequence[int], align_corners: bool, *scales: float | None) -> Any:
    """The exporter takes the ratio of the extents for the scale."""
    for before, after, scale in zip(x.shape[2:], size, scales, strict=False):
        if scale is not None and not align_corners and before * scale != after:
            raise UnsupportedError(
                "with antialias, a scale_factor must give whole extents. Give the size instead."
            )
    return NotImplemented


def clamped(quantize: Any) -> Decomposition:
    """The exporter saturates at the limits of the type, and ignores narrower ones."""

    def within_limits(*arguments: Any) -> Any:
        *operands, least, most, dtype = arguments
        limits = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype)
        if not torch.is_tensor(least) and (least, most) == (limits.min, limits.max):
            return NotImplemented
        return quantize(*operands, int(limits.min), int(limits.max), dtype).clamp(least, most)

    return within_limits


per_tensor = torch.ops.quantized_decomposed.quantize_per_tensor
per_channel = torch.ops.quantized_decomposed.quantize_per_channel
DECOMPOSITIONS.update(
    {op: clamped(op) for op in (per_tensor.default, per_tensor.tensor, per_channel.default)}
)
DECOMPOSITIONS[per_tensor.tensor2] = clamped(per_tensor.tensor)


@decomposes(aten.special_erfcx.default)
def erfcx(_: Any) -> Any:
    raise UnsupportedError("special.erfcx is not implemented.")
