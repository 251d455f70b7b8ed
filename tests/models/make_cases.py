"""Writes the cases in ONNX's test layout: NAME/model.onnx and NAME/test_data_set_K/{input,output}_N.pb.

Inputs are numbered in graph order, skipping those that have an initializer. Expected outputs come from
onnxruntime with its graph optimizations off, and must agree with onnx.reference.
"""

import argparse
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper, version_converter
from onnx.reference import ReferenceEvaluator

from case_builder import Array, Case, Graph
from cases import CASES


def reference_for(model: onnx.ModelProto, opset: int) -> ReferenceEvaluator:
    """Upgrade old opsets first: onnx.reference only knows the opset 13 Softmax."""
    if opset < 13:
        model = version_converter.convert_version(model, 13)
    return ReferenceEvaluator(model)


def save_model(model: onnx.ModelProto, case: Case, path: Path) -> None:
    stored = onnx.ModelProto()
    stored.CopyFrom(model)
    if case.reverse_nodes:
        del stored.graph.node[:]
        stored.graph.node.extend(reversed(model.graph.node))
    onnx.save_model(
        stored,
        path,
        save_as_external_data=case.external_data,
        location="weights.bin",
        size_threshold=256,
    )


def open_session(path: Path) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def check_agreement(label: str, expected: Array, reference: Array) -> None:
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(expected, reference, label, strict=True)
        return
    if not np.isfinite(expected).all():
        raise ValueError(f"{label}: expected output is not finite")
    np.testing.assert_allclose(expected, reference, rtol=1e-4, atol=1e-5, err_msg=label, strict=True)


def save_tensors(folder: Path, stem: str, tensors: dict[str, Array]) -> None:
    for index, (name, value) in enumerate(tensors.items()):
        proto = numpy_helper.from_array(value, name)
        (folder / f"{stem}_{index}.pb").write_bytes(proto.SerializeToString())


def write_case(build: Callable[[Graph], Case], out_dir: Path) -> Path:
    g = Graph(build.__name__)
    case = build(g)
    model = helper.make_model(
        g.proto(),
        ir_version=case.ir_version,
        opset_imports=[helper.make_opsetid("", case.opset)],
        doc_string=build.__doc__,
    )
    onnx.checker.check_model(model, full_check=True)

    folder = out_dir / g.name
    if folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    save_model(model, case, folder / "model.onnx")

    session = open_session(folder / "model.onnx")
    reference = reference_for(model, case.opset) if case.has_reference else None
    input_names = [value.name for value in session.get_inputs()]
    output_names = [value.name for value in g.outputs]
    for index, arrays in enumerate(case.data_sets):
        feed = dict(zip(input_names, arrays, strict=True))
        expected = dict(zip(output_names, session.run(None, feed), strict=True))
        if reference:
            for name, value in zip(output_names, reference.run(None, feed), strict=True):
                check_agreement(f"{g.name}/{index}/{name}", expected[name], value)
        data_dir = folder / f"test_data_set_{index}"
        data_dir.mkdir()
        save_tensors(data_dir, "input", feed)
        save_tensors(data_dir, "output", expected)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path)
    out_dir = parser.parse_args().out_dir
    for build in CASES:
        print(write_case(build, out_dir))


if __name__ == "__main__":
    main()
