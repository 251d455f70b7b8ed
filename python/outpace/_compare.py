"""Is the engine faster than the framework, and is it right?"""

import dataclasses
import importlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from . import _arrays, _measure
from ._compile import Model, Options, compile, is_torch_module
from ._engine import Engine, by_position_and_name
from ._errors import BadInputError
from ._measure import Work
from ._session_options import CPU_PROVIDER, CUDA_PROVIDER


@dataclasses.dataclass(frozen=True)
class Comparison:
    """What `compare` measured. `errors` holds the relative L2 error of each output, by name."""

    engine: Engine
    baseline: str
    engine_ms: float
    baseline_ms: float
    errors: dict[str, float]
    tolerance: float

    @property
    def speedup(self) -> float:
        return self.baseline_ms / self.engine_ms

    @property
    def error(self) -> float:
        return max(self.errors.values(), default=0.0)

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance

    def __str__(self) -> str:
        ours = f"Outpace on {self.engine.device} at {self.engine.precision}"
        verdict = "within" if self.passed else "BEYOND"
        rows = {
            self.baseline: f"{self.baseline_ms:.4g} ms",
            ours: f"{self.engine_ms:.4g} ms",
            "Speed-up": f"{self.speedup:.2f}x",
            "Relative L2 error": f"{self.error:.1e}, {verdict} the limit of {self.tolerance:.0e}",
        }
        return "\n".join(f"{label:{max(map(len, rows))}}  {value}" for label, value in rows.items())


class Contest(NamedTuple):
    engine: Engine
    inputs: Sequence[Any]
    baseline: str
    run_baseline: Work
    expected: Sequence[Any]
    overridden: Sequence[str] = ()  # the names of the last inputs


def compare(
    model: Model, inputs: Any, *, duration: float = 2.0, quiet: bool = False, **options: Unpack[Options]
) -> Comparison:
    """Compiles a model, and times it beside PyTorch if it is a module, or else beside onnxruntime.

    Args:
        model: A `torch.nn.Module`, or the path, bytes or `onnx.ModelProto` of an ONNX model.
        inputs: A tuple or list of them, a dictionary of them by name, or the only one.
        duration: About how many seconds to measure for. A slow model takes longer.
        quiet: Whether to print nothing.
        options: Those of `compile`.
    """
    if not 0 < duration < float("inf"):
        raise BadInputError(f"`duration` is a positive number of seconds, not {duration}.")
    if is_torch_module(model):
        from ._torch.module import evaluating

        with evaluating(model), importlib.import_module("torch").no_grad():
            comparison = measure(beside_pytorch(model, inputs, options), duration)
    else:
        comparison = measure(beside_onnxruntime(model, inputs, options), duration)
    if not quiet:
        print(comparison)
    return comparison


def measure(contest: Contest, duration: float) -> Comparison:
    engine, count = contest.engine, len(contest.engine.inputs)
    inputs, overrides = (
        contest.inputs[:count],
        dict(zip(contest.overridden, contest.inputs[count:], strict=True)),
    )

    def run_engine() -> tuple[Any, ...]:
        # Less what a module writes to its inputs.
        return Engine.__call__(engine, *inputs, **overrides)[: len(engine.outputs)]

    def wait() -> None:
        for device in {value.device for value in contest.inputs if _arrays.is_on_gpu(value)}:
            importlib.import_module("torch").cuda.synchronize(device)

    engine_ms, baseline_ms = _measure.milliseconds_of_each([run_engine, contest.run_baseline], wait, duration)
    errors = {
        port.name: _measure.relative_error(actual, expected)
        for port, actual, expected in zip(engine.outputs, run_engine(), contest.expected, strict=True)
    }
    types = [port.dtype for port in (*engine.inputs, *engine.outputs)]
    tolerance = _measure.tolerance_of(engine.precision, *types)
    return Comparison(engine, contest.baseline, engine_ms, baseline_ms, errors, tolerance)


def beside_pytorch(module: Any, inputs: Any, options: Options) -> Contest:
    from ._torch import module as _torch_module
    from ._torch import precision as _torch_precision

    engine = _torch_module.compile_module(module, inputs, None, verify=False, **options)
    tensors = engine._arguments.tensors_of(*_torch_module.split_inputs(inputs))

    # The module may write to its inputs, so it never sees the caller's.
    def call_on_copies() -> Work:
        bound = engine._arguments.bound([tensor.clone() for tensor in tensors])
        unnamed, named = bound.args, bound.kwargs
        return lambda: module(*unnamed, **named)

    with _torch_precision.without_tf32():
        expected = [tensor.clone() for tensor in engine._results.tensors_of(call_on_copies()())]
    baseline = f"PyTorch on {_torch_module.device_of(tensors)}"
    placed = [tensor.to(engine.device) for tensor in tensors]
    return Contest(engine, placed, baseline, call_on_copies(), expected)


def beside_onnxruntime(model: Any, inputs: Any, options: Options) -> Contest:
    try:
        import onnxruntime
    except ImportError as error:
        raise ImportError("comparing an ONNX model needs onnxruntime: pip install onnxruntime") from error

    if options.get("initializers") or options.get("data_folder"):
        raise BadInputError(
            "`compare` runs the model as it is stored, without `initializers` or `data_folder`."
        )
    options.setdefault("samples", [inputs])
    engine = compile(model, **options)
    given = engine._in_graph_order(*by_position_and_name(inputs))
    ports = zip(engine.inputs + engine.overridable_inputs, given, strict=False)
    feed = {port.name: as_array(value, port.dtype) for port, value in ports if value is not None}
    gpu = None if engine.device == "cpu" else int(engine.device.partition(":")[2])

    def session_of(optimized: bool) -> Any:
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = options.get("threads", 0)
        # Its threads would go on spinning during the engine's turn.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        if not optimized:
            settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        providers: list[Any] = [CPU_PROVIDER]
        if gpu is not None and CUDA_PROVIDER in onnxruntime.get_available_providers():
            providers.insert(0, (CUDA_PROVIDER, {"device_id": gpu, "use_tf32": int(optimized)}))
        return onnxruntime.InferenceSession(path_or_bytes(model), settings, providers)

    expected = session_of(optimized=False).run(None, feed)
    session = session_of(optimized=True)
    placed = on_gpu_if_possible(list(feed.values()), engine.device)
    on_gpu = CUDA_PROVIDER in session.get_providers()
    baseline = f"onnxruntime on {engine.device if on_gpu else 'cpu'}"
    bound = on_gpu and any(map(_arrays.is_on_gpu, placed))
    run_baseline = bound_to_gpu(session, feed, gpu) if bound else lambda: session.run(None, feed)
    return Contest(engine, placed, baseline, run_baseline, expected, list(feed)[len(engine.inputs) :])


def as_array(value: Any, dtype: str) -> Any:
    return np.asarray(_arrays.on_host(value), dtype, order="C")


def path_or_bytes(model: Any) -> Any:
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    return model.SerializeToString() if hasattr(model, "SerializeToString") else bytes(model)


def on_gpu_if_possible(arrays: list[Any], device: str) -> list[Any]:
    """Only PyTorch can put them there. Without it, both sides are timed from the host to the host."""
    if device == "cpu":
        return arrays
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        return arrays
    return [torch.tensor(array, device=device) for array in arrays] if torch.cuda.is_available() else arrays


def bound_to_gpu(session: Any, feed: Mapping[str, Any], gpu: int | None) -> Work:
    import onnxruntime

    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(one, "cuda", gpu) for name, one in feed.items()}
    binding = session.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for output in session.get_outputs():
        binding.bind_output(output.name, "cuda", gpu)
    return lambda: session.run_with_iobinding(binding)
