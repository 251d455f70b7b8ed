#!/usr/bin/env python3
"""Compares `outpace simplify` with onnxsim and onnxslim on folders in ONNX's test layout.

Every tool reads, simplifies and writes the model with its own check switched off. All run in this
process, so the times leave out its start and their imports. A result counts as right if it passes
onnx.checker and gives the folder's outputs in onnxruntime.
"""

import argparse
import importlib
import json
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

Tool = Callable[[Path, Path], None]
Figures = dict[str, float]
TOOLS = ("outpace", "onnxsim", "onnxslim")


def run_outpace(command_line: Callable[[list[bytes]], int], model: Path, result: Path) -> None:
    command = ["outpace", "simplify", str(model), "-o", str(result), "--no-check", "--disable=short-sums"]
    with Path(os.devnull).open("wb") as nowhere:
        terminal = os.dup(1)
        os.dup2(nowhere.fileno(), 1)
        status = command_line([os.fsencode(word) for word in command])
        os.dup2(terminal, 1)
        os.close(terminal)
    if status != 0:
        raise RuntimeError(f"outpace simplify ended with status {status}")


def load_tool(name: str) -> Tool:
    if name == "outpace":
        return partial(run_outpace, importlib.import_module("outpace._core").command_line)
    peer = importlib.import_module(name)
    if name == "onnxsim":
        return lambda model, result: onnx.save(peer.simplify(onnx.load(model), check_n=0)[0], result)
    return lambda model, result: onnx.save(peer.slim(onnx.load(model), model_check=False), result)


def is_right(result: Path, folder: Path) -> bool:
    def tensor(path: Path) -> np.ndarray:
        return numpy_helper.to_array(onnx.load_tensor(path))

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    try:
        onnx.checker.check_model(result)
        session = onnxruntime.InferenceSession(result, options)
        for data in folder.glob("test_data_set_*"):
            feed = {port.name: tensor(data / f"input_{i}.pb") for i, port in enumerate(session.get_inputs())}
            for index, actual in enumerate(session.run(None, feed)):
                expected = tensor(data / f"output_{index}.pb")
                error = np.linalg.norm(actual - expected)
                if actual.shape != expected.shape or not error <= 1e-4 * np.linalg.norm(expected):
                    return False
    except Exception:
        return False
    return True


def measure(tool: Tool, model: Path) -> Figures:
    """No figures, if the tool fails."""
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "simple.onnx"
        wall, cpu = time.perf_counter(), time.process_time()
        try:
            tool(model, result)
        except Exception as error:
            print(f"{model}: {error}")
            return {}
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        nodes = len(onnx.load(result).graph.node)
        return {"nodes": nodes, "wall": wall, "cpu": cpu, "right": is_right(result, model.parent)}


def row(folder: Path, by_tool: dict[str, Figures]) -> str:
    def cell(field: str, digits: int) -> str:
        found = (by_tool.get(tool, {}).get(field) for tool in TOOLS)
        return " / ".join("-" if value is None else f"{value:.{digits}f}" for value in found)

    before = len(onnx.load(folder / "model.onnx", load_external_data=False).graph.node)
    wrong = "".join(f", {tool} wrong" for tool, figures in by_tool.items() if figures.get("right") is False)
    return f"| {folder.name} | {before} | {cell('nodes', 0)}{wrong} | {cell('cpu', 2)} | {cell('wall', 2)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--results", type=Path, help="a JSON file that keeps figures between runs")
    options = parser.parse_args()

    tools = {name: load_tool(name) for name in options.tools}
    results = json.loads(options.results.read_text()) if options.results and options.results.exists() else {}
    print(f"Each cell holds {' / '.join(TOOLS)}.\n")
    print("| Model | Nodes before | Nodes after | CPU seconds | Wall seconds |\n|---|---|---|---|---|")
    for folder in options.folders:
        by_tool = results.setdefault(str(folder), {})
        by_tool.update({name: measure(tool, folder / "model.onnx") for name, tool in tools.items()})
        print(row(folder, by_tool), flush=True)
        if options.results:
            options.results.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
