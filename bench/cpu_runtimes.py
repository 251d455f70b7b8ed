"""One runtime with one model, in a process of its own, which takes orders on standard input.

It imports nothing but NumPy and that runtime, so that its peak memory is the runtime's.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Inputs = dict[str, Any]
Run = Callable[[], Sequence[Any]]


@dataclass(frozen=True)
class Job:
    runtime: str
    precision: str
    threads: int
    model: str
    workload: str
    small: bool
    inputs: str  # a .npz file
    outputs: str  # where the first result goes


# Each of these imports a runtime, and returns what loads the model.


def outpace_loader(job: Job, inputs: Inputs) -> Callable[[], Run]:
    import outpace

    def load() -> Run:
        engine = outpace.compile(
            job.model, device="cpu", precision=job.precision, threads=job.threads, cache=False
        )
        return lambda: engine.run(inputs)

    return load


def onnxruntime_loader(job: Job, inputs: Inputs) -> Callable[[], Run]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()

    def load() -> Run:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = job.threads
        session = onnxruntime.InferenceSession(job.model, options, providers=["CPUExecutionProvider"])
        return lambda: session.run(None, inputs)

    return load


def openvino_loader(job: Job, inputs: Inputs) -> Callable[[], Run]:
    # OpenVINO reports nothing if it cannot import this package.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    def load() -> Run:
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "INFERENCE_NUM_THREADS": job.threads,
        }
        request = openvino.Core().compile_model(job.model, "CPU", settings).create_infer_request()
        return lambda: request.infer(inputs, share_inputs=True).to_tuple()

    return load


def pytorch_loader(job: Job, inputs: Inputs) -> Callable[[], Run]:
    import torch

    from workloads import WORKLOADS

    torch.set_num_threads(job.threads)
    module = WORKLOADS[job.workload].build(job.small)
    tensors = [torch.from_numpy(array) for array in inputs.values()]

    def run() -> Sequence[Any]:
        with torch.inference_mode(), torch.autocast("cpu", enabled=job.precision == "bf16"):
            result = module(*tensors)
        return [tensor.float().numpy() for tensor in (result if isinstance(result, tuple) else (result,))]

    return lambda: run


LOADERS = {
    "Outpace": outpace_loader,
    "onnxruntime": onnxruntime_loader,
    "OpenVINO": openvino_loader,
    "PyTorch": pytorch_loader,
}


def peak_resident_bytes() -> int:
    """Unlike getrusage, this does not count what the parent had before it started this process."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024


def time_runs(run: Run, seconds: float) -> list[float]:
    """Milliseconds of each run, after one that brings the model back into the caches."""
    run()
    samples: list[float] = []
    while sum(samples) < seconds * 1e3:
        start = time.perf_counter()
        run()
        samples.append((time.perf_counter() - start) * 1e3)
    return samples


def serve(job: Job) -> None:
    """Answers with a line of JSON once loaded, and again for each line that gives seconds to run for."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    load = LOADERS[job.runtime](job, dict(np.load(job.inputs)))
    start = time.perf_counter()
    run = load()
    outputs = run()
    first_result_s = time.perf_counter() - start
    np.savez(job.outputs, *outputs)
    print(json.dumps({"first_result_s": first_result_s}), file=answers, flush=True)
    for line in sys.stdin:
        answer = {"samples_ms": time_runs(run, float(line)), "peak_bytes": peak_resident_bytes()}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(Job(**json.loads(sys.argv[1])))
