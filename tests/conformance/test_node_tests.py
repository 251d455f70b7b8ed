"""Runs the node tests of the installed onnx package through ONNX's backend API, with ONNX's tolerances."""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.test_case import TestCase as OnnxCase
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator

import outpace
from outpace import backend

SHARDS = 16  # for pytest-xdist, since a GPU compiles kernels for every test
LEAST_SHARE = 0.95  # of each shard, which may hold more than its part of the refusals

TYPES_OUT_OF_SCOPE = {TensorProto.STRING, TensorProto.FLOAT4E2M1, TensorProto.FLOAT8E8M0}
DOMAINS_OUT_OF_SCOPE = {"ai.onnx.ml", "ai.onnx.preview.training"}


def nodes_of(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)


def arrays(values: Any) -> list[Any]:
    return [numpy_helper.to_array(value) if isinstance(value, TensorProto) else value for value in values]


def draws_numbers(case: OnnxCase) -> bool:
    """Such a test expects the numbers of NumPy's generator."""
    given = dict(zip((port.name for port in case.model.graph.input), case.data_sets[0][0], strict=False))
    for node in nodes_of(case.model.graph):
        if node.op_type.startswith("Random") or node.op_type in ("Bernoulli", "Multinomial"):
            return True
        if node.op_type == "Dropout" and len(node.input) == 3 and all(given[name] for name in node.input[1:]):
            return True
    return False


def is_in_scope(case: OnnxCase) -> bool:
    graph = case.model.graph
    return all(
        port.type.HasField("tensor_type") and port.type.tensor_type.elem_type not in TYPES_OUT_OF_SCOPE
        for port in (*graph.input, *graph.output)
    ) and all(
        node.domain not in DOMAINS_OUT_OF_SCOPE and node.op_type != "ImageDecoder" for node in nodes_of(graph)
    )


def names_its_cause(message: str, model: onnx.ModelProto) -> bool:
    names = {node.op_type for node in nodes_of(model.graph)}
    for port in (*model.graph.input, *model.graph.output):
        if port.type.HasField("tensor_type"):
            dtype = helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
            names.add("string" if dtype.hasobject else dtype.name.replace("_", ""))
        else:
            names.add(port.type.WhichOneof("value").removesuffix("_type"))
    return any(name in message for name in names)


def exact_outputs(case: OnnxCase, inputs: list[Any], expected: list[Any]) -> list[Any]:
    """The outputs of ONNX's reference in float64, rounded to the types that the test expects."""
    names = [port.name for port in case.model.graph.input]
    wide = [array.astype("f8") if array.dtype == "f4" else array for array in inputs]
    results = ReferenceEvaluator(case.model).run(None, dict(zip(names, wide, strict=True)))
    return [result.astype(array.dtype) for result, array in zip(results, expected, strict=True)]


def onnxruntime_outputs(case: OnnxCase, inputs: list[Any], _: list[Any]) -> list[Any]:
    session = onnxruntime.InferenceSession(case.model.SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(
        None, {port.name: array for port, array in zip(case.model.graph.input, inputs, strict=True)}
    )


# Tests that are at fault, as docs/conformance.md explains. Each has a witness, which must fail the test too,
# and with which Outpace must agree.
FAULTY_TESTS = {
    "test_dft_inverse(_opset19)?": exact_outputs,
    "test_logsoftmax_small_log_probability_float(32|64)_axis_.*_expanded.*": onnxruntime_outputs,
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": onnxruntime_outputs,
}


def mismatch(case: OnnxCase, found: Any, expected: list[Any]) -> str:
    try:
        Runner.assert_similar_outputs(expected, found, case.rtol, case.atol)
    except AssertionError as error:
        return str(error)
    return ""


def outcome_of(case: OnnxCase, device: str) -> tuple[str, str]:
    ((inputs, expected),) = ((arrays(inputs), arrays(outputs)) for inputs, outputs in case.data_sets)
    try:
        found = backend.prepare(case.model, device, precision="fp32").run(inputs)
    except outpace.Error as error:
        is_refusal = isinstance(error, outpace.UnsupportedError) and names_its_cause(str(error), case.model)
        return "refused" if is_refusal else "failed", str(error)
    message = mismatch(case, found, expected)
    if not message:
        return "passed", ""
    for pattern, witness in FAULTY_TESTS.items():
        if re.fullmatch(pattern, case.name):
            right = witness(case, inputs, expected)
            if mismatch(case, right, expected) and not mismatch(case, found, right):
                return "right where the test is not", message
    return "wrong", message


@pytest.fixture(scope="module")
def cases() -> list[OnnxCase]:
    with warnings.catch_warnings(action="ignore"):  # some cases overflow on purpose
        loaded = load_model_tests(kind="node")
    return sorted((case for case in loaded if not draws_numbers(case)), key=lambda case: case.name)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_passes_or_refuses(
    cases: list[OnnxCase], device: str, shard: int, record_property: Callable[[str, object], None]
) -> None:
    inside: Counter[str] = Counter()
    outside: Counter[str] = Counter()
    faults = []
    for case in cases[shard::SHARDS]:
        outcome, message = outcome_of(case, device)
        (inside if is_in_scope(case) else outside)[outcome] += 1
        if outcome in ("wrong", "failed"):
            faults.append(f"{case.name} ({outcome}): {message}")
        elif outcome != "passed" and is_in_scope(case):
            print(f"{case.name} ({outcome}): {message}")
    record_property(f"Node tests in scope on {device}", dict(inside))
    record_property(f"Node tests out of scope on {device}", dict(outside))
    assert not faults, "\n".join(faults)
    assert inside["passed"] >= LEAST_SHARE * inside.total() > 0


@pytest.mark.parametrize("shard", range(SHARDS))
def test_passes_through_the_provider_what_onnxruntime_passes(
    cases: list[OnnxCase], provider_session: Any, shard: int, record_property: Callable[[str, object], None]
) -> None:
    passed, faults = 0, []
    for case in cases[shard::SHARDS]:
        ((inputs, expected),) = ((arrays(inputs), arrays(outputs)) for inputs, outputs in case.data_sets)
        try:
            if mismatch(case, onnxruntime_outputs(case, inputs, expected), expected):
                continue
        except Exception:  # its errors have no base class of their own
            continue
        feed = {port.name: array for port, array in zip(case.model.graph.input, inputs, strict=True)}
        found = provider_session(case.model).run(None, feed)
        if not (message := mismatch(case, found, expected)):
            passed += 1
        elif not any(re.fullmatch(pattern, case.name) for pattern in FAULTY_TESTS):
            faults.append(f"{case.name}: {message}")
    record_property("Node tests through the provider", {"passed": passed})
    assert not faults, "\n".join(faults)
    assert passed > 0
