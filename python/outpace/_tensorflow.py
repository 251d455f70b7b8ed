"""TensorFlow's models, converted to ONNX by tf2onnx."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ._build import ModelProto
from ._engine import by_position_and_name
from ._errors import BadInputError, InvalidModelError, UnsupportedError

try:
    import tensorflow as tf
    import tf2onnx
except ImportError as error:
    raise ImportError(f"{error}. A TensorFlow model needs it: pip install 'outpace[tensorflow]'") from error

OPSET = 18
SIGNATURE = "serving_default"
UPDATES = ("AssignAddVariableOp", "AssignSubVariableOp", "AssignVariableOp", "ResourceStridedSliceAssign")

# A function of a flat list of tensors, and their descriptions.
Flat = tuple[Callable[..., Any], Sequence[Any]]


def to_onnx(model: Any, examples: Any) -> ModelProto:
    """Inputs and outputs keep TensorFlow's names."""
    model = load(Path(model)) if isinstance(model, str) or hasattr(model, "__fspath__") else model
    function, specs = declared_by(model) or inferred_from(model, examples)
    names: list[str] = []

    def flat(*tensors: Any) -> list[Any]:
        results = function(*tensors)
        names[:] = names_in(results, "output")
        return [tf.identity(result) for result in tf.nest.flatten(results)]

    try:
        traced = tf.function(flat)
        require_stateless(traced.get_concrete_function(*specs).graph.as_graph_def())
        converted, _ = tf2onnx.convert.from_function(traced, specs, opset=OPSET)
    except Exception as error:  # the model's own code runs here too
        raise UnsupportedError(f"tf2onnx cannot convert this: {error}") from error
    ports = [*converted.graph.input, *converted.graph.output]
    inputs = [spec.name for spec in specs]
    wanted = inputs + [f"{name}_output" if name in inputs else name for name in names]
    displaced = {name: f"{name}:inner" for name in wanted}
    rename(converted.graph, displaced | {port.name: name for port, name in zip(ports, wanted, strict=True)})
    return converted


def require_stateless(definition: Any) -> None:
    """tf2onnx makes constants of the variables. It drops their updates, or fails obscurely."""
    called = [node for function in definition.library.function for node in function.node_def]
    for node in (*definition.node, *called):
        if node.op in UPDATES or node.op.startswith("ResourceScatter"):
            raise UnsupportedError(
                f"the model changes a variable as it runs, in '{node.name}', and an engine keeps no state."
            )


def load(path: Path) -> Any:
    if not path.exists():
        raise BadInputError(f"there is no file '{path}'.")
    try:
        if path.is_dir():
            return tf.saved_model.load(str(path))
        return tf.keras.models.load_model(path, compile=False)
    except Exception as error:
        raise InvalidModelError(f"TensorFlow cannot load '{path}': {error}") from error


def declared_by(model: Any) -> Flat | None:
    if signatures := getattr(model, "signatures", None):
        served = [name for name in signatures if not name.startswith("_")]
        if SIGNATURE not in served and len(served) != 1:
            raise BadInputError(f"choose one of the signatures {served}: compile `model.signatures[name]`.")
        return declared_by(signatures[SIGNATURE if SIGNATURE in served else served[0]])
    if hasattr(model, "structured_input_signature"):
        return flattened(model, *model.structured_input_signature)
    if getattr(model, "input_signature", None):
        return flattened(model, model.input_signature, {})
    if getattr(model, "inputs", None):
        # A Sequential model has a list of inputs, but no `input` until it has been called.
        inputs = getattr(model, "input", model.inputs[0])
        specs = tf.nest.map_structure(lambda one: tf.TensorSpec(one.shape, one.dtype, one.name), inputs)
        return flattened(for_inference(model), [specs], {})
    return None


def inferred_from(model: Any, examples: Any) -> Flat:
    """The first axis of each input stays dynamic, as Keras has it."""
    if examples is None or not callable(model):
        raise BadInputError("this model declares no inputs, so it must be callable and have example inputs.")

    def spec_of(example: Any) -> Any:
        array = np.asarray(example)
        return tf.TensorSpec([None, *array.shape[1:]][: array.ndim], array.dtype)

    return flattened(for_inference(model), *tf.nest.map_structure(spec_of, by_position_and_name(examples)))


def for_inference(model: Any) -> Any:
    return functools.partial(model, training=False) if isinstance(model, tf.keras.layers.Layer) else model


def flattened(function: Callable[..., Any], unnamed: Sequence[Any], named: Mapping[str, Any]) -> Flat:
    nest = [*unnamed, dict(named)]
    leaves = tf.nest.flatten(nest)
    if not all(isinstance(leaf, tf.TensorSpec) for leaf in leaves):
        raise UnsupportedError("an input of the model is not a dense tensor.")

    def call(*tensors: Any) -> Any:
        *arguments, keywords = tf.nest.pack_sequence_as(nest, tensors)
        return function(*arguments, **keywords)

    names = zip(leaves, names_in(nest, "input"), strict=True)
    return call, [tf.TensorSpec(spec.shape, spec.dtype, spec.name or name) for spec, name in names]


def names_in(nest: Any, role: str) -> list[str]:
    """A tensor's key if it is in a dictionary, and otherwise its number."""
    keys = [path[-1] if path else None for path in tf.__internal__.nest.yield_flat_paths(nest)]
    return [
        key if isinstance(key, str) and keys.count(key) == 1 else f"{role}_{number}"
        for number, key in enumerate(keys)
    ]


def rename(graph: Any, names: Mapping[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        for ends in (node.input, node.output):
            ends[:] = [names.get(name, name) for name in ends]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                rename(attribute.g, names)
