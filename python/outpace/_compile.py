import logging
import numbers
import operator
import os
import pathlib
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Protocol, TypedDict, Unpack

from . import _arrays, _core
from ._engine import Engine, Path, by_position_and_name, encoded_path
from ._errors import BadInputError, DeviceError
from ._operators import Operator, register

Shape = Sequence[int]
Shapes = Mapping[str, Shape] | Shape
DynamicAxes = Mapping[str, Mapping[int, str] | Sequence[int]]
Progress = Callable[[str, int, int], object]


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


class FrameworkModel(Protocol):
    """A module of PyTorch, or a model or function of TensorFlow."""

    def __call__(self, *inputs: Any, **named: Any) -> Any: ...


Model = Path | bytes | bytearray | memoryview | ModelProto | FrameworkModel


class Options(TypedDict, total=False):
    """The keyword arguments of `compile`."""

    device: object
    precision: str | None
    shapes: Shapes | Sequence[Shapes] | None
    threads: int
    seed: int | None
    tune: bool
    check: bool
    pins: Iterable[str]
    samples: Iterable[Any]
    initializers: Mapping[str, Any] | None
    data_folder: Path | None
    disable: Iterable[str]
    operators: Iterable[Operator]
    plugins: Iterable[Path] | Path
    cache: bool | Path
    progress: Progress | None


def compile(
    model: Model,
    example_inputs: Any = None,
    *,
    dynamic_axes: DynamicAxes | None = None,
    device: object = "auto",
    precision: str | None = None,
    shapes: Shapes | Sequence[Shapes] | None = None,
    threads: int = 0,
    seed: int | None = None,
    tune: bool = True,
    check: bool = True,
    pins: Iterable[str] = (),
    samples: Iterable[Any] = (),
    initializers: Mapping[str, Any] | None = None,
    data_folder: Path | None = None,
    disable: Iterable[str] = (),
    operators: Iterable[Operator] = (),
    plugins: Iterable[Path] | Path = (),
    cache: bool | Path = True,
    progress: Progress | None = None,
) -> Engine:
    """Compiles a model into an engine. Ctrl-C stops it.

    Args:
        model: The path or the bytes of an ONNX file or an engine file, an `onnx.ModelProto`, a
            `torch.nn.Module`, or a SavedModel, Keras model or `tf.function`, loaded or by its path.
        example_inputs: For a framework's model: its arguments as a tuple or by name, or one tensor.
        dynamic_axes: For a module: the axes whose extents may vary, as in {"image": {0: "batch"}}.
        device: "auto", "cpu", "cuda" or "cuda:N".
        precision: "fp32", "tf32", "fp16" or "bf16". By default tf32 from Ampere on, and otherwise fp32.
        shapes: Shapes to tune for, by input name, or a list of such sets. Any other shape runs too.
        threads: Of one call on the CPU, or 0 for all cores.
        seed: Makes the random numbers of the engine's calls reproducible. Without it they never repeat.
        tune: Whether to time the ways to carry out each step on a GPU.
        check: Whether to compare a tf32, fp16 or bf16 engine with float32, and promote nodes that diverge.
        pins: Nodes or modules to keep in float32, by name. "*" and "?" are wildcards.
        samples: Real inputs for that check, each as `Engine.run` takes them.
        initializers: Arrays to take the place of the model's initializers of those names.
        data_folder: Where an ONNX model's external data is, if not beside its file.
        disable: Optimizations to switch off.
        operators: Custom operators, which take the place of a plug-in's of the same domain and name.
        plugins: Shared libraries of custom operators.
        cache: A folder for kernels and tactics, True for the usual one, or False for none.
        progress: Called with a phase, the steps done and their total. An exception from it stops the build.
    """
    if is_torch_module(model):
        from ._torch.module import compile_module

        return compile_module(
            model,
            example_inputs,
            dynamic_axes,
            device=device,
            precision=precision,
            shapes=shapes,
            threads=threads,
            seed=seed,
            tune=tune,
            check=check,
            pins=pins,
            samples=samples,
            initializers=initializers,
            data_folder=data_folder,
            disable=disable,
            operators=operators,
            plugins=plugins,
            cache=cache,
            progress=progress,
        )
    if is_tensorflow_model(model) and dynamic_axes is None:
        from ._tensorflow import to_onnx

        model = to_onnx(model, example_inputs)
        if example_inputs is not None and not samples:
            samples = [example_inputs]
    elif example_inputs is not None or dynamic_axes is not None:
        raise BadInputError("`example_inputs` and `dynamic_axes` are for PyTorch's modules.")
    options = _core.Options().threads(threads).tuning(tune).precision_check(check)
    options.device("auto" if device is None else str(device))
    if precision is not None:
        options.precision(str(precision))
    if seed is not None:
        options.seed(checked_seed(seed))
    for pattern in each_name(pins):
        options.pin(pattern)
    for name in each_name(disable):
        options.disable(name)
    if cache is False:
        options.no_cache()
    elif cache is not True:
        options.cache_folder(encoded_path(cache))
    if data_folder is not None:
        options.data_folder(encoded_path(pathlib.Path(data_folder)))
    add_shapes(options, shapes)
    add_samples(options, samples)
    for name, value in (initializers or {}).items():
        options.initializer(name, *_arrays.readable(_arrays.on_host(value), name))
    for path in [plugins] if isinstance(plugins, str | os.PathLike) else plugins:
        options.plugin(encoded_path(path))
    definitions = tuple(operators) if isinstance(operators, Iterable) else (operators,)
    for definition in definitions:
        register(options, definition)

    engine = Engine(build_interruptibly(builder_of(model), options, progress), definitions)
    for note in engine.notes:
        logging.getLogger("outpace").warning("%s", note)
    return engine


def load(path: Path | bytes, **options: Unpack[Options]) -> Engine:
    """Loads what `Engine.save` or `outpace build` wrote. The options of `compile` override the file's."""
    return compile(path, **options)


def is_available(device: object) -> bool:
    """Whether "cpu", "cuda" or "cuda:N" can be used."""
    try:
        _core.check_device(str(device))
    except DeviceError:
        return False
    return True


def is_torch_module(model: object) -> bool:
    return isinstance(model, getattr(sys.modules.get("torch.nn"), "Module", ()))


def is_tensorflow_model(model: object) -> bool:
    if isinstance(model, str | os.PathLike):
        path = pathlib.Path(os.fsdecode(model))
        return path.suffix in (".h5", ".keras") or os.path.isfile(path / "saved_model.pb")  # noqa: PTH113
    return any(kind.__module__.partition(".")[0] in ("keras", "tensorflow") for kind in type(model).__mro__)


def checked_seed(seed: object) -> int:
    if not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < 2**64:
        raise BadInputError(f"`seed` is a whole number from 0 to 2**64 - 1, not {seed!r}.")
    return int(seed)


def each_name(names: Iterable[str]) -> Iterable[str]:
    return [names] if isinstance(names, str) else names


def add_shapes(options: _core.Options, shapes: Any) -> None:
    if shapes is None:
        return
    several = isinstance(shapes, list | tuple) and all(
        isinstance(one, Mapping | list | tuple) for one in shapes
    )
    sets = [one if isinstance(one, Mapping) else {"": one} for one in (shapes if several else [shapes])]
    for number, named in enumerate(filter(None, sets)):
        for name, shape in named.items():
            try:
                options.shape(name, [operator.index(extent) for extent in shape], number)
            except TypeError:
                raise BadInputError(
                    f"{name!r}: {shape!r} is not a name with a shape, such as 'x': (1, 3, 224, 224)."
                ) from None


def add_samples(options: _core.Options, samples: Iterable[Any]) -> None:
    if isinstance(samples, Mapping) or hasattr(samples, "shape"):
        raise BadInputError("`samples` is a list, with the inputs of one run as each item.")
    for number, sample in enumerate(samples):
        unnamed, named = by_position_and_name(sample)
        for name, value in [*(("", value) for value in unnamed), *named.items()]:
            options.sample(name, *_arrays.readable(_arrays.on_host(value), name), number)


def builder_of(model: Model) -> Callable[[_core.Options], _core.Runner]:
    if isinstance(model, str | os.PathLike):
        path = encoded_path(model)
        return lambda options: _core.Runner.from_file(path, options)
    if isinstance(model, bytes | bytearray | memoryview):
        content = bytes(model)
    elif hasattr(model, "SerializeToString"):
        content = model.SerializeToString()
    else:
        raise BadInputError(
            f"a model is a path, bytes, an onnx.ModelProto or a module, not a {type(model).__name__}."
        )
    return lambda options: _core.Runner.from_memory(content, options)


def build_interruptibly(
    build: Callable[[_core.Options], _core.Runner], options: _core.Options, progress: Progress | None
) -> _core.Runner:
    """Builds on another thread, since Python handles signals only on a main thread that is not in C++.

    An interrupted caller does not wait for that thread, which stops at the build's next check.
    """
    abandoned = threading.Event()
    outcome: Future[_core.Runner] = Future()

    def report(phase: str, done: int, total: int) -> bool:
        if progress is not None and not abandoned.is_set():
            progress(phase, done, total)
        return not abandoned.is_set()

    def work() -> None:
        try:
            outcome.set_result(build(options))
        except BaseException as error:
            outcome.set_exception(error)

    options.progress(report)
    if threading.current_thread() is not threading.main_thread():
        return build(options)
    options.interrupt(abandoned.is_set)
    try:
        threading.Thread(target=work, name="outpace-build").start()
        return outcome.result()
    finally:
        abandoned.set()
