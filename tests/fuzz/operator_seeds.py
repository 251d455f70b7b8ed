"""Tiny models of every operator, from the other tests and from the installed onnx package."""

import warnings
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

import recipes_of_microsoft  # noqa: F401  importing registers the recipes
import recipes_of_tensors  # noqa: F401
from case_builder import Graph
from cases import CASES
from draws import RECIPES, Draw

DRAWS = 2
MOST_ALIKE = 6


def node_tests() -> Iterator[onnx.ModelProto]:
    """Small inputs after the first become initializers, since made-up shapes and axes would be refused."""
    with warnings.catch_warnings(action="ignore"):  # some cases overflow on purpose
        cases = load_model_tests(kind="node")
    for case in cases:
        graph = case.model.graph
        for port, value in list(zip(graph.input, case.data_sets[0][0], strict=False))[1:]:
            if isinstance(value, np.ndarray | np.generic) and value.size <= 16:
                graph.initializer.append(numpy_helper.from_array(np.asarray(value), port.name))
                graph.input.remove(port)
        if "_expanded" not in case.name:
            yield case.model


def varied(models: Iterator[onnx.ModelProto]) -> Iterator[onnx.ModelProto]:
    """Of the models that end in one operator, the smallest that differ in which attributes they give."""
    alike = defaultdict(dict)
    for model in sorted(models, key=lambda model: model.ByteSize()):
        node = model.graph.node[-1]
        form = (len(node.input), len(node.output), *((each.name, each.s) for each in node.attribute))
        alike[node.op_type].setdefault(form, model)
    for forms in alike.values():
        yield from list(forms.values())[:: -(-len(forms) // MOST_ALIKE)]


def hard_cases() -> Iterator[onnx.ModelProto]:
    for build in CASES:
        graph = Graph(build.__name__)
        opset = helper.make_opsetid("", build(graph).opset)
        yield helper.make_model(graph.proto(), opset_imports=[opset])


def operator_models() -> Iterator[bytes]:
    drawn = (recipe(Draw(name, seed)).model for name, recipe in RECIPES.items() for seed in range(DRAWS))
    for model in (*drawn, *varied(node_tests()), *hard_cases()):
        yield model.SerializeToString()
