"""ONNX's backend API. It computes at fp32 unless told otherwise, and takes the options of `compile`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx.backend.base
from onnx import helper

from ._build import is_available
from ._compile import compile
from ._engine import Engine
from ._errors import BadInputError

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(onnx.backend.base.BackendRep):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._outputs: Any = onnx.backend.base.namedtupledict(
            "Outputs", [port.name for port in engine.outputs]
        )

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list, a dictionary or a single array. The result takes positions and names as indices."""
        if kwargs:
            raise BadInputError(f"`run` takes no options, so give them to `prepare`: {', '.join(kwargs)}.")
        outputs: tuple[Any, ...] = self._outputs(*self.engine.run(inputs))
        return outputs


class Backend(onnx.backend.base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Raises UnsupportedError, which names the operators, for a model that Outpace refuses."""
        # ONNX's test runner passes each test's tolerances on to the backend.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        options.setdefault("precision", "fp32")
        return BackendRep(compile(model, device=device, **options))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, dict) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in given.items()}
        model = model_of(node, arrays, kwargs.pop("opset_version", onnx.defs.onnx_opset_version()))
        return cls.run_model(model, arrays, device, **kwargs)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            return is_available(device)
        except BadInputError:
            return False


def model_of(node: onnx.NodeProto, arrays: dict[str, Any], opset: int) -> onnx.ModelProto:
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    graph = helper.make_graph([node], node.op_type, inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, opset)])
    return onnx.shape_inference.infer_shapes(model)  # for the types of the outputs


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
