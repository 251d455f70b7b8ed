"""The usual calls of onnxruntime's InferenceSession."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from . import _session_probes
from ._arrays import is_instance
from ._build import Model, Options
from ._compile import compile
from ._engine import Port, guess_among
from ._errors import BadInputError, Error
from ._session_options import CPU_PROVIDER, CUDA_PROVIDER, Provider, choose_provider, options_from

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
        chosen = options_from(sess_options)
        self._stream = None
        if providers:
            choice = choose_provider(providers, provider_options, options.pop("device", None))
            chosen["device"], chosen["precision"], self._stream = choice
        options = chosen | options
        self.engine = compile(path_or_bytes, **options)
        self._fixed_symbols: Mapping[str, int] = {}
        if is_instance(sess_options, "onnxruntime", "SessionOptions"):
            self._apply_what_needs_the_model(path_or_bytes, sess_options, options)
        self._positions = {port.name: position for position, port in enumerate(self.engine.outputs)}
        self._ports = {port.name: port for port in self.engine.inputs + self.engine.overridable_inputs}

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Any]:
        """The named outputs, or all of them if there are no names."""
        for name in output_names or ():
            if name not in self._positions:
                guess, known = guess_among(name, self._positions), ", ".join(self._positions)
                raise BadInputError(f"the model has no output '{name}'.{guess} The outputs are: {known}.")
        feed = {name: self._typed(name, value) for name, value in input_feed.items()}
        if self._fixed_symbols:
            self._check_fixed_symbols(feed)
        if run_options is None:
            outputs = self.engine.run(feed, stream=self._stream)
        else:
            outputs = self._run_with(run_options, feed)
        return [outputs[self._positions[name]] for name in output_names] if output_names else list(outputs)

    def get_inputs(self) -> list[NodeArg]:
        return [NodeArg.of(port, self._fixed_symbols) for port in self.engine.inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [NodeArg.of(port, self._fixed_symbols) for port in self.engine.overridable_inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [NodeArg.of(port, self._fixed_symbols) for port in self.engine.outputs]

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
        def stop_if_terminated() -> None:
            if getattr(run_options, "terminate", False):
                raise Error("the run was stopped, because `terminate` is set in its options.")

        stop_if_terminated()
        if is_instance(run_options, "onnxruntime", "RunOptions"):
            feed |= _session_probes.adapter_parameters(run_options, self.engine.overridable_inputs)
        return self.engine._run(self.engine._in_graph_order((), feed), self._stream, stop_if_terminated)

    def _typed(self, name: str, value: Any) -> Any:
        """onnxruntime reads a list of whole numbers as floats for an input that takes those."""
        port = self._ports.get(name)
        if isinstance(value, list) and port and port.dtype in ("float16", "float32", "float64"):
            return np.asarray(value, port.dtype)
        return value
