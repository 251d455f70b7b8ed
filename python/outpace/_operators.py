"""Custom operators written in Python."""

import contextlib
import dataclasses
import importlib
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _core
from ._errors import BadInputError, OperatorFailure

Function = Callable[..., Any]


class TensorInfo(NamedTuple):
    """A tensor's type and shape. `value` is there for the inputs among an operator's `shape_inputs`."""

    dtype: Any
    shape: tuple[int, ...]
    value: NDArray[Any] | None = None


@dataclasses.dataclass(frozen=True)
class Operator:
    """A custom operator, for `compile(operators=...)`. It needs one of `numpy`, `torch` and `cuda`.

    Each function gets the node's attributes by keyword, and None for an input that the node omits.

    Attributes:
        domain: As in the model, where "" is ONNX's own.
        name: The node's operator type.
        infer: From a TensorInfo for each input to one for each output. By default each is like input 0.
        numpy: From NumPy arrays to an array or a tuple of them. A GPU engine copies to the host and back.
        torch: The same with PyTorch's tensors, on the engine's device and in its stream.
        cuda: Takes a list of inputs, a list of outputs to fill, both of DeviceView, and a stream's handle.
        shape_inputs: The positions of the inputs whose values `infer` needs.
    """

    domain: str
    name: str
    _: dataclasses.KW_ONLY
    infer: Function | None = None
    numpy: Function | None = None
    torch: Function | None = None
    cuda: Function | None = None
    shape_inputs: Sequence[int] = ()


class Memory(NamedTuple):
    """A tensor as the binding describes it. `array` is None if there is nothing to read."""

    dtype: str
    shape: tuple[int, ...]
    address: int
    array: Any


class DeviceView:
    """A dense tensor in the engine's GPU memory, for DLPack and CUDA's array interface.

    It is valid only for work that the operator's function puts into the stream before it returns.
    """

    def __init__(self, memory: Memory, gpu: int) -> None:
        self.dtype, self.shape, self.address, self._array = memory
        self._gpu = gpu

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        if self._array is None:
            raise BufferError("an empty tensor has no memory to share")
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _arrays.CUDA_DEVICES[0], self._gpu

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        address = 0 if self._array is None else self.address
        return {
            "shape": self.shape,
            "typestr": np.dtype(self.dtype).str,
            "data": (address, False),
            "version": 3,
        }


class Call(NamedTuple):
    inputs: list[Memory | None]
    outputs: list[Memory | None]
    attributes: dict[str, Any]
    stream: int
    gpu: int


def register(options: _core.Options, definition: Operator) -> None:
    """The library refers to `definition` weakly, since it would hide a cycle from the collector."""
    if not isinstance(definition, Operator):
        raise BadInputError(f"`operators` is a list of outpace.Operator, and {definition!r} is not one.")
    if not all(isinstance(position, int) and 0 <= position < 64 for position in definition.shape_inputs):
        raise BadInputError(f"the `shape_inputs` of '{definition.name}' must be positions from 0 to 63.")
    reference = weakref.ref(definition)
    options.custom_operator(
        definition.domain,
        definition.name,
        sum(1 << position for position in set(definition.shape_inputs)),
        callback(reference, definition.infer and infer_outputs),
        callback(reference, run_numpy if definition.numpy else definition.torch and run_torch),
        callback(reference, run_cuda if definition.cuda else definition.torch and run_torch),
    )


def callback(reference: weakref.ref[Operator], step: Function | None) -> Function | None:
    if step is None:
        return None

    def call(inputs: list[Any], outputs: list[Any], attributes: dict[str, Any], stream: int, gpu: int) -> Any:
        try:
            values = {
                name: copy_of(Memory(*value)) if isinstance(value, tuple) else value
                for name, value in attributes.items()
            }
            return step(reference(), Call(memories(inputs), memories(outputs), values, stream, gpu))
        except BaseException as error:
            raise OperatorFailure(error) from None

    return call


def memories(described: list[Any]) -> list[Memory | None]:
    return [item and Memory(*item) for item in described]


def type_name(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    return name if name in _core.TYPES else np.dtype(dtype).name


def copy_of(memory: Memory) -> NDArray[Any]:
    """A copy, since an array may outlive the call, if only in a traceback."""
    if memory.array is None:
        bits = np.empty(memory.shape, np.uint16 if memory.dtype == "bfloat16" else np.uint8)
        return bits.astype(memory.dtype) if is_in_numpy(memory) else _arrays.from_bits(bits, memory.dtype)
    array: NDArray[Any] = memory.array.copy()
    return array if is_in_numpy(memory) else _arrays.from_bits(array, memory.dtype)


def is_in_numpy(memory: Memory) -> bool:
    return _core.TYPES[memory.dtype] < _core.TYPES["bfloat16"]


def infer_outputs(definition: Operator, call: Call) -> list[tuple[int, list[int]] | None]:
    def info(position: int, memory: Memory) -> TensorInfo:
        value = copy_of(memory) if position in definition.shape_inputs else None
        return TensorInfo(memory.dtype, memory.shape, value)

    assert definition.infer is not None
    inputs = [memory and info(position, memory) for position, memory in enumerate(call.inputs)]
    result = definition.infer(*inputs, **call.attributes)
    outputs = [result] if isinstance(result, TensorInfo) else result
    if not isinstance(outputs, list | tuple) or not all(
        isinstance(one, TensorInfo | None) for one in outputs
    ):
        raise BadInputError(f"`infer` must return a TensorInfo or a list of them, not {result!r}.")
    return [
        one and (_core.TYPES[type_name(one.dtype)], list(map(operator.index, one.shape))) for one in outputs
    ]


def paired(outputs: list[Memory | None], returned: Any) -> list[tuple[Memory, Any]]:
    """The outputs that have memory, each with its result."""
    results = returned if isinstance(returned, list | tuple) else [returned]
    pairs = []
    for position, memory in enumerate(outputs):
        if memory is None:
            continue
        if position >= len(results) or results[position] is None:
            raise BadInputError(f"the function returned nothing for output {position}.")
        shape = tuple(np.shape(results[position]))
        if shape != memory.shape:
            raise BadInputError(
                f"output {position} has the shape {shape}, but `infer` implies {memory.shape}."
            )
        if memory.array is not None:
            pairs.append((memory, results[position]))
    return pairs


def run_numpy(definition: Operator, call: Call) -> None:
    assert definition.numpy is not None
    returned = definition.numpy(*[memory and copy_of(memory) for memory in call.inputs], **call.attributes)
    for memory, result in paired(call.outputs, returned):
        if is_in_numpy(memory):
            np.copyto(memory.array, result, casting="same_kind")
        else:
            dtype = getattr(importlib.import_module("ml_dtypes"), memory.dtype)
            memory.array.view(dtype)[...] = result


def run_cuda(definition: Operator, call: Call) -> None:
    assert definition.cuda is not None
    inputs = [memory and DeviceView(memory, call.gpu) for memory in call.inputs]
    outputs = [memory and DeviceView(memory, call.gpu) for memory in call.outputs]
    definition.cuda(inputs, outputs, call.stream, **call.attributes)


def run_torch(definition: Operator, call: Call) -> None:
    torch = importlib.import_module("torch")

    def view(memory: Memory) -> Any:
        dtype = getattr(torch, memory.dtype)
        if memory.array is None:
            return torch.empty(
                memory.shape, dtype=dtype, device="cpu" if call.gpu < 0 else f"cuda:{call.gpu}"
            )
        if call.gpu >= 0:
            return torch.from_dlpack(DeviceView(memory, call.gpu))
        return torch.from_numpy(memory.array).view(dtype)

    assert definition.torch is not None
    with torch.no_grad(), torch_stream(torch, call):
        # Clones, so that a function may work in place, and keep what it is given.
        inputs = [memory and view(memory).clone() for memory in call.inputs]
        for memory, result in paired(call.outputs, definition.torch(*inputs, **call.attributes)):
            target = view(memory)
            if not torch.can_cast(result.dtype, target.dtype):
                raise BadInputError(f"an output is of {result.dtype}, but `infer` implies {memory.dtype}.")
            target.copy_(result)


def torch_stream(torch: Any, call: Call) -> Any:
    if call.gpu < 0:
        return contextlib.nullcontext()
    if call.stream in (0, _arrays.DEFAULT_STREAM):  # for a null handle, ExternalStream makes a new stream
        return torch.cuda.stream(torch.cuda.default_stream(call.gpu))
    return torch.cuda.stream(torch.cuda.ExternalStream(call.stream, call.gpu))
