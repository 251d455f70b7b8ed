"""The usual calls of onnxruntime's InferenceSession."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from . import _session_probes
from ._arrays import is_instance
from ._build import Model, Options
from ._compile import compile
from ._engine import Port
from ._errors import BadInputError, Error, UnsupportedError
from ._session_binding import IOBinding, require_port
from ._session_options import (
    CPU_PROVIDER,
    CUDA_PROVIDER,
    Provider,
    ProviderChoice,
    choose_provider,
    options_from,
)

FLOAT_TYPES = ("float16", "float32", "float64")
ONNX_TYPE_NAMES = {
    "float32": "float",
    "float64": "double",
    "float4_e2m1fn": "float4e2m1",
    "float8_e8m0fnu": "float8e8m0",
}


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int | str | None]

    @staticmethod
    def of(port: Port, extents: Mapping[Any, int]) -> "NodeArg":
        element = ONNX_TYPE_NAMES.get(port.dtype, port.dtype.replace("_", ""))
        return NodeArg(port.name, f"tensor({element})", [extents.get(one, one) for one in port.shape or ()])


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


def is_fixed(port: Port) -> bool:
    return port.shape is not None and all(isinstance(extent, int) for extent in port.shape)


def stop_if_terminated(run_options: Any) -> None:
    if getattr(run_options, "terminate", False):
        raise Error("the run was stopped, because `terminate` is set in its options.")


class InferenceSession:
    """Stands in for onnxruntime's. Further keyword arguments go to `compile`, and override the others."""

    def __init__(
        self,
        path_or_bytes: Model,
        sess_options: Any = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        disabled_optimizers: object = None,
        **options: Unpack[Options],
    ) -> None:
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_path else None  # type: ignore[arg-type]
        self._model, self._sess_options, self._options = path_or_bytes, sess_options, options
        self._choice: ProviderChoice | None = None
        self._compile(providers, provider_options)

    def _compile(
        self, providers: Sequence[Provider] | None, settings: Sequence[Mapping[str, Any]] | None
    ) -> None:
        chosen, options, choice = (
            options_from(self._sess_options),
            self._options.copy(),
            ProviderChoice("auto"),
        )
        if providers:
            choice = choose_provider(providers, settings, options.pop("device", None))
            chosen["device"], chosen["precision"], _ = choice
        if choice == self._choice:
            return
        options = chosen | options
        self.engine = compile(self._model, **options)
        self._fixed_symbols: Mapping[str, int] = {}
        if is_instance(self._sess_options, "onnxruntime", "SessionOptions"):
            self._apply_what_needs_the_model(self._model, self._sess_options, options)
        self._choice, self._stream = choice, choice.stream
        self._positions = {port.name: position for position, port in enumerate(self.engine.outputs)}
        self._ports = {port.name: port for port in self.engine.inputs + self.engine.overridable_inputs}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The named outputs, or all of them if there are no names."""
        for name in output_names or ():
            if name not in self._positions:
                require_port(name, self.engine.outputs, "output")
        feed = {name: self._typed(name, value) for name, value in input_feed.items() if value is not None}
        if self._fixed_symbols:
            self._check_fixed_symbols(feed)
        if run_options is None:
            outputs = self.engine.run(feed, stream=self._stream)
        else:
            outputs = self._run_with(run_options, feed)
        return [outputs[self._positions[name]] for name in output_names] if output_names else list(outputs)

    def io_binding(self) -> IOBinding:
        return IOBinding(self.engine)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        if not isinstance(iobinding, IOBinding):
            raise BadInputError("the binding must come from `outpace.InferenceSession.io_binding`.")
        if iobinding._engine is not self.engine:
            raise BadInputError("the binding was made for another engine. Call `io_binding` again.")
        stop_if_terminated(run_options)
        iobinding._run(self._stream or 0)

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg.of(port, self._fixed_symbols) for port in self.engine.inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [NodeArg.of(port, self._fixed_symbols) for port in self.engine.overridable_inputs]

    def get_outputs(self) -> list[NodeArg]:
        """With fixed inputs, they have the shapes that follow from those, unless a size depends on data."""
        ports = self.engine.outputs
        if all(map(is_fixed, self.engine.inputs)) and not all(map(is_fixed, ports)):
            with contextlib.suppress(UnsupportedError):
                shapes = self.engine._runner.output_shapes()
                ports = tuple(
                    port._replace(shape=tuple(shape)) for port, shape in zip(ports, shapes, strict=True)
                )
        return [NodeArg.of(port, self._fixed_symbols) for port in ports]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self.engine._runner.metadata())

    def get_session_options(self) -> Any:
        return self._sess_options

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        _, _, gpu = self.engine.device.partition(":")
        return {self.get_providers()[0]: {"device_id": gpu} if gpu else {}}

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        """Compiles the model again, if they ask for another device or precision."""
        self._compile(providers, provider_options)

    def get_providers(self) -> list[str]:
        return [CPU_PROVIDER if self.engine.device == "cpu" else CUDA_PROVIDER]

    def _apply_what_needs_the_model(self, model: Model, sess_options: Any, options: Options) -> None:
        """Only an engine tells the model's names, so a model with added initializers is compiled twice."""
        if added := _session_probes.added_initializers(sess_options, self.engine._runner.initializer_names()):
            del self.engine  # two need not fit the device
            options["initializers"] = {**added, **(options.get("initializers") or {})}
            self.engine = compile(model, **options)
        symbols = {one for port in self.engine.inputs for one in port.shape or () if isinstance(one, str)}
        if symbols:
            self._fixed_symbols = _session_probes.fixed_symbols(sess_options, sorted(symbols))

    def _check_fixed_symbols(self, feed: Mapping[str, Any]) -> None:
        for port in self.engine.inputs:
            for symbol, extent in zip(port.shape or (), np.shape(feed.get(port.name, 0)), strict=False):
                if isinstance(symbol, str) and self._fixed_symbols.get(symbol, extent) != extent:
                    raise BadInputError(
                        f"input '{port.name}' has the extent {extent} for '{symbol}', "
                        f"which the session options fix at {self._fixed_symbols[symbol]}."
                    )

    def _run_with(self, run_options: Any, feed: dict[str, Any]) -> tuple[Any, ...]:
        stop_if_terminated(run_options)
        if is_instance(run_options, "onnxruntime", "RunOptions"):
            feed |= _session_probes.adapter_parameters(run_options, self.engine.overridable_inputs)
        return self.engine._run(
            self.engine._in_graph_order((), feed), self._stream, lambda: stop_if_terminated(run_options)
        )

    def _typed(self, name: str, value: Any) -> Any:
        """onnxruntime reads a list as the type that the input takes, and a single element as a scalar."""
        port = self._ports.get(name)
        if port and isinstance(value, list) and (port.dtype in FLOAT_TYPES or np.size(value) == 0):
            value = np.asarray(value, port.dtype)
        if port and port.shape == () and isinstance(value, np.ndarray) and value.size == 1:
            return value.reshape(())
        return value
