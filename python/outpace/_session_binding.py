"""onnxruntime's IOBinding, for `InferenceSession`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _core
from ._engine import Engine, Port, guess_among
from ._errors import BadInputError


class Bound(NamedTuple):
    """Memory as the binding takes it. An output with no address is allocated."""

    address: int = 0
    type: int = 0
    on_gpu: bool = False
    shape: Sequence[int] = ()


def element_number(element_type: Any) -> int:
    """Of a NumPy type, or of ONNX's number for one."""
    if isinstance(element_type, int):
        return element_type
    name = np.dtype(element_type).name
    if name not in _core.TYPES:
        raise BadInputError(f"{name} is not a type of tensor.")
    return _core.TYPES[name]


class IOBinding:
    """Inputs and outputs by address. Their memory is the caller's, and must stay until the run returns."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._inputs: dict[str, tuple[Bound, object]] = {}  # with what keeps the memory
        self._outputs: dict[str, tuple[Bound, object]] = {}
        self._results: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        array = np.asarray(arr_on_cpu, order="C")
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        self._bind_input(
            name, Bound(array.ctypes.data, element_number(array.dtype), False, array.shape), array
        )

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        on_gpu = self._is_gpu(device_type, device_id)
        self._bind_input(name, Bound(buffer_ptr, element_number(element_type), on_gpu, tuple(shape)), None)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_port(name, self._engine.outputs, "output")
        bound = Bound(on_gpu=self._is_gpu(device_type, device_id))
        if buffer_ptr is not None:
            if element_type is None or shape is None:
                raise BadInputError(
                    f"output '{name}' has a `buffer_ptr`, so it needs `element_type` and `shape`."
                )
            bound = Bound(buffer_ptr, element_number(element_type), bound.on_gpu, tuple(shape))
        self._outputs[name] = bound, None

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        self._bind_input(name, bound_of(ortvalue), ortvalue)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        require_port(name, self._engine.outputs, "output")
        self._outputs[name] = bound_of(ortvalue), ortvalue

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """A run follows the work in its stream."""

    def synchronize_outputs(self) -> None:
        """A run has ended when it returns."""

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Of the last run, in the order in which they were bound."""
        if self._results.keys() != self._outputs.keys():
            raise BadInputError("the outputs have not been computed. Call `run_with_iobinding` first.")
        if elsewhere := [
            name for name, result in self._results.items() if not isinstance(result, np.ndarray)
        ]:
            raise BadInputError(
                f"output '{elsewhere[0]}' is in your memory or on the GPU. Bind it with no device."
            )
        return [result.copy() for result in self._results.values()]

    def get_outputs(self) -> list[Any]:
        """As NumPy arrays or `DeviceArray`s, or as the values that were bound. None for a bare address."""
        return [
            self._outputs[name][1] if result is None else result for name, result in self._results.items()
        ]

    def _run(self, stream: int) -> None:
        engine = self._engine
        if missing := [port.name for port in engine.inputs if port.name not in self._inputs]:
            raise BadInputError(f"input '{missing[0]}' is not bound.")
        if not self._outputs:
            raise BadInputError("no output is bound.")
        ports = engine.inputs + engine.overridable_inputs
        inputs = [self._inputs.get(port.name, (Bound(),))[0] for port in ports]
        outputs = [self._outputs.get(port.name, (Bound(),))[0] for port in engine.outputs]
        results = engine._runner.run_bound(inputs, outputs, stream)
        by_name = {port.name: result for port, result in zip(engine.outputs, results, strict=True)}
        self._results = {name: by_name[name] for name in self._outputs}

    def _bind_input(self, name: str, bound: Bound, owner: object) -> None:
        require_port(name, self._engine.inputs + self._engine.overridable_inputs, "input")
        self._inputs[name] = bound, owner

    def _is_gpu(self, device_type: str, device_id: int | None) -> bool:
        device = device_type if device_type == "cpu" else f"{device_type}:{device_id or 0}"
        if device not in ("cpu", self._engine.device):
            raise BadInputError(
                f"a tensor is bound on {device}, but the session runs on {self._engine.device}."
            )
        return device != "cpu"


def bound_of(ortvalue: Any) -> Bound:
    return Bound(
        ortvalue.data_ptr(), ortvalue.element_type(), ortvalue.device_name() != "cpu", ortvalue.shape()
    )


def require_port(name: str, ports: Sequence[Port], kind: str) -> None:
    names = [port.name for port in ports]
    if name not in names:
        guess = guess_among(name, names)
        raise BadInputError(f"the model has no {kind} '{name}'.{guess} The {kind}s are: {', '.join(names)}.")
