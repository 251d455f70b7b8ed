"""Carries a module's writes to its arguments over to the caller's tensors."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from .. import _arrays
from .._errors import BadInputError


def require_writable(inputs: Sequence[Any], written: Sequence[int], names: Sequence[str]) -> None:
    """An engine reads all inputs before it writes any, so what it writes to may not be another input too."""
    for place in written:
        target = inputs[place]
        if not torch.is_tensor(target) and not (isinstance(target, np.ndarray) and target.flags.writeable):
            raise BadInputError(
                f"the module writes to input '{names[place]}', "
                "so that must be a tensor of PyTorch's or a writable NumPy array."
            )
    layouts = {
        place: layout_of(one) if torch.is_tensor(one) else one
        for place, one in enumerate(inputs)
        if torch.is_tensor(one) or isinstance(one, np.ndarray)
    }
    for place in written:
        for other, layout in layouts.items():
            if other != place and np.shares_memory(layouts[place], layout):
                raise BadInputError(
                    f"the module writes to input '{names[place]}', which shares memory with input "
                    f"'{names[other]}'. Give a copy of one of them."
                )


def layout_of(tensor: Any) -> Any:
    """An array at the tensor's addresses. It is never read, so those may be a GPU's."""
    interface = {
        "data": (tensor.data_ptr() or 1, True),
        "shape": tuple(tensor.shape),
        "strides": tuple(stride * tensor.itemsize for stride in tensor.stride()),
        "typestr": f"|V{tensor.itemsize}",
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def write(target: Any, value: Any) -> None:
    if not torch.is_tensor(value) and not isinstance(value, np.ndarray):
        value = torch.from_dlpack(value)
    if torch.is_tensor(target):
        target.detach().copy_(torch.as_tensor(value))
    else:
        target[...] = _arrays.on_host(value)
