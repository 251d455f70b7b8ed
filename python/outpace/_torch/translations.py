"""PyTorch's translations of its ops into ONNX, with ours where those would give another result."""

import functools
from typing import Any

import torch
from onnxscript import ir
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.nn import aten_scaled_dot_product_attention
from torch.onnx._internal.exporter import _core as exporter
from torch.onnx._internal.exporter import _decomp
from torch.onnx._internal.exporter._registration import ONNXRegistry

from .assertions import ASSERTIONS, own_node
from .decompositions import DECOMPOSITIONS
from .indices import checked
from .numbers import NUMBERS

OPSET = 20
aten = torch.ops.aten


def translated(node: Any) -> Any:
    """Adds a node that the exporter has no schema for to the translation under way, and gives its result."""
    exporter.current_tracer.nodes.append(node)
    return node.outputs[0]


def assert_true(condition: Any, message: str = "") -> Any:
    text = f"an assertion of the module failed{': ' if message else ''}{message.removesuffix('.')}"
    return translated(own_node("Assert", [op.Cast(condition, to=ir.DataType.BOOL)], message=[text]))


def index(indices: Any, extent: Any) -> Any:
    extent = op.Constant(value_int=extent) if isinstance(extent, int) else extent
    return translated(own_node("Index", [indices, extent]))


def standard(op_type: str, *inputs: Any, **attributes: Any) -> Any:
    """An operator from a later opset than the exporter's. Outpace takes those at any opset."""
    return translated(ir.node(op_type, inputs, attributes, version=op.version))


def attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    """A query whose keys are all masked gives zeros, as in ONNX's Attention.

    The exporter's own translation would give the mean of the values, or NaN.
    """
    if isinstance(scale, ir.Value) or (scale or 0) < 0:  # the exporter would take its root
        scaled = op.Mul(query, op.CastLike(scale, query))
        scaled.shape, scaled.type = query.shape, query.type
        query, scale = scaled, 1.0
    if attn_mask is None or is_causal or any(len(one.shape) != 4 for one in (query, key, value)):
        return aten_scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
        )
    batch = op.Max(*(op.Shape(one, end=1) for one in (query, key, value)))
    shape = op.Concat(batch, op.Constant(value_ints=[1, 1, 1]), axis=0)
    broadcast = [op.Expand(one, shape) for one in (query, key, value)]
    attributes = {} if scale is None else {"scale": float(scale)}
    return standard("Attention", *broadcast, attn_mask, **attributes)


OURS = {
    **NUMBERS,
    aten.expm1.default: lambda x: standard("Expm1", x),
    aten.log1p.default: lambda x: standard("Log1p", x),
    aten.logcumsumexp.default: lambda x, dim: (
        standard("LogCumSumExp", x, axis=dim) if x.shape else op.Identity(x)
    ),
    aten.scaled_dot_product_attention.default: attention,
    **dict.fromkeys(ASSERTIONS, assert_true),
    checked: index,
}


@functools.cache
def translations() -> Any:
    """`torch.onnx.export` would make these anew for each piece, which takes longer than most pieces do."""
    registry = ONNXRegistry.from_torchlib(opset_version=OPSET)
    for target, function in OURS.items():
        registry.register_op(target, function)
    return registry


def decompositions() -> dict[Any, Any]:
    """The decompositions of the ops that have no translation, or a faulty one."""
    translatable = set(_decomp.get_onnx_implemented_overloads(translations()))
    return {**_decomp.create_onnx_friendly_decomposition_table(translatable), **DECOMPOSITIONS}
