"""From an ONNX model or an engine file, and the options of `compile`, to an engine."""

import dataclasses
import functools
import logging
import numbers
import operator
import os
import pathlib
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Protocol, TypedDict, cast

import numpy as np

from . import _arrays, _core
from ._engine import Engine, Path, Progress, by_position_and_name, encoded_path
from ._errors import BadInputError, DeviceError
from ._operators import Operator, register

Shape = Sequence[int | range]
Shapes = Mapping[str, Shape] | Shape
DynamicAxes = Mapping[str, Mapping[int, str] | Sequence[int]]


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


# What is callable is a module of PyTorch, or a model or function of TensorFlow.
Model = Path | bytes | bytearray | memoryview | ModelProto | Callable[..., Any]


class Options(TypedDict, total=False):
    """The keyword arguments of `compile`."""

    device: object
    precision: str | None
    max_error: float
    shapes: Shapes | Sequence[Shapes] | None
    threads: int
    plan_memory: int
    seed: int | None
    tune: bool
    check: bool
    pins: Iterable[str]
    samples: Iterable[Any]
    initializers: Mapping[str, Any] | None
    weights: Path | None
    input_formats: Mapping[str, str] | str | None
    output_formats: Mapping[str, str] | str | None
    mean: Sequence[float] | float
    std: Sequence[float] | float
    white: float
    data_folder: Path | None
    disable: Iterable[str]
    operators: Iterable[Operator]
    plugins: Iterable[Path] | Path
    cache: bool | Path
    progress: Progress | None


NOT_IN_A_FILE = ("threads", "plan_memory", "seed", "plugins", "cache")


def build(model: Model, options: Options) -> Engine:
    native, given = native_options(options), options.get("operators", ())
    operators = tuple(given) if isinstance(given, Iterable) else (given,)
    for definition in operators:
        register(native, definition)
    source = path_or_bytes(model)
    if isinstance(source, bytes):
        read = functools.partial(_core.Runner.from_memory, source)
    else:
        read = functools.partial(_core.Runner.from_file, encoded_path(source))
    unsaved: Options = {name: options[name] for name in NOT_IN_A_FILE if name in options}  # type: ignore[assignment,literal-required]
    origin = UnsavedOptions(unsaved, operators)
    return origin.engine_of(build_interruptibly(read, native, options.get("progress")))


@dataclasses.dataclass(frozen=True)
class UnsavedOptions:
    options: Options
    operators: Sequence[Operator]

    def engine_of(self, runner: _core.Runner) -> Engine:
        engine = Engine(runner, self)
        for note in engine.notes:
            logging.getLogger("outpace").warning("%s", note)
        return engine

    def refit(self, runner: _core.Runner, weights: Mapping[str, Any] | Path, **options: Any) -> Engine:
        if not isinstance(weights, Mapping | str | os.PathLike):
            raise BadInputError(f"`weights` is a dictionary or a path, not a {type(weights).__name__}.")
        given: Options = {"initializers": weights} if isinstance(weights, Mapping) else {"weights": weights}
        native = native_options(cast(Options, options) | given)
        return self.engine_of(build_interruptibly(runner.refit, native, options.get("progress")))

    def reopen(self, file: bytes, device: str) -> Engine:
        return build(file, self.options | {"device": device, "operators": self.operators})


def calibrates(options: Mapping[str, object]) -> bool:
    return str(options.get("precision")).lower() in ("int8", "fp8")


def is_available(device: object) -> bool:
    """Whether "cpu", "cuda" or "cuda:N" can be used."""
    try:
        _core.check_device(str(device))
    except DeviceError:
        return False
    return True


def path_or_bytes(model: Model) -> str | bytes:
    if isinstance(model, str | os.PathLike):
        return os.fsdecode(model)
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    if hasattr(model, "SerializeToString"):
        return bytes(model.SerializeToString())
    raise BadInputError(
        f"a model is a path, bytes, an onnx.ModelProto or a module, not a {type(model).__name__}."
    )


def native_options(options: Options) -> _core.Options:
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"compile() got an unexpected keyword argument '{min(unknown)}'")
    native = _core.Options().threads(options.get("threads", 0))
    native.tuning(options.get("tune", True)).precision_check(options.get("check", True))
    native.device("auto" if options.get("device") is None else str(options["device"]))
    if (precision := options.get("precision")) is not None:
        native.precision(str(precision))
    if (limit := options.get("max_error")) is not None:
        if not isinstance(limit, numbers.Real):
            raise BadInputError(f"`max_error` is a number, not {limit!r}.")
        native.max_error(float(limit))
    if (seed := options.get("seed")) is not None:
        if not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < 2**64:
            raise BadInputError(f"`seed` is a whole number from 0 to 2**64 - 1, not {seed!r}.")
        native.seed(int(seed))
    if (budget := options.get("plan_memory")) is not None:
        if not isinstance(budget, numbers.Integral) or not 0 <= int(budget) < 2**63:
            raise BadInputError(f"`plan_memory` is a number of bytes, not {budget!r}.")
        native.plan_memory(int(budget))
    for pattern in one_or_many(options.get("pins", ())):
        native.pin(pattern)
    for name in one_or_many(options.get("disable", ())):
        native.disable(name)
    if (cache := options.get("cache", True)) is False:
        native.no_cache()
    elif cache is not True:
        native.cache_folder(encoded_path(cache))
    if (folder := options.get("data_folder")) is not None:
        native.data_folder(encoded_path(pathlib.Path(folder)))
    if (shapes := options.get("shapes")) is not None:
        add_shapes(native, shapes)
    add_samples(native, options.get("samples", ()))
    for name, value in (options.get("initializers") or {}).items():
        native.initializer(name, *_arrays.readable(_arrays.on_host(value), name))
    if (weights := options.get("weights")) is not None:
        native.weights(encoded_path(weights))
    add_formats(native, options)
    for path in one_or_many(options.get("plugins", ())):
        native.plugin(encoded_path(path))
    return native


def add_formats(native: _core.Options, options: Options) -> None:
    for given, add in (
        (options.get("input_formats"), native.input_format),
        (options.get("output_formats"), native.output_format),
    ):
        for name, text in (given if isinstance(given, Mapping) else {"": given} if given else {}).items():
            add(name, str(text))
    try:
        means, deviations = np.broadcast_arrays(
            np.ravel(options.get("mean", 0)), np.ravel(options.get("std", 1))
        )
        native.pixel_scaling(options.get("white", 1), means.tolist(), deviations.tolist())
    except (TypeError, ValueError):
        raise BadInputError(
            "`white` is a number, and `mean` and `std` are a number or one for each channel."
        ) from None


def one_or_many(names: Any) -> Iterable[Any]:
    return [names] if isinstance(names, str | os.PathLike) else names


def ends_of(extent: Any) -> tuple[int, int]:
    if not isinstance(extent, range):
        return operator.index(extent), operator.index(extent)
    if not extent:
        raise BadInputError(f"{extent!r} holds no extent.")
    return min(extent[0], extent[-1]), max(extent[0], extent[-1])


def add_shapes(options: _core.Options, shapes: Any) -> None:
    several = isinstance(shapes, list | tuple) and all(
        isinstance(one, Mapping | list | tuple) for one in shapes
    )
    sets = [one if isinstance(one, Mapping) else {"": one} for one in (shapes if several else [shapes])]
    for number, named in enumerate(filter(None, sets)):
        for name, shape in named.items():
            try:
                ends = [ends_of(extent) for extent in shape]
                options.shape_range(name, [end[0] for end in ends], [end[1] for end in ends], number)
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


def build_interruptibly(
    read: Callable[[_core.Options], _core.Runner], options: _core.Options, progress: Progress | None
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
            outcome.set_result(read(options))
        except BaseException as error:
            outcome.set_exception(error)

    options.progress(report)
    if threading.current_thread() is not threading.main_thread():
        return read(options)
    options.interrupt(abandoned.is_set)
    try:
        threading.Thread(target=work, name="outpace-build").start()
        return outcome.result()
    finally:
        abandoned.set()
