"""Outpace as an execution provider of a stock onnxruntime.

outpace.provider.register()
session = onnxruntime.InferenceSession("model.onnx", providers=["OutpaceExecutionProvider"])
"""

import ctypes
from pathlib import Path

from ._errors import UnsupportedError

NAME = "OutpaceExecutionProvider"


def get_library_path() -> str:
    path = str(Path(__file__).parent / "lib/liboutpace.so.1")
    if not hasattr(ctypes.CDLL(path), "CreateEpFactories"):
        raise UnsupportedError(
            "this build of Outpace has no provider. Build it with conda-forge's onnxruntime-cpp installed."
        )
    return path


def get_ep_name() -> str:
    return NAME


def get_ep_names() -> list[str]:
    return [NAME]


def register() -> None:
    """Makes the provider known to onnxruntime. A second call does nothing."""
    import onnxruntime

    if not any(device.ep_name == NAME for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library(NAME, get_library_path())
