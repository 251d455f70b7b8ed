"""Compares seeded models of one node with onnxruntime, or with ONNX's reference where those two differ."""

import os
import warnings
from collections import Counter
from collections.abc import Callable

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import outpace
import recipes_of_microsoft  # noqa: F401  importing registers the recipes
import recipes_of_ml  # noqa: F401
import recipes_of_tensors  # noqa: F401
from draws import RECIPES, Array, Draw, Drawn
from outpace import backend
from small_graphs import onnxruntime_results

DRAWS = max(round(4 * float(os.environ.get("OUTPACE_TEST_CASES", "1"))), 1)
TOLERANCES = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-6}  # attributes are float32


def by_onnxruntime(drawn: Drawn) -> list[Array] | None:
    try:
        return onnxruntime_results(drawn.model, drawn.feeds)
    except Exception:  # it lacks the type, or the draw is not a valid model
        return None


def by_reference(drawn: Drawn) -> list[Array]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return [np.asarray(array) for array in ReferenceEvaluator(drawn.model).run(None, drawn.feeds)]
    except Exception:
        return []


def agree(found: list[Array], expected: list[Array]) -> bool:
    def is_close(left: Array, right: Array) -> bool:
        if (left.dtype, left.shape) != (right.dtype, right.shape):
            return False
        if left.dtype.kind != "f":
            return np.array_equal(left, right)
        scale = float(np.abs(right[np.isfinite(right)]).max(initial=1))
        return np.allclose(left, right, rtol=0, atol=TOLERANCES[left.dtype.name] * scale, equal_nan=True)

    return len(found) == len(expected) and all(map(is_close, found, expected))


def fault_in(drawn: Drawn, expected: list[Array], device: str) -> str:
    try:
        found = list(backend.prepare(drawn.model, device, precision="fp32").run(list(drawn.feeds.values())))
    except outpace.Error as error:
        return str(error)
    return "" if agree(found, expected) or agree(found, by_reference(drawn)) else f"{found} is not {expected}"


@pytest.mark.parametrize("name", sorted(RECIPES))
def test_agrees(name: str, device: str, record_property: Callable[[str, object], None]) -> None:
    counts: Counter[str] = Counter()
    faults = []
    for seed in range(20 * DRAWS):
        drawn = RECIPES[name](Draw(name, seed))
        expected = by_onnxruntime(drawn)
        if expected is None:
            continue
        fault = fault_in(drawn, expected, device)
        counts["differed" if fault else "agreed"] += 1
        if fault:
            faults.append(f"seed {seed}: {onnx.printer.to_text(drawn.model)}\n{drawn.feeds}\n{fault}")
        if counts.total() == DRAWS:
            break
    record_property(f"Seeded nodes on {device}", dict(counts))
    assert not faults, "\n\n".join(faults)
    assert counts["agreed"] > 0
