"""`outpace.compile` for a `torch.nn.Module`."""

import ast
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._build import DynamicAxes, Options, calibrates
from .._engine import Engine, Inputs, Path, State, by_position_and_name
from .._errors import BadInputError, UnsupportedError
from .._settings import overridden
from . import writes
from .agreement import require_agreement
from .clocks import require_timeless
from .draws import global_generators, require_no_frozen_draws, without_entropy
from .effects import storages_in
from .export import EXPORTER_LOCK, device_of, engine_of, export
from .snapshot import Snapshot
from .state import is_iterator, refuse_state, require_stateless
from .tracing import holds_a_detector, trace

PLAIN_TYPES = (type(None), bool, int, float, str, torch.dtype, torch.device)
# The initializers that hold each entry of a `state_dict`. Tied weights share one, unused ones have none.
WeightNames = Mapping[str, Sequence[str]]


class Structure:
    """A nest of tuples, lists, dictionaries and the like, with its tensors taken out."""

    def __init__(self, nest: Any, role: str) -> None:
        leaves, self._layout = pytree.tree_flatten_with_path(nest)
        self._paths = [".".join(map(text_of_key, path)) for path, _ in leaves]
        self._places = [place for place, (_, leaf) in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
        self._leaves = [None if isinstance(leaf, torch.Tensor) else leaf for _, leaf in leaves]
        self.names = [self._paths[place] for place in self._places]
        for path, leaf in zip(self._paths, self._leaves, strict=True):
            if not isinstance(leaf, PLAIN_TYPES):
                raise UnsupportedError(
                    f"{role} '{path}' is a {type(leaf).__name__}, not a tensor or a constant. Leave it out, "
                    "or register its class, as torch.export.register_dataclass does."
                )

    def filled(self, tensors: Sequence[Any]) -> Any:
        leaves = list(self._leaves)
        for place, tensor in zip(self._places, tensors, strict=True):
            leaves[place] = tensor
        return pytree.tree_unflatten(leaves, self._layout)

    def tensors_of(self, nest: Any) -> list[Any]:
        try:
            leaves = self._layout.flatten_up_to(nest)
        except ValueError as error:
            raise BadInputError(f"the inputs are not arranged as the examples were: {error}") from None
        tensors = [leaves[place] for place in self._places]
        for place in self._places:
            leaves[place] = None
        for path, given, fixed in zip(self._paths, leaves, self._leaves, strict=True):
            if type(given) is not type(fixed) or repr(given) != repr(fixed):  # which tells -0.0 from 0.0
                raise BadInputError(f"input '{path}' is not a tensor, so it is fixed at {fixed!r}.")
        return tensors


def text_of_key(key: Any) -> str:
    return str(next(getattr(key, field) for field in ("key", "idx", "name") if hasattr(key, field)))


class Arguments:
    """The arguments of a module's `forward`, whether a call gives them by position or by name."""

    def __init__(self, module: Any, examples: Any) -> None:
        self._signature = inspect.signature(module.forward)
        unnamed, named = split_inputs(examples)
        self._structure = Structure(self._by_name(unnamed, named), "input")
        # What `**kwargs` collects goes by its own name.
        parameters = self._signature.parameters.values()
        prefix = next((f"{one.name}." for one in parameters if one.kind is one.VAR_KEYWORD), "")
        self.names = [name.removeprefix(prefix) for name in self._structure.names]
        self.are_plain = not named and all(isinstance(value, torch.Tensor) for value in unnamed)

    def tensors_of(self, unnamed: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        return self._structure.tensors_of(self._by_name(unnamed, named))

    def bound(self, tensors: Sequence[Any]) -> inspect.BoundArguments:
        return inspect.BoundArguments(self._signature, self._structure.filled(tensors))

    def _by_name(self, unnamed: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return dict(self._signature.bind(*unnamed, **named).arguments)
        except TypeError as error:
            raise BadInputError(f"the inputs do not fit the module's forward: {error}.") from None


def split_inputs(inputs: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """A named tuple is one argument, and a plain one is all of them."""
    return ((inputs,), {}) if hasattr(inputs, "_fields") else by_position_and_name(inputs)


@dataclasses.dataclass
class Observed:
    """What a call of the module showed."""

    results: Structure
    possible_state: list[str]
    draws_in_python: bool


class FlatModule(torch.nn.Module):
    """Wraps a module so that it takes and returns only tensors, and notes the side effects of a call."""

    def __init__(self, module: Any, arguments: Arguments, note: Callable[[Observed], None]) -> None:
        super().__init__()
        self.training = False
        self.module = module
        self.arguments = arguments
        self.note = note  # a closure, since the exporter and snapshots undo changes to attributes

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        bound = self.arguments.bound(tensors)
        arguments, attributes = Snapshot(bound.arguments), Snapshot(self.module)
        storages = {name: storages_in(tensor) for name, tensor in attributes.tensors.items()}
        layouts, generators = list(map(layout_of, tensors)), global_generators()
        with without_entropy():
            result = self.module(*bound.args, **bound.kwargs)
        if changed := [name.partition(".")[0] for name in arguments.changes()]:
            raise UnsupportedError(
                f"the module adds, removes or replaces an item of its argument '{changed[0]}', which an "
                "engine cannot do. Wrap it in a module that gives it a copy, and returns what is needed."
            )
        for name, tensor, layout in zip(self.arguments.names, tensors, layouts, strict=True):
            if layout_of(tensor) != layout:
                raise UnsupportedError(
                    f"the module changes the shape or the storage of input '{name}', which an engine "
                    "cannot do. Wrap it in a module that gives it a clone."
                )
        # The exporter misses an assignment to `.data`.
        if replaced := [
            name for name, one in attributes.tensors.items() if storages_in(one) != storages[name]
        ]:
            refuse_state(replaced)
        structure = Structure(result, "output")
        suspects = [*attributes.changes(), *attributes.slots(is_iterator)]
        self.note(Observed(structure, suspects, generators != global_generators()))
        return tuple(structure.tensors_of(result))

    def unobserved(self, *tensors: Any) -> tuple[Any, ...]:
        bound = self.arguments.bound(tensors)
        result = self.module(*bound.args, **bound.kwargs)
        return tuple(Structure(result, "output").tensors_of(result))


def layout_of(tensor: Any) -> object:
    """Shape, strides and storage. Symbolic numbers go by their formulas, as comparing them adds a guard."""
    numbers = [one if isinstance(one, int) else one.node._expr for one in (*tensor.shape, *tensor.stride())]
    return numbers, storages_in(tensor)


class ModuleEngine(Engine):
    """An engine with its module's signature. It still returns a flat tuple, and `run` takes flat inputs."""

    def __init__(
        self, engine: Engine, arguments: Arguments, results: Structure, weights: WeightNames
    ) -> None:
        super().__init__(engine._runner, engine._origin)
        self._plain = engine
        self._arguments = arguments
        self._results = results
        self._wrapping: tuple[Any, ...] = (arguments, results, weights)
        self._weights = weights

    def refit(self, weights: Mapping[str, Any] | Path, **options: Any) -> Engine:
        """The weights are named as in the module's `state_dict`, and samples are its arguments."""
        samples = [self._arguments.tensors_of(*split_inputs(one)) for one in options.pop("samples", ())]
        if isinstance(weights, Mapping):
            weights = {
                own: value for name, value in weights.items() for own in self._weights.get(name, [name])
            }
        return type(self)(self._plain.refit(weights, samples=samples, **options), *self._wrapping)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._plain, *self._wrapping)

    def __call__(self, /, *inputs: Any, **named: Any) -> tuple[Any, ...]:
        if named or not self._arguments.are_plain or len(inputs) != len(self.inputs):
            inputs = tuple(self._arguments.tensors_of(inputs, named))
        return super().__call__(*inputs)

    def forward(self, /, *inputs: Any, **named: Any) -> Any:
        """Returns the outputs arranged as the module did."""
        return self._results.filled(self(*inputs, **named))


class WritingEngine(ModuleEngine):
    """For a module that writes to its arguments. The new values are further outputs, copied back here."""

    def __init__(
        self,
        engine: Engine,
        arguments: Arguments,
        results: Structure,
        weights: WeightNames,
        written: list[int],
    ) -> None:
        super().__init__(engine, arguments, results, weights)
        self.outputs = self.outputs[: -len(written)]
        self._written = written
        self._wrapping += (written,)

    def __call__(self, /, *inputs: Any, **named: Any) -> tuple[Any, ...]:
        return self.run(self._arguments.tensors_of(inputs, named))

    def run(self, inputs: Inputs, *, stream: object = None) -> tuple[Any, ...]:
        ordered = self._in_graph_order(*by_position_and_name(inputs))
        writes.require_writable(ordered, self._written, self._arguments.names)
        outputs = super().run(ordered, stream=stream)
        for place, value in zip(self._written, outputs[len(self.outputs) :], strict=True):
            writes.write(ordered[place], value)
        return outputs[: len(self.outputs)]

    def state(self, links: Mapping[str, str] | None = None) -> State:
        raise UnsupportedError("a module that writes to its arguments keeps its state in those.")

    def save(self, path: Path) -> None:
        raise UnsupportedError(
            f"the module writes to input '{self._arguments.names[self._written[0]]}', which a saved engine "
            "cannot do. Wrap it in a module that gives it a clone, and returns the clone if that is needed."
        )


def compile_module(
    module: Any, examples: Any, dynamic_axes: DynamicAxes | None, options: Options, verify: bool = True
) -> ModuleEngine:
    """`verify` is false for a caller that compares the engine with the module itself."""
    if examples is None:
        raise BadInputError("a module needs example inputs: outpace.compile(module, (image,)).")
    module = getattr(module, "_orig_mod", module)  # what torch.compile wrapped
    arguments = Arguments(module, examples)
    tensors = arguments.tensors_of(*split_inputs(examples))
    axes = axes_of_each(dict(zip(arguments.names, tensors, strict=True)), dynamic_axes or {})
    calls: list[Observed] = []
    with as_exported(module):
        flat = FlatModule(module, arguments, lambda seen: calls.append(seen))
        model, written = (
            trace(flat, tensors, axes)
            if holds_a_detector(module)
            else export(flat, tensors, axes, arguments.names)
        )
        require_timeless(flat, tensors)
        if calls[0].draws_in_python:
            require_no_frozen_draws(flat, tensors)
        if calls[0].possible_state:
            require_stateless(flat, tensors, calls[0].possible_state)
    results = calls[0].results
    name_nodes_by_module(model.graph)
    outputs = [f"output.{path}" if path else "output" for path in results.names]
    name_ports(model.graph, arguments.names, outputs + [arguments.names[place] for place in written])

    if options.get("device") in (None, "auto") and tensors:
        options["device"] = device_of(tensors)
    samples = [arguments.tensors_of(*split_inputs(sample)) for sample in options.get("samples", ())]
    options["samples"] = samples if samples or calibrates(options) else [tensors]
    engine = engine_of(model, options)
    if verify and options.get("check", True) and not options.get("initializers") and not calibrates(options):
        with as_exported(module):
            require_agreement(engine, flat, tensors)
    weights = weight_names(module, engine)
    if written:
        return WritingEngine(engine, arguments, results, weights, written)
    return ModuleEngine(engine, arguments, results, weights)


def weight_names(module: Any, engine: Engine) -> WeightNames:
    known, state = set(engine._runner.initializer_names()), module.state_dict(keep_vars=True)
    by_tensor: dict[int, list[str]] = {id(tensor): [] for tensor in state.values()}
    for name, tensor in state.items():
        if f"module.{name}" in known:
            by_tensor[id(tensor)].append(f"module.{name}")
    return {name: by_tensor[id(tensor)] for name, tensor in state.items()}


def axes_of_each(tensors: Mapping[str, Any], dynamic_axes: DynamicAxes) -> list[dict[int, str]]:
    axes: dict[str, dict[int, str]] = {name: {} for name in tensors}
    for name, wanted in dynamic_axes.items():
        if name not in tensors:
            raise BadInputError(
                f"dynamic_axes names no input '{name}'. The inputs are: {', '.join(tensors)}."
            )
        rank = tensors[name].dim()
        for axis in wanted:
            if not -rank <= axis < rank:
                raise BadInputError(f"input '{name}' has {rank} axes, so axis {axis} cannot be dynamic.")
            made_up = f"{name.replace('.', '_')}_{axis % rank}"
            axes[name][axis % rank] = wanted[axis] if isinstance(wanted, Mapping) else made_up
    return list(axes.values())


@contextmanager
def as_exported(module: Any) -> Iterator[None]:
    """In `eval()`, and without the single op for an encoder's layer, which the exporter cannot translate."""
    with EXPORTER_LOCK, overridden(module.modules(), training=False) as undo:
        undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        yield


def name_ports(graph: Any, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Names the inputs and outputs, and renames any other value that has one of those names."""
    outputs = [f"{name}:result" if name in inputs else name for name in outputs]
    for node in graph.all_nodes():
        for value in node.outputs:
            if value.name in (*inputs, *outputs):
                value.name += ":inner"
    # A tensor that is several ports takes the name of the first.
    for value, name in reversed([*zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True)]):
        value.name = name


def name_nodes_by_module(graph: Any) -> None:
    """Gives names such as /layer1/0/conv1/conv2d, by which pins and reports know modules."""
    for node in graph:
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        modules = scopes[-2].split(".")[1:] if len(scopes) > 1 else []
        node.name = "/".join(["", *modules, (node.name or node.op_type).removeprefix("node_")])
