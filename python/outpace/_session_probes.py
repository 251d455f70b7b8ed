"""Reads what onnxruntime's SessionOptions and RunOptions hold but have no getter for.

Each probe is a model without nodes, whose outputs are its own placeholder initializers. onnxruntime opens or
runs it with the options, and whatever comes out in place of a placeholder was put there by them.
"""

import ctypes
import functools
import importlib
import math
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from . import _arrays, _core
from ._engine import Port
from ._errors import UnsupportedError
from ._settings import overridden

PLACEHOLDER_SHAPE = [0] * 7
PLACEHOLDER = {"outpace.probe": "float32"}
TYPE_NAMES = {number: name for name, number in _core.TYPES.items()}
# With their usual values, a probe would write to the user's files or fill the log.
QUIET_SETTINGS = {"optimized_model_filepath": "", "enable_profiling": False, "log_severity_level": 4}

_changing_settings = threading.Lock()


def onnxruntime_session() -> Any:
    """Its own class, though a program may have set `onnxruntime.InferenceSession` to ours."""
    return importlib.import_module("onnxruntime.capi.onnxruntime_inference_collection").InferenceSession


def refuse_external_initializers(options: Any) -> None:
    """onnxruntime gives them only to a model whose external tensors match them, so this reads its error."""
    try:
        open_probe(probe_model(PLACEHOLDER, location="outpace.probe"), options)
    except UnsupportedError as error:  # always, since there is no such file
        if any(words in str(error) for words in ("existing initializer", "table user provided")):
            raise UnsupportedError(
                "Outpace cannot take weights from `add_external_initializers` or from files in memory. Save "
                "them as the model's external data, and replace any with `add_initializer`."
            ) from error


def added_initializers(options: Any, names: Iterable[str]) -> dict[str, Any]:
    """What `add_initializer` gave for any of the names."""
    return replaced_in(open_probe(probe_model(dict.fromkeys(names, "float32") | PLACEHOLDER), options), None)


def fixed_symbols(options: Any, symbols: Sequence[str]) -> dict[str, int]:
    """What `add_free_dimension_override_by_name` gave for any of the symbols."""
    inputs = [value_info("outpace.input", "float32", symbols)]
    extents = open_probe(probe_model(PLACEHOLDER, inputs), options).get_inputs()[0].shape
    return {name: extent for name, extent in zip(symbols, extents, strict=True) if isinstance(extent, int)}


def adapter_parameters(run_options: Any, overridable: tuple[Port, ...]) -> dict[str, Any]:
    """The values of the active adapters, which onnxruntime feeds as overridable inputs."""
    try:
        probe_with_inputs(()).run(None, {}, run_options)  # quick, and fails only if there is an adapter
    except Exception:  # onnxruntime's exceptions share no other base
        return replaced_in(probe_with_inputs(overridable), run_options)
    return {}


@functools.lru_cache(maxsize=16)
def probe_with_inputs(ports: tuple[Port, ...]) -> Any:
    options = sys.modules["onnxruntime"].SessionOptions()
    options.intra_op_num_threads = 1
    types = {port.name: port.dtype for port in ports}
    inputs = [value_info(name, dtype) for name, dtype in types.items()]
    return open_probe(probe_model(types | PLACEHOLDER, inputs), options)


def open_probe(model: bytes, options: Any) -> Any:
    with _changing_settings, overridden([options], **QUIET_SETTINGS):
        try:
            return onnxruntime_session()(model, options, [], enable_fallback=0)
        except Exception as error:
            raise UnsupportedError(f"Outpace cannot honour these session options: {error}") from error


def replaced_in(probe: Any, run_options: Any) -> dict[str, Any]:
    try:
        values = probe.run_with_ort_values(None, {}, run_options)
    except Exception as error:
        raise UnsupportedError(f"Outpace cannot honour these options: {error}") from error
    outputs = zip(probe.get_outputs(), values, strict=True)
    return {output.name: copy_of(value) for output, value in outputs if value.shape() != PLACEHOLDER_SHAPE}


def copy_of(value: Any) -> Any:
    """`OrtValue.numpy` knows only NumPy's own types."""
    name = TYPE_NAMES.get(value.element_type())
    if name != "bfloat16":
        return value.numpy().copy()
    bits = np.frombuffer(ctypes.string_at(value.data_ptr(), 2 * math.prod(value.shape())), np.uint16)
    return _arrays.from_bits(bits.reshape(value.shape()), name)


# The package does not require onnx, so the few messages are written here, by the numbers of their fields.


def probe_model(types: Mapping[str, str], inputs: Sequence[bytes] = (), location: str = "") -> bytes:
    """With a `location`, the placeholders are external data."""
    dims = b"".join(field(1, extent) for extent in PLACEHOLDER_SHAPE)
    external = field(13, field(1, "location") + field(2, location)) + field(14, 1) if location else b""
    graph = field(2, "probe") + b"".join(field(11, one) for one in inputs)
    for name, dtype in types.items():
        initializer = dims + field(2, _core.TYPES[dtype]) + field(8, name) + external
        graph += field(5, initializer) + field(12, field(1, name))
    ir_version, opset = field(1, 7), field(8, field(2, 13))
    return ir_version + opset + field(7, graph)


def value_info(name: str, dtype: str, symbols: Sequence[str] | None = None) -> bytes:
    shape = b"" if symbols is None else field(2, b"".join(field(1, field(2, one)) for one in symbols))
    return field(1, name) + field(2, field(1, field(1, _core.TYPES[dtype]) + shape))


def field(number: int, value: int | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    content = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(content)) + content


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)
