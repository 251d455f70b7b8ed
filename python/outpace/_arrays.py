"""The tensors that the binding cannot read or make by itself."""

import importlib
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._errors import BadInputError

# DLPack's numbers for kinds of device, and for CUDA's default stream.
HOST_DEVICES, CUDA_DEVICES = (1, 3), (2, 13)
DEFAULT_STREAM = 1
OWN_TYPE = 0  # the binding takes the element type from the array


class DeviceArray:
    """An output on the GPU, for any library's `from_dlpack` or for another call. It is not copied."""

    def __init__(
        self, tensor: Any, storage: _core.Storage, shape: tuple[int, ...], dtype: str, stream: object
    ) -> None:
        self._tensor = tensor
        self._storage = storage
        self._stream = stream
        self.shape = shape
        self.dtype = dtype

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        if stream != -1:  # with that, the consumer sees to the order itself
            self._storage.share(stream or DEFAULT_STREAM)
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        kind, ordinal = self._tensor.__dlpack_device__()
        return kind, ordinal

    def __repr__(self) -> str:
        return f"DeviceArray({self.dtype}, {self.shape}, cuda:{self.__dlpack_device__()[1]})"


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` for a class of an optional package, which it does not import."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_torch_tensor(value: object) -> bool:
    return is_instance(value, "torch", "Tensor")


def is_on_gpu(value: Any) -> bool:
    if is_torch_tensor(value):
        return bool(value.is_cuda)
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in CUDA_DEVICES


def torch_stream_getter(torch: Any) -> Callable[[int], int]:
    """A function from a GPU to its current stream's handle. The public way takes several microseconds."""
    return getattr(
        torch._C, "_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
    )


def handle_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    try:
        return operator.index(getattr(stream, "cuda_stream", getattr(stream, "ptr", stream)))
    except TypeError:
        raise BadInputError(f"{stream!r} is not a CUDA stream or the handle of one.") from None


def choose_stream(values: Sequence[Any], given: object) -> tuple[object, bool]:
    """The stream to run in, and whether the call must wait because the tensors' own is not known."""
    on_gpu = [value for value in values if is_on_gpu(value)]
    if tensor := next(([value] for value in on_gpu if is_torch_tensor(value)), None):
        current = sys.modules["torch"].cuda.current_stream(tensor[0].device)
        if given is not None and handle_of(given) != handle_of(current):
            raise BadInputError("PyTorch's tensors run in its current stream. Use `with torch.cuda.stream`.")
        return current, not all(map(is_torch_tensor, on_gpu))
    if given is not None:
        return given, False
    streams = [stream_of(value) for value in on_gpu]
    if streams and streams[0] is not None and streams.count(streams[0]) == len(streams):
        return streams[0], False
    return DEFAULT_STREAM, True


def stream_of(value: object) -> object:
    if isinstance(value, DeviceArray):
        return value._stream
    if type(value).__module__.partition(".")[0] == "cupy":
        return sys.modules["cupy"].cuda.get_current_stream()
    return None


def readable(value: Any, name: str, stream: int = DEFAULT_STREAM) -> tuple[object, int]:
    """`value` in a form that the binding reads, and its element type if that form holds only bits."""
    if is_torch_tensor(value):
        return value, OWN_TYPE
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return readable_array(value, name)
    device = value.__dlpack_device__()[0]
    if device not in HOST_DEVICES + CUDA_DEVICES:
        raise BadInputError(f"input '{name}' is on a device that is neither the host nor an NVIDIA GPU.")
    options = {"stream": stream or DEFAULT_STREAM} if device in CUDA_DEVICES else {}
    try:
        return value.__dlpack__(max_version=(1, 1), **options), OWN_TYPE
    except TypeError:  # a producer from before DLPack 1.0
        return value.__dlpack__(**options), OWN_TYPE


def readable_array(value: object, name: str) -> tuple[NDArray[Any], int]:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise BadInputError(f"input '{name}' is not an array: {error}") from None
    if array.dtype.name not in _core.TYPES:
        held = f"a {type(value).__name__}" if array.dtype == object else f"of type {array.dtype}"
        raise BadInputError(f"input '{name}' is {held}. Give an array of real numbers or booleans.")
    if not array.dtype.isnative or any(stride % array.itemsize for stride in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return array.view(f"u{array.itemsize}"), _core.TYPES[array.dtype.name]


def on_host(value: Any) -> Any:
    """`value`, with a PyTorch tensor replaced by a NumPy array."""
    if not is_torch_tensor(value):
        return value
    tensor = value.detach().cpu().resolve_neg()
    name = str(tensor.dtype).removeprefix("torch.")
    if name.startswith(("bfloat", "float8")):
        bits = getattr(sys.modules["torch"], f"uint{8 * tensor.element_size()}")
        return from_bits(tensor.view(bits).numpy(), name)
    return tensor.numpy()


def from_bits(bits: NDArray[Any], type_name: str) -> NDArray[Any]:
    """An array of a type that NumPy lacks. Without ml_dtypes, bfloat16 widens and the rest stay bytes."""
    try:
        return bits.view(getattr(importlib.import_module("ml_dtypes"), type_name))
    except (ImportError, AttributeError):
        if type_name != "bfloat16":
            return bits
        wide = bits.astype(np.uint32)
        wide <<= 16
        return wide.view(np.float32)
