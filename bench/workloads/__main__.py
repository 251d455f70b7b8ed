"""Export workloads in the ONNX test layout, with PyTorch's FP32 results as expected outputs."""

import argparse
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from . import WORKLOADS
from .weights import exact_fp32

OPSET = 17


def _save(folder: Path, kind: str, tensors: Iterable[tuple[str, Tensor]]) -> None:
    for index, (name, tensor) in enumerate(tensors):
        proto = onnx.numpy_helper.from_array(tensor.cpu().contiguous().numpy(), name)
        onnx.save_tensor(proto, folder / f"{kind}_{index}.pb")


def _export_dynamo(
    model: nn.Module, args: tuple[Tensor, ...], path: Path, names: dict[str, list[str]]
) -> None:
    from onnxscript import optimizer

    # The full optimizer folds BatchNorm, and in onnxscript 0.5 it mixes up the biases of
    # convolutions that read the same tensor. Fold only small constants, such as shapes.
    program = torch.onnx.export(model, args, dynamo=True, optimize=False, verbose=False, **names)
    optimizer.fold_constants(program.model, onnx_shape_inference=True, input_size_limit=64)
    optimizer.remove_unused_nodes(program.model)
    program.save(path, external_data=False)


def export(name: str, out_dir: Path, small: bool, dynamo: bool, device: str, shape: str | None) -> None:
    """Write `model.onnx` and `test_data_set_0` under `out_dir / name`."""
    workload = WORKLOADS[name]
    if shape:
        extents = tuple(int(extent) for extent in shape.split("x"))
        workload = replace(workload, shape=extents, small_shape=extents)
    path = out_dir / name / "model.onnx"
    data = path.with_name("test_data_set_0")
    data.mkdir(parents=True, exist_ok=True)

    model = workload.build(small, device)
    inputs = workload.inputs(small)
    args = tuple(tensor.to(device) for tensor in inputs.values())
    with torch.no_grad(), exact_fp32():
        result = model(*args)
    outputs = result if isinstance(result, tuple) else (result,)

    names = {"input_names": list(inputs), "output_names": list(workload.output_names)}
    with torch.no_grad():
        if dynamo:
            _export_dynamo(model, args, path, names)
        else:
            torch.onnx.export(
                model,
                args,
                str(path),
                dynamo=False,
                opset_version=OPSET,
                do_constant_folding=False,
                **names,
            )
    _save(data, "input", inputs.items())
    _save(data, "output", zip(workload.output_names, outputs, strict=True))
    print(f"{path} ({path.stat().st_size / 1e6:.1f} MB)", flush=True)


def main() -> int:
    """Run the command line and return its exit status."""
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("out_dir", type=Path, metavar="OUT_DIR")
    parser.add_argument("names", nargs="*", default=[], metavar="NAME", help="default: all")
    parser.add_argument("--small", action="store_true", help="use the small input sizes")
    parser.add_argument("--shape", metavar="10x3x224x224", help="use this input size")
    parser.add_argument("--dynamo", action="store_true", help="use the torch.export exporter")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", default=device, help=f"where PyTorch runs (default: {device})")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="exports run at once")
    args = parser.parse_intermixed_args()

    names = list(dict.fromkeys(args.names or WORKLOADS))
    if unknown := [name for name in names if name not in WORKLOADS]:
        parser.error(f"unknown workload {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")

    if args.jobs == 1 or len(names) == 1:
        for name in names:
            export(name, args.out_dir, args.small, args.dynamo, args.device, args.shape)
        return 0

    # The exporters keep global state, so concurrent exports each need their own process.
    command = [sys.executable, "-m", __package__, "--device", args.device]
    command += (
        ["--small"] * args.small + ["--dynamo"] * args.dynamo + [f"--shape={args.shape}"] * bool(args.shape)
    )

    def succeeds(name: str) -> bool:
        return subprocess.call([*command, str(args.out_dir.absolute()), name]) == 0

    with ThreadPoolExecutor(args.jobs) as pool:
        failed = [name for name, ok in zip(names, pool.map(succeeds, names), strict=True) if not ok]
    if failed:
        print(f"failed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
