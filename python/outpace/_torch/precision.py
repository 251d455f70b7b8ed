"""PyTorch's settings for TF32, which it has apart for convolutions, recurrences and products."""

import itertools
from contextlib import ExitStack, suppress
from typing import Any

import torch

from .._build import Options
from .._settings import overridden

AMPERE = 8
HALF_TYPES = ("FLOAT16", "BFLOAT16")
SETTINGS = {
    ("Conv", "ConvTranspose", "DeformConv"): torch.backends.cudnn.conv,
    ("GRU", "LSTM", "RNN"): torch.backends.cudnn.rnn,
    ("Attention", "Einsum", "Gemm", "MatMul"): torch.backends.cuda.matmul,
}


def tf32_allowed() -> tuple[bool, ...]:
    return tuple([setting.fp32_precision == "tf32" for setting in SETTINGS.values()])


def without_tf32() -> ExitStack:
    return overridden(itertools.compress(SETTINGS.values(), tf32_allowed()), fp32_precision="ieee")


def consistent_tf32() -> ExitStack:
    """The exporter reads cuDNN's older, single setting, which raises unless the newer two agree with it."""
    cudnn = torch.backends.cudnn
    with suppress(RuntimeError), overridden([cudnn.conv, cudnn.rnn], fp32_precision="tf32") as undo:
        _ = cudnn.allow_tf32
        return undo.pop_all()
    return overridden([cudnn.conv, cudnn.rnn], fp32_precision="ieee")


def as_exact_as_pytorch(graph: Any, device: Any) -> Options:
    """The options under which an exported graph uses TF32 only where PyTorch may."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device)[0] < AMPERE:
        return {"precision": "fp32"}
    return tf32_where_allowed(graph)


def tf32_where_allowed(graph: Any) -> Options:
    allowed = {op: may for ops, may in zip(SETTINGS, tf32_allowed(), strict=True) for op in ops}
    products = [node for node in graph if node.op_type in allowed]
    exact = [node.name for node in products if not allowed[node.op_type] and not is_half(node.inputs[0])]
    return {"precision": "fp32"} if len(exact) == len(products) else {"precision": "tf32", "pins": exact}


def is_half(value: Any) -> bool:
    """Values inside the translation of one op have no type, so they take their source's."""
    while value.dtype is None and (producer := value.producer()) is not None and producer.inputs:
        value = producer.inputs[0]
    return value.dtype is not None and value.dtype.name in HALF_TYPES
