"""Exports with PyTorch's older exporter, for which torchvision's detectors were written.

Its trace follows one path, and takes what Python reads from a tensor as a constant. It warns of that, so a
warning from outside PyTorch and torchvision is a refusal.
"""

import io
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxscript import ir

from .._errors import UnsupportedError
from .export import Export, quiet_exporter, root_cause
from .snapshot import restored

OPSET = 17


def holds_a_detector(module: Any) -> bool:
    """Whole detectors choose boxes by their scores, which `torch.export` cannot follow."""
    detectors = sys.modules.get("torchvision.models.detection")
    return detectors is not None and any(
        isinstance(part, detectors.transform.GeneralizedRCNNTransform) for part in module.modules()
    )


class Unobserved(torch.nn.Module):
    """A flat module without its checks, which cannot read traced shapes."""

    def __init__(self, flat: Any) -> None:
        super().__init__()
        self.training = False
        self.module, self.forward = flat.module, flat.unobserved


def trace(flat: Any, tensors: Sequence[Any], axes: Sequence[Mapping[int, str]]) -> Export:
    names, file = [f"input_{place}" for place in range(len(tensors))], io.BytesIO()
    copies = tuple(tensor.detach().clone() for tensor in tensors)
    with quiet_exporter(), torch.inference_mode(False), torch.no_grad():
        with restored(flat):
            flat(*copies)
        if any(copy._version for copy in copies):
            raise UnsupportedError("a module with a detector must not write to its inputs. Give it clones.")
        with restored(flat), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", torch.jit.TracerWarning)
            try:
                torch.onnx.export(
                    Unobserved(flat),
                    copies,
                    file,
                    dynamo=False,
                    opset_version=OPSET,
                    do_constant_folding=False,
                    keep_initializers_as_inputs=True,  # or else equal weights would become one
                    input_names=names,
                    dynamic_axes=dict(zip(names, map(dict, axes), strict=True)),
                )
            except Exception as error:  # the module's own code runs here too
                raise UnsupportedError(f"PyTorch cannot export this: {root_cause(error)}") from None
    refuse_foreign_warnings(caught)
    proto = onnx.load_from_string(file.getvalue())
    del proto.graph.input[sum(port.name in names for port in proto.graph.input) :]
    model = ir.from_proto(proto)
    for node in model.graph:
        node.name = (node.name or "").removeprefix("/module").removeprefix("/")
    return Export(model, [])


def refuse_foreign_warnings(caught: Sequence[warnings.WarningMessage]) -> None:
    trusted = [Path(sys.modules[name].__path__[0]) for name in ("torch", "torchvision")]
    for warning in caught:
        if not any(map(Path(warning.filename).is_relative_to, trusted)):
            raise UnsupportedError(
                f"{warning.filename}:{warning.lineno} reads a tensor or its shape in Python, which a "
                "detector's trace would keep as a constant. Compile the detector alone, and do that outside."
            )
