"""The usual calls of onnxruntime's InferenceSession."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from ._compile import Model, Options, compile, is_available
from ._engine import Port, guess_among
from ._errors import BadInputError

CPU_PROVIDER, CUDA_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"
GPU_PROVIDERS = (CUDA_PROVIDER, "TensorrtExecutionProvider")
ONNX_TYPE_NAMES = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
}

Provider = str | tuple[str, Mapping[str, Any]]


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int | str | None]

    @staticmethod
    def of(port: Port) -> "NodeArg":
        element = ONNX_TYPE_NAMES.get(port.dtype, port.dtype.replace("_", ""))
        return NodeArg(port.name, f"tensor({element})", list(port.shape or ()))


class InferenceSession:
    """Stands in for onnxruntime's. Further keyword arguments go to `compile`, and override the others."""

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: Any = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **options: Unpack[Options],
    ) -> None:
        if providers and "device" not in options:
            options["device"] = device_for(providers, provider_options)
        options.setdefault("threads", getattr(sess_options, "intra_op_num_threads", 0))
        self.engine = compile(path_or_bytes, **options)
        self._positions = {port.name: position for position, port in enumerate(self.engine.outputs)}
        self._types = {port.name: port.dtype for port in self.engine.inputs}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The named outputs, or all of them if there are no names."""
        for name in output_names or ():
            if name not in self._positions:
                guess, known = guess_among(name, self._positions), ", ".join(self._positions)
                raise BadInputError(f"the model has no output '{name}'.{guess} The outputs are: {known}.")
        outputs = self.engine.run({name: self._typed(name, value) for name, value in input_feed.items()})
        return [outputs[self._positions[name]] for name in output_names] if output_names else list(outputs)

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg.of(port) for port in self.engine.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg.of(port) for port in self.engine.outputs]

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER if self.engine.device == "cpu" else CUDA_PROVIDER]

    def _typed(self, name: str, value: Any) -> Any:
        """onnxruntime reads a list of whole numbers as floats for an input that takes those."""
        if isinstance(value, list) and self._types.get(name) in ("float16", "float32", "float64"):
            return np.asarray(value, self._types[name])
        return value


def device_for(providers: Sequence[Provider], options: Sequence[Mapping[str, Any]] | None) -> str:
    """The first provider's that can be used. If none can, the last one's, so that compiling says why."""
    devices = []
    for position, provider in enumerate(providers):
        name, settings = (
            (provider, options[position] if options else {}) if isinstance(provider, str) else provider
        )
        if name in GPU_PROVIDERS:
            devices.append(f"cuda:{settings.get('device_id', 0)}")
        elif name == CPU_PROVIDER:
            devices.append("cpu")
    if not devices:
        raise BadInputError(f"Outpace stands in for none of the providers {list(providers)}.")
    return next(filter(is_available, devices), devices[-1])
