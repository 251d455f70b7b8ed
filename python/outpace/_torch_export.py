"""From a PyTorch module that takes and returns a flat list of tensors to an engine."""

import functools
import logging
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Unpack

import torch

from ._compile import Options, compile
from ._engine import Engine
from ._errors import Error, UnsupportedError
from ._torch_precision import legible_tf32

try:
    from onnxscript import optimizer
    from torch.onnx._internal.exporter import _core as exporter
    from torch.onnx._internal.exporter._dynamic_shapes import convert_str_to_export_dim
    from torch.onnx._internal.exporter._flags import set_onnx_exporting_flag
    from torch.onnx._internal.exporter._registration import ONNXRegistry
except ImportError as error:
    raise ImportError(f"{error}. PyTorch's exporter needs it: pip install 'outpace[torch]'") from error

OPSET = 20

# The exporter, and the settings that are changed around it, belong to the whole process.
EXPORTER_LOCK = threading.RLock()


def export(module: Any, tensors: Sequence[Any], axes: Sequence[Mapping[int, str]] = ()) -> Any:
    """The `ONNXProgram` of `module(*tensors)`, where `axes` names the dynamic axes of each tensor."""
    # The exporter would take one tensor that is given twice for one input.
    distinct = tuple(tensor.detach() for tensor in tensors)
    named = (tuple(dict(one) or None for one in axes),) if any(axes) else None
    with EXPORTER_LOCK, quiet_exporter(), legible_tf32(), torch.inference_mode(False), torch.no_grad():
        try:
            program = exporter.export(
                capture(module, distinct, convert_str_to_export_dim(named)[0]),
                registry=translations(),
                opset_version=OPSET,
                optimize=False,  # it takes long, and does nothing that Outpace does not
                verbose=False,
            )
        except Error:
            raise
        except Exception as error:  # the module's own code runs here too
            raise UnsupportedError(f"PyTorch cannot export this: {root_cause(error)}") from error
        if named:
            program._rename_dynamic_axes(named)
    optimizer.remove_unused_nodes(program.model)
    return program


def capture(module: Any, tensors: tuple[Any, ...], dynamic_shapes: Any) -> Any:
    """After a failure, the exporter would try again through Dynamo, which disturbs `torch.compile`."""
    # With that setting, an axis can be dynamic although its example has an extent of 1.
    with torch.fx.experimental._config.patch(backed_size_oblivious=True):
        return set_onnx_exporting_flag(torch.export.export)(
            module,
            tensors,
            dynamic_shapes=dynamic_shapes,
            strict=False,
            prefer_deferred_runtime_asserts_over_guards=True,
        )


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
    """It warns of its own deprecations and of unused packages, and logs the errors that it also raises."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("torch.onnx", "torch.export", "torch._subclasses")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        yield
