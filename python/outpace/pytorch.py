"""The back end of `torch.compile(model, backend="outpace")`, and the report of what it converted."""

import dataclasses
import functools
import itertools
import logging
import time
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch

from . import _core
from ._build import Options, calibrates
from ._errors import BadInputError
from ._torch.blame import reason_of
from ._torch.effects import NEEDS_GRADIENT, effects_of, is_plain
from ._torch.export import EXPORTER_LOCK
from ._torch.partition import Partition, name_of
from ._torch.piece import Converted
from ._torch.precision import tf32_allowed
from ._torch.report import Graph, Piece, Report
from ._torch.weights import Layouts

__all__ = ["Graph", "Piece", "Report", "backend", "report"]

_OPTIONS = ("cache", "check", "disable", "measure", "precision", "progress", "threads", "tune")
_MOST_SHAPES = 8  # each has its own copy of the weights
_CALLS_BEFORE_A_FURTHER_SHAPE = 3
_MOST_COUNTED_SHAPES = 4096

_variants: "weakref.WeakValueDictionary[int, _Variant]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


def report() -> Report:
    """The pieces of each graph that has run since `torch.compiler.reset()`, and the cause of each cut."""
    return Report(tuple(variant.report for variant in list(_variants.values())))


class _Backend:
    __name__ = "outpace"

    def __call__(
        self,
        module: Any,
        example_inputs: Sequence[Any],
        options: Mapping[str, Any] | None = None,
        mode: str | None = None,
    ) -> Callable[..., Any]:
        """Leaves the work to the first call, which has real tensors of concrete shapes."""
        given = {name: value for name, value in (options or {}).items() if value is not None}
        if unknown := [name for name in given if name not in _OPTIONS]:
            raise BadInputError(f"there is no option '{unknown[0]}'. The options are: {', '.join(_OPTIONS)}.")
        if calibrates(given):
            raise BadInputError("that precision needs samples. Give them to outpace.compile(module, ...).")
        if "precision" in given:
            _core.Options().precision(str(given["precision"]))
        measure = bool(given.pop("measure", True))
        return _CompiledGraph(module, example_inputs, cast(Options, given), measure).run

    def reset(self) -> None:
        _variants.clear()


backend = _Backend()


@dataclasses.dataclass
class _Variant:
    """A graph for one set of shapes and of weights. It has no `function` while it stays in PyTorch."""

    report: Graph
    function: Callable[..., Any] | None = None
    engines: Sequence[Converted] = ()
    build_seconds: float = 0.0
    builds: int = 1
    patience: float = float("inf")  # the seconds still to spend in PyTorch before it is renewed
    retired: tuple[Callable[..., Any], Graph] | None = None  # the function and the report before that

    @property
    def is_stale(self) -> bool:
        return any(engine.watch.is_stale for engine in self.engines)

    def retire(self) -> None:
        """Weights may change at every call, so renewing the engines backs off exponentially."""
        if self.function and all(engine.can_refit for engine in self.engines):
            self.retired = self.function, self.report
        self.function, self.engines = None, self.engines if self.retired else ()
        self.patience = self.build_seconds * (2 ** (self.builds - 1) - 1)
        pieces = [
            Piece(piece.ops, "its weights keep changing", piece.source) if piece.in_outpace else piece
            for piece in self.report.pieces
        ]
        self.report = Graph(self.report.shapes, tuple(pieces))

    def run_and_refit(self, function: Callable[..., Any], report: Graph, inputs: Sequence[Any]) -> Any:
        """If an engine cannot be refitted, all are dropped and built anew."""
        start = time.perf_counter()
        for engine in self.engines:
            engine.refits_next = True
        outputs = function(*inputs)
        self.retired = None
        if self.is_stale:
            self.engines = ()
        else:
            self.function, self.report = function, report
            self.builds, self.build_seconds = self.builds + 1, time.perf_counter() - start
        return outputs


@dataclasses.dataclass
class _Instance:
    """Dynamo gives one graph to all the modules of a class. This is what belongs to one of them."""

    references: list[Any]  # weak references to its weights, whose callbacks drop the instance
    builds_at_once: bool
    layouts: Layouts = dataclasses.field(default_factory=Layouts)
    variants: dict[object, _Variant] = dataclasses.field(default_factory=dict)
    calls: Counter[object] = dataclasses.field(default_factory=Counter)

    def deserves_variant(self, key: object) -> bool:
        if len(self.variants) >= _MOST_SHAPES:
            return False
        if len(self.calls) > _MOST_COUNTED_SHAPES:
            self.calls.clear()
        self.calls[key] += 1
        return (self.builds_at_once and not self.variants) or self.calls[key] >= _CALLS_BEFORE_A_FURTHER_SHAPE


class _CompiledGraph:
    def __init__(self, module: Any, examples: Sequence[Any], options: Options, measure: bool) -> None:
        self._module = module
        self._options = options
        self._measure = measure
        self._placeholders = list(module.graph.find_nodes(op="placeholder"))
        kinds = [_kind_of(*pair) for pair in zip(self._placeholders, examples, strict=True)]
        self._weights, self._tensors, self._numbers = (
            [place for place, kind in enumerate(kinds) if kind == wanted]
            for wanted in ("weight", "tensor", "number")
        )
        self._on_gpu = any(getattr(example, "is_cuda", False) for example in examples)
        self._instances: dict[tuple[int, ...], _Instance] = {}
        self._weights_come_and_go = False

    def run(self, *inputs: Any) -> Any:
        if self._on_gpu and torch.cuda.is_current_stream_capturing():
            return self._module.forward(*inputs)
        weights = [inputs[place] for place in self._weights]
        instance = self._instance_of(weights)
        key = (
            instance.layouts.number_of(weights),
            *[(inputs[place].shape, inputs[place].stride()) for place in self._tensors],
            *[inputs[place] for place in self._numbers],
            self._on_gpu and tf32_allowed(),
        )
        variant = instance.variants.get(key)
        if variant is None:
            return (
                self._build(instance, key, inputs)
                if instance.deserves_variant(key)
                else self._module.forward(*inputs)
            )
        if function := variant.function:
            outputs = function(*inputs)
            if variant.is_stale:
                variant.retire()
            return outputs
        if variant.patience <= 0:
            if retired := variant.retired:
                return variant.run_and_refit(*retired, inputs)
            return self._build(instance, key, inputs)
        start = time.perf_counter()
        outputs = self._module.forward(*inputs)
        variant.patience -= time.perf_counter() - start
        return outputs

    def _instance_of(self, weights: Sequence[Any]) -> _Instance:
        key = tuple(map(id, weights))
        if key not in self._instances:
            forget = _forgetting(weakref.ref(self), key)
            references = [weakref.ref(weight, forget) for weight in weights]
            self._instances[key] = _Instance(references, builds_at_once=not self._weights_come_and_go)
        return self._instances[key]

    def _build(self, instance: _Instance, key: object, inputs: Sequence[Any]) -> Any:
        start = time.perf_counter()
        with EXPORTER_LOCK:
            variant, outputs = self._first_run(inputs)
        variant.build_seconds = time.perf_counter() - start
        if earlier := instance.variants.get(key):
            variant.builds = earlier.builds + 1
        instance.variants[key] = _variants[next(_numbers)] = variant
        logging.getLogger("outpace").info("%s", variant.report)
        if any(piece.reason == NEEDS_GRADIENT for piece in variant.report.pieces):
            _warn_of_gradients()
        return outputs

    def _first_run(self, inputs: Sequence[Any]) -> tuple[_Variant, Any]:
        shapes = tuple(tuple(inputs[place].shape) for place in self._tensors)
        try:
            effects = effects_of(self._module, inputs)
        except Exception as error:  # if the fault is the model's, PyTorch raises it again
            ops = tuple(name_of(node) for node in self._module.graph.nodes if node.op.startswith("call"))
            return _Variant(Graph(shapes, (Piece(ops, reason_of(error)),))), self._module.forward(*inputs)
        for place in self._numbers:
            effects[self._placeholders[place]].is_known = True
        weights = {self._placeholders[place]: inputs[place] for place in self._weights}
        partition = Partition(self._module, effects, weights, self._options, self._measure)
        outputs = partition.run(*inputs)
        variant = _Variant(Graph(shapes, tuple(partition.report)))
        if partition.converted:
            variant.engines = [converted for _, converted in partition.converted]
            variant.function = partition.rewritten()
        return variant, outputs


def _kind_of(placeholder: Any, example: Any) -> str | None:
    if isinstance(example, (int, float, *torch.types.py_sym_types)):
        return "number"
    if not isinstance(example, torch.Tensor) or not is_plain(example):
        return None
    is_buffer = "_buffers_" in placeholder.name
    return "weight" if isinstance(example, torch.nn.Parameter) or is_buffer else "tensor"


def _forgetting(graph: "weakref.ref[_CompiledGraph]", key: tuple[int, ...]) -> Callable[[object], None]:
    def forget(_: object) -> None:
        if alive := graph():
            alive._instances.pop(key, None)
            alive._weights_come_and_go = True

    return forget


@functools.cache
def _warn_of_gradients() -> None:
    logging.getLogger("outpace").warning(
        "Ops that need a gradient stay in PyTorch. For inference, call the model under torch.no_grad()."
    )
