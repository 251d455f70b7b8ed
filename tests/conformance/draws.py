"""Seeded models of one node, with random types, shapes, attributes and opsets."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

T = TypeVar("T")
Array = np.typing.NDArray[Any]

MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"
OLDEST_OPSET, NEWEST_OPSET = 7, 25  # of those that onnxruntime knows too
TYPES = {"float": "f4", "double": "f8", "float16": "f2", "bool": "?"} | {
    f"{sign}int{8 * size}": f"{sign or 'i'}{size}" for sign in ("", "u") for size in (1, 2, 4, 8)
}


@dataclass(frozen=True)
class Known:
    """An input that is always an initializer. Any other array may be one, or an input of the model."""

    array: Array


def known(values: Any, dtype: Any = np.int64) -> Known:
    return Known(np.asarray(values, dtype))


@dataclass(frozen=True)
class Drawn:
    model: onnx.ModelProto
    feeds: dict[str, Array]


class Draw:
    def __init__(self, name: str, seed: int) -> None:
        self.domain, _, self.op_type = name.rpartition(".")
        self.rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
        versions = range(OLDEST_OPSET, NEWEST_OPSET + 1)
        versions = [opset for opset in versions if defs.has(self.op_type, opset) and not self.domain]
        versions = [opset for opset in versions if not defs.get_schema(self.op_type, opset).deprecated]
        self.opset = self.pick(*versions or [21])
        self.schema = defs.get_schema(self.op_type, self.opset) if versions else None

    def pick(self, *options: T) -> T:
        return options[self.rng.integers(len(options))]

    def chance(self, probability: float = 0.5) -> bool:
        return bool(self.rng.random() < probability)

    def maybe(self, value: T) -> T | None:
        return self.pick(value, None)

    def integer(self, low: int, high: int) -> int:
        return int(self.rng.integers(low, high + 1))

    def integers(self, low: int, high: int, count: int) -> list[int]:
        return [self.integer(low, high) for _ in range(count)]

    def real(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def flag(self) -> int | None:
        return self.pick(None, 0, 1)

    def shape(self, low: int = 0, high: int = 4, empty: bool = True) -> list[int]:
        return [
            0 if empty and self.chance(0.04) else self.integer(1, 5) for _ in range(self.integer(low, high))
        ]

    def broadcasting_to(self, shape: Sequence[int]) -> list[int]:
        return [self.pick(extent, extent, 1) for extent in shape[self.pick(0, self.integer(0, len(shape))) :]]

    def axis(self, rank: int) -> int:
        return self.integer(-rank if self.opset >= 11 else 0, rank - 1)

    def axes(self, rank: int) -> list[int]:
        chosen = self.rng.permutation(rank)[: self.integer(1, rank)].tolist()
        return [axis - rank if self.opset >= 11 and self.chance() else axis for axis in chosen]

    def dtype(self, index: int = 0) -> Any:
        """Return a type that the schema allows for an input, and most often float32."""
        allowed = [name[len("tensor(") : -1] for name in sorted(self.schema.inputs[index].types)]
        names = [name for name in allowed if name in TYPES]
        return np.dtype("f4" if "float" in names and self.chance(0.6) else TYPES[self.pick(*names)])

    def tensor(self, shape: Sequence[int], dtype: Any = "f4") -> Array:
        """Half of the tensors of floats hold quarters, which makes ties and zeros common."""
        kind = np.dtype(dtype).kind
        if kind == "f":
            values = self.rng.normal(0, 1.5, shape)
            return np.asarray(np.round(4 * values) / 4 if self.chance() else values, dtype)
        return self.between(-9 if kind == "i" else 0, 1 if kind == "b" else 9, shape, dtype)

    def data(self, low: int = 0, high: int = 4, empty: bool = True) -> Array:
        return self.tensor(self.shape(low, high, empty), self.dtype())

    def between(self, low: Any, high: Any, shape: Sequence[int], dtype: Any = "i8") -> Array:
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.rng.uniform(low, high, shape), dtype)
        return np.asarray(self.rng.integers(low, high + 1, shape), dtype)

    def whole_range(self, shape: Sequence[int], dtype: Any) -> Array:
        return self.between(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)

    def node(self, *inputs: Any, outputs: Any = 1, **attributes: Any) -> Drawn:
        """Attributes that are None or that the opset lacks are left out, as are inputs that it lacks."""
        if self.schema:
            attributes = {name: value for name, value in attributes.items() if name in self.schema.attributes}
            inputs = inputs[: self.schema.max_input]
        names, feeds, constants = [], {}, []
        for index, given in enumerate(inputs):
            names.append("" if given is None else f"x{index}")
            if isinstance(given, Known) or (given is not None and feeds and self.chance(0.3)):
                array = given.array if isinstance(given, Known) else np.asarray(given)
                constants.append(numpy_helper.from_array(array, names[-1]))
            elif given is not None:
                feeds[names[-1]] = np.asarray(given)
        while not names[-1]:
            names.pop()
        wanted = range(outputs) if isinstance(outputs, int) else outputs
        results = [f"y{index}" if index in wanted else "" for index in range(max(wanted) + 1)]
        graph = helper.make_graph(
            [helper.make_node(self.op_type, names, results, domain=self.domain, **attributes)],
            self.op_type,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in results if name],
            constants,
        )
        opsets = [
            helper.make_opsetid("", self.opset),
            helper.make_opsetid(MICROSOFT, 1),
            helper.make_opsetid(ML, 3),
        ]
        return Drawn(helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds)


Recipe = Callable[[Draw], Drawn]
RECIPES: dict[str, Recipe] = {}


def recipe(names: str, domain: str = "") -> Callable[[Recipe], Recipe]:
    def register(function: Recipe) -> Recipe:
        RECIPES.update({f"{domain}.{name}".lstrip("."): function for name in names.split()})
        return function

    return register
