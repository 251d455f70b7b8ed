"""From a PyTorch module that takes and returns a flat list of tensors to an engine."""

import functools
import logging
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Unpack

import torch

from ._compile import Options, compile
from ._engine import Engine
from ._errors import UnsupportedError
from ._torch_precision import legible_tf32

try:
    from onnxscript import optimizer
    from torch.onnx._internal.exporter import _core as exporter
    from torch.onnx._internal.exporter._dynamic_shapes import convert_str_to_export_dim
    from torch.onnx._internal.exporter._registration import ONNXRegistry
except ImportError as error:
    raise ImportError(f"{error}. PyTorch's exporter needs it: pip install 'outpace[torch]'") from error

OPSET = 20

# The exporter, and the settings that are changed around it, belong to the whole process.
EXPORTER_LOCK = threading.RLock()


def export(
    module: Any,
    tensors: Sequence[Any],
    names: Sequence[str] | None = None,
    axes: Sequence[Mapping[int, str]] = (),
) -> Any:
    """The `ONNXProgram` of `module(*tensors)`, where `axes` names the dynamic axes of each tensor."""
    # The exporter would take one tensor that is given twice for one input.
    distinct = tuple(tensor.detach() for tensor in tensors)
    named = (tuple(dict(one) or None for one in axes),) if any(axes) else None
    with EXPORTER_LOCK, quiet_exporter(), legible_tf32(), torch.inference_mode(False), torch.no_grad():
        try:
            program = exporter.export(
                module,
                distinct,
                registry=translations(),
                input_names=names,
                dynamic_shapes=convert_str_to_export_dim(named)[0],
                opset_version=OPSET,
                optimize=False,  # it takes long, and does nothing that Outpace does not
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise UnsupportedError(f"PyTorch cannot export this: {root_cause(error)}") from error
    if named:
        program._rename_dynamic_axes(named)
    optimizer.remove_unused_nodes(program.model)
    return program


@functools.cache
def translations() -> Any:
    """`torch.onnx.export` would make these anew for each piece, which takes longer than most pieces do."""
    return ONNXRegistry.from_torchlib(opset_version=OPSET)


def build(program: Any, **options: Unpack[Options]) -> Engine:
    """Goes through a file with external data, since one ONNX message cannot exceed 2 GB."""
    with tempfile.TemporaryDirectory(prefix="outpace-") as folder:
        path = Path(folder, "model.onnx")
        program.save(path, external_data=True)
        return compile(path, **options)


def root_cause(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def quiet_exporter() -> Iterator[None]:
    """It warns of its own deprecations, and of packages that the model does not use."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
