"""Compiles an ONNX model into an engine for an NVIDIA GPU or a CPU, and runs it.

engine = outpace.compile("model.onnx", precision="fp16")
(scores,) = engine(image)
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import _core, provider
from ._arrays import DeviceArray
from ._build import is_available
from ._compare import Comparison, compare
from ._compile import compile, load
from ._engine import Counters, Engine, Port, State
from ._errors import (
    BadInputError,
    DeviceError,
    Error,
    InternalError,
    InvalidModelError,
    UnsupportedError,
)
from ._explain import Explanation, explain
from ._operators import DeviceView, Operator, TensorInfo
from ._session import InferenceSession

__version__: str = _core.VERSION
__all__ = [
    "BadInputError",
    "Comparison",
    "Counters",
    "DeviceArray",
    "DeviceError",
    "DeviceView",
    "Engine",
    "Error",
    "Explanation",
    "InferenceSession",
    "InternalError",
    "InvalidModelError",
    "Operator",
    "Port",
    "State",
    "TensorInfo",
    "UnsupportedError",
    "compare",
    "compile",
    "explain",
    "is_available",
    "load",
    "provider",
]

if TYPE_CHECKING:
    from . import backend as backend
    from . import pytorch as pytorch
    from . import ray as ray
else:
    # These need packages that Outpace does not require, so they are imported on first use.
    def __getattr__(name: str) -> ModuleType:
        if name in ("backend", "pytorch", "ray"):
            return importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
