"""Exports workloads in ONNX's test layout, each in a process of its own.

python -m frontier OUT_DIR [NAME...] [--device cuda] [--jobs N] [--registry MODULE]
"""

import argparse
import importlib
import multiprocessing
import traceback
from pathlib import Path

import onnx
import torch

from workloads.weights import exact_fp32


@torch.no_grad()
def export(name: str, options: argparse.Namespace) -> None:
    workload = importlib.import_module(options.registry).WORKLOADS[name]
    data = options.out_dir / name / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    model, inputs = workload.build(options.device), workload.inputs()
    args = tuple(tensor.to(options.device) for tensor in inputs.values())
    with exact_fp32():
        output = model(*args)
    exporter = {"verbose": False} if workload.dynamo else {"dynamo": False, "opset_version": 17}
    path = str(data.with_name("model.onnx"))
    torch.onnx.export(model, args, path, input_names=list(inputs), output_names=["output"], **exporter)
    for kind, tensors in (("input", inputs), ("output", {"output": output})):
        for index, (port, tensor) in enumerate(tensors.items()):
            proto = onnx.numpy_helper.from_array(tensor.cpu().contiguous().numpy(), port)
            onnx.save_tensor(proto, data / f"{kind}_{index}.pb")


def attempt(name: str, options: argparse.Namespace) -> bool:
    torch.set_num_threads(2)
    try:
        export(name, options)
    except Exception:
        print(name, "failed:", traceback.format_exc()[-600:], flush=True)
        return False
    return True


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--registry", default="frontier")
    options = parser.parse_intermixed_args()
    names = options.names or list(importlib.import_module(options.registry).WORKLOADS)
    with multiprocessing.get_context("fork").Pool(options.jobs, maxtasksperchild=1) as pool:
        raise SystemExit(not all(pool.starmap(attempt, [(name, options) for name in names], 1)))
