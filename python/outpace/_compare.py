"""Is the engine faster than the framework, and is it right?"""

import contextlib
import dataclasses
import functools
import importlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np

from . import _arrays, _measure
from ._build import Model, Options, path_or_bytes
from ._compile import compile
from ._engine import Engine, by_position_and_name
from ._errors import BadInputError
from ._measure import Work
from ._session_options import CPU_PROVIDER, CUDA_PROVIDER
from ._session_probes import onnxruntime_session
from ._settings import overridden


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


class Baseline(NamedTuple):
    name: str
    run: Work
    expected: Sequence[Any]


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
    is_module = _arrays.is_instance(model, "torch.nn", "Module")
    comparison = (beside_pytorch if is_module else beside_onnxruntime)(model, inputs, options, duration)
    if not quiet:
        print(comparison)
    return comparison


def measure(engine: Engine, feed: Mapping[str, Any], baseline: Baseline, duration: float) -> Comparison:
    """`feed` has the engine's inputs in their order, and then any that override an initializer."""
    count = len(engine.inputs)
    # A module's own engine would also write to the inputs.
    run = functools.partial(
        Engine.__call__, engine, *[*feed.values()][:count], **dict([*feed.items()][count:])
    )

    def wait() -> None:
        for device in {value.device for value in feed.values() if _arrays.is_on_gpu(value)}:
            importlib.import_module("torch").cuda.synchronize(device)

    engine_ms, baseline_ms = _measure.milliseconds_of_each([run, baseline.run], wait, duration)
    errors = map(_measure.relative_error, run(), baseline.expected)
    by_name = {port.name: error for port, error in zip(engine.outputs, errors, strict=True)}
    return Comparison(engine, baseline.name, engine_ms, baseline_ms, by_name, _measure.tolerance_for(engine))


def beside_pytorch(module: Any, inputs: Any, options: Options, duration: float) -> Comparison:
    from ._torch.export import device_of
    from ._torch.module import compile_module, split_inputs
    from ._torch.precision import without_tf32

    engine = compile_module(module, inputs, None, options, verify=False)
    tensors = engine._arguments.tensors_of(*split_inputs(inputs))

    # The module may write to its inputs, so it never sees the caller's.
    def call_on_copies() -> Work:
        bound = engine._arguments.bound([tensor.clone() for tensor in tensors])
        return functools.partial(module, *bound.args, **bound.kwargs)

    with overridden(module.modules(), training=False), importlib.import_module("torch").no_grad():
        with without_tf32():
            expected = [tensor.clone() for tensor in engine._results.tensors_of(call_on_copies()())]
        baseline = Baseline(f"PyTorch on {device_of(tensors)}", call_on_copies(), expected)
        feed = {
            name: one.to(engine.device) for name, one in zip(engine._arguments.names, tensors, strict=True)
        }
        return measure(engine, feed, baseline, duration)


def beside_onnxruntime(model: Any, inputs: Any, options: Options, duration: float) -> Comparison:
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
    feed = {
        port.name: np.asarray(_arrays.on_host(value), port.dtype, order="C")
        for port, value in ports
        if value is not None
    }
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
        return onnxruntime_session()(path_or_bytes(model), settings, providers)

    expected = session_of(optimized=False).run(None, feed)
    session = session_of(optimized=True)
    placed = on_gpu_if_possible(feed, engine.device)
    on_gpu = CUDA_PROVIDER in session.get_providers()
    is_bound = on_gpu and any(map(_arrays.is_on_gpu, placed.values()))
    run = bound_to_gpu(session, feed, gpu) if is_bound else lambda: session.run(None, feed)
    baseline = Baseline(f"onnxruntime on {engine.device if on_gpu else 'cpu'}", run, expected)
    return measure(engine, placed, baseline, duration)


def on_gpu_if_possible(feed: dict[str, Any], device: str) -> dict[str, Any]:
    """Only PyTorch can put the arrays there. Without it, both sides are timed from the host to the host."""
    with contextlib.suppress(ImportError):
        if device != "cpu" and (torch := importlib.import_module("torch")).cuda.is_available():
            return {name: torch.tensor(array, device=device) for name, array in feed.items()}
    return feed


def bound_to_gpu(session: Any, feed: Mapping[str, Any], gpu: int | None) -> Work:
    import onnxruntime

    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(one, "cuda", gpu) for name, one in feed.items()}
    binding = session.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for output in session.get_outputs():
        binding.bind_output(output.name, "cuda", gpu)
    return lambda: session.run_with_iobinding(binding)
