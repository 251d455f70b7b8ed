import difflib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from . import _arrays, _core
from ._errors import BadInputError

Path = str | os.PathLike[str]
Inputs = Sequence[Any] | Mapping[str, Any]
Progress = Callable[[str, int, int], object]


class Port(NamedTuple):
    """An input or output as the model declares it.

    An extent is a number, a symbol or None, and `shape` is None if even the rank is open.
    """

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None


class Counters(NamedTuple):
    """The work that an engine has done since its build began, and did not find in a cache."""

    plans_built: int
    kernels_compiled: int
    steps_tuned: int
    weight_bytes_prepared: int


class Callee:
    """What engines and states have in common."""

    def __init__(self, runner: _core.Runner, operators: Sequence[object]) -> None:
        self._runner = runner
        self._operators = operators  # the runner refers to them weakly
        every_input = tuple(Port(*port) for port in runner.inputs())
        feeds = {output: fed for output, fed in enumerate(runner.carried_to()) if fed >= 0}
        self.inputs = tuple(port for index, port in enumerate(every_input) if index not in feeds.values())
        self.overridable_inputs = tuple(Port(*port) for port in runner.overridable_inputs())
        self.outputs = tuple(Port(*port) for index, port in enumerate(runner.outputs()) if index not in feeds)
        self._names = tuple(port.name for port in self.inputs)
        self._overridable = {port.name: port for port in self.overridable_inputs}
        self._every_name = tuple(port.name for port in every_input)
        self._carried = frozenset(self._every_name) - frozenset(self._names)
        # What follows a call's own inputs, if those come first.
        are_first = self._every_name[: len(self._names)] == self._names
        self._left_out = (None,) * len(self._carried) if are_first else None

    def __call__(self, /, *inputs: Any, **named: Any) -> tuple[Any, ...]:
        """Runs the model, and returns new tensors in graph order, of the inputs' kind and on their device.

        Inputs without a name fill, in order, those that no other names. One of `overridable_inputs` is
        given by name, and keeps its initializer's value in a call that leaves it out.
        """
        if named or self._left_out is None or len(inputs) != len(self._names):
            inputs = self._in_graph_order(inputs, named)
        else:
            inputs += self._left_out
        results = self._runner.try_run(inputs)
        return self._run(inputs, None) if results is None else results

    def run(self, inputs: Inputs, *, stream: object = None) -> tuple[Any, ...]:
        """A call with a list or a dictionary of inputs, and the CUDA stream for those on the GPU."""
        ordered = self._in_graph_order(*by_position_and_name(inputs))
        results = self._runner.try_run(ordered) if stream is None else None
        return self._run(ordered, stream) if results is None else results

    def wait(self) -> None:
        """Waits for the calls that did not, and raises if one of them met an index out of range."""
        self._runner.wait()

    def _run(
        self, inputs: tuple[Any, ...], given_stream: object, poll: Callable[[], None] | None = None
    ) -> tuple[Any, ...]:
        stream, wait = _arrays.choose_stream(inputs, given_stream)
        handle = _arrays.handle_of(stream)
        pairs = [
            (None, _arrays.OWN_TYPE)
            if value is None and name not in self._names
            else _arrays.readable(value, name, handle)
            for value, name in zip(inputs, (*self._every_name, *self._overridable), strict=False)
        ]
        values, types = tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs)
        return self._runner.run(values, types, handle, stream, wait, poll)

    def _in_graph_order(self, unnamed: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
        """The inputs and, if any is named, all the overridable ones, with None for those that are not."""
        overrides: tuple[Any, ...] = ()
        if not self._overridable.keys().isdisjoint(named):
            overrides = tuple(map(named.get, self._overridable))
            named = {name: value for name, value in named.items() if name not in self._overridable}
        vacant = [name for name in self._names if name not in named]
        if len(unnamed) != len(vacant) or len(named.keys() - self._carried) + len(vacant) != len(self._names):
            raise BadInputError(
                f"{self._mismatch(len(unnamed), named)} The inputs are: {', '.join(self._names)}."
            )
        given = {**dict(zip(vacant, unnamed, strict=True)), **named}
        return tuple(map(given.get, self._every_name)) + overrides

    def _mismatch(self, unnamed: int, named: Mapping[str, Any]) -> str:
        if unknown := [name for name in named if name not in self._every_name]:
            guess = guess_among(unknown[0], (*self._every_name, *self._overridable))
            return f"the model has no input '{unknown[0]}'.{guess}"
        if missing := [name for name in self._names if name not in named][unnamed:]:
            return f"input '{missing[0]}' is missing."
        return f"too many inputs: the model takes {len(self._names)} and was given {unnamed + len(named)}."


class State(Callee):
    """A model with outputs that feed back into its inputs, from `Engine.state`, for one thread at a time.

    Those stay on the device, and are not among `inputs` and `outputs`. A call may give such an input by name,
    to replace it. At first it is zeros, with no extent on an axis that grows.
    """

    def reset(self) -> None:
        """The next call starts afresh."""
        self._runner.reset_state()

    def read(self, name: str) -> Any:
        """A NumPy copy of what the next call would take as this input."""
        return self._runner.read_state(name)


class Origin(Protocol):
    """What an engine was built with and its file does not hold, from which others like it are made."""

    @property
    def operators(self) -> Sequence[object]: ...
    def refit(self, runner: _core.Runner, weights: Mapping[str, Any] | Path, **options: Any) -> "Engine": ...
    def reopen(self, file: bytes, device: str) -> "Engine": ...


class Engine(Callee):
    """A model compiled for one device, from `compile` or `load`. Any number of threads may call it."""

    def __init__(self, runner: _core.Runner, origin: Origin) -> None:
        super().__init__(runner, origin.operators)
        self._origin = origin
        self.metadata = runner.metadata()[-1]
        self.device = runner.device()
        self.precision = runner.precision()
        self.notes = tuple(runner.notes())

    def state(self, links: Mapping[str, str] | None = None) -> State:
        """A new sequence of calls, in which each output that `links` names feeds its input in the next call.

        By default each `present...` feeds its `past_key_values...` or `past...`.
        """
        return State(self._runner.with_state(list((links or {}).items())), self._operators)

    def refit(
        self,
        weights: Mapping[str, Any] | Path,
        *,
        samples: Iterable[Any] = (),
        check: bool = True,
        progress: Progress | None = None,
    ) -> "Engine":
        """A new engine with these weights, and with the tactics, kernels and settings of this one.

        `weights` are arrays by the names of initializers, a safetensors file, or another ONNX file. The other
        arguments are as for `compile`.
        """
        return self._origin.refit(self._runner, weights, samples=samples, check=check, progress=progress)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._origin.reopen, (self._runner.to_bytes(), self.device)

    def save(self, path: Path) -> None:
        self._runner.save(encoded_path(path))

    @property
    def counters(self) -> Counters:
        return Counters(*map(self._runner.counter, range(len(Counters._fields))))

    def __repr__(self) -> str:
        inputs, outputs = ", ".join(self._names), ", ".join(port.name for port in self.outputs)
        return f"<outpace.Engine ({inputs}) -> ({outputs}) on {self.device} at {self.precision}>"


def by_position_and_name(inputs: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """Splits a dictionary of inputs, a list or tuple of them, or a model's only one."""
    if isinstance(inputs, Mapping):
        return (), inputs
    return (inputs if isinstance(inputs, list | tuple) else (inputs,)), {}


def guess_among(given: object, names: Iterable[str]) -> str:
    """What follows the refusal of a name, if another is near it."""
    by_lowercase = {name.lower(): name for name in names}
    near = difflib.get_close_matches(str(given).lower(), by_lowercase, n=1)
    return f" Did you mean '{by_lowercase[near[0]]}'?" if near else ""


def encoded_path(path: Path) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise BadInputError("a path cannot hold a null character.")
    return encoded
