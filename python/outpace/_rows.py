"""Runs a model whose inputs and outputs all have a row for each sample along their first axis."""

from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._engine import Engine
from ._errors import BadInputError, Error, UnsupportedError

Columns = dict[str, NDArray[Any]]


def refuse_overrides(engine: Engine, names: Container[str]) -> None:
    for port in engine.overridable_inputs:
        if port.name in names:
            raise BadInputError(
                f"input '{port.name}' has an initializer, and rows cannot override it. Use `initializers`."
            )


def columns_for(engine: Engine, inputs: Mapping[str, Any]) -> Columns:
    """The engine's inputs as arrays with equally many rows."""
    refuse_overrides(engine, inputs)
    columns = {}
    for port in engine.inputs:
        if port.name not in inputs:
            raise BadInputError(f"input '{port.name}' is missing. There are: {', '.join(map(str, inputs))}.")
        try:
            array = np.asarray(inputs[port.name])
            array = np.stack(list(array)) if array.dtype == object and array.ndim == 1 else array
        except ValueError as error:
            raise BadInputError(f"the rows of input '{port.name}' do not make one array: {error}") from None
        # JSON has one type of number.
        is_widened = port.dtype in ("float16", "float32", "float64") and array.dtype.kind in "iu"
        columns[port.name] = array.astype(port.dtype) if is_widened else array
    counts = {array.shape[:1] for array in columns.values()}
    if len(counts) != 1 or counts & {(), (0,)}:
        shapes = ", ".join(f"'{name}' {array.shape}" for name, array in columns.items())
        raise BadInputError(f"the inputs need the same number of rows, and at least one, but are {shapes}.")
    return columns


def count_rows(columns: Columns) -> int:
    return len(next(iter(columns.values())))


def run_rows(engine: Engine, columns: Columns, padded_to: int = 0) -> Columns:
    """Any number of rows, also if the model fixes its batch. The last row fills what is short."""
    rows = count_rows(columns)
    firsts = [port.shape[0] for port in engine.inputs if port.shape]
    size = next((first for first in firsts if isinstance(first, int) and first > 0), max(rows, padded_to))
    parts = [
        engine.run({name: filled(array[start : start + size], size) for name, array in columns.items()})
        for start in range(0, rows, size)
    ]
    results = {}
    for port, arrays in zip(engine.outputs, zip(*parts, strict=True), strict=True):
        if arrays[0].shape[:1] != (size,):
            raise UnsupportedError(
                f"output '{port.name}' is {arrays[0].shape}, not a row for each of {size}."
            )
        results[port.name] = (arrays[0] if len(arrays) == 1 else np.concatenate(arrays))[:rows]
    return results


def filled(array: NDArray[Any], rows: int) -> NDArray[Any]:
    return array if len(array) == rows else np.concatenate([array, array[-1:].repeat(rows - len(array), 0)])


def run_together(engine: Engine, requests: Sequence[Columns]) -> list[Columns | Error]:
    """Joins the requests that are alike. One that fails does not take the others with it."""
    groups: dict[object, list[int]] = {}
    for place, request in enumerate(requests):
        kind = tuple((array.dtype, array.shape[1:]) for array in request.values())
        groups.setdefault(kind, []).append(place)
    results: dict[int, Columns | Error] = {}
    for places in groups.values():
        results.update(zip(places, run_alike(engine, [requests[place] for place in places]), strict=True))
    return [results[place] for place in range(len(requests))]


def run_alike(engine: Engine, requests: Sequence[Columns]) -> list[Columns | Error]:
    joined = {name: np.concatenate([request[name] for request in requests]) for name in requests[0]}
    try:
        # Each new batch size would be planned on first use, so only powers of two occur.
        outputs = run_rows(engine, joined, padded_to=1 << (count_rows(joined) - 1).bit_length())
    except Error as error:
        return [error] if len(requests) == 1 else [run_alike(engine, [one])[0] for one in requests]
    ends = np.cumsum([count_rows(request) for request in requests])
    return [
        {name: array[end - count_rows(request) : end] for name, array in outputs.items()}
        for request, end in zip(requests, ends, strict=True)
    ]
