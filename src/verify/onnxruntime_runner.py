"""Runs a model in onnxruntime, for `--against`. The library carries this text, and starts Python on it.

Arguments: `outputs` or `times`, a folder, the GPU's number or -1, the threads, and the seconds to take.
The folder holds model.onnx and input_N.npy, and gets output_N.npy or times.json.
"""

import collections
import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

CUDA = "CUDAExecutionProvider"
SUFFIX = "_kernel_time"
FEWEST_RUNS, MOST_PROFILED_RUNS = 3, 20


def open_session(folder: Path, gpu: int, settings: Any) -> tuple[Any, dict[str, Any]]:
    providers: list[Any] = ["CPUExecutionProvider"]
    if gpu >= 0 and CUDA in onnxruntime.get_available_providers():
        providers.insert(0, (CUDA, {"device_id": gpu}))
    session = onnxruntime.InferenceSession(folder / "model.onnx", settings, providers)
    ports = enumerate(session.get_inputs())
    return session, {port.name: np.load(folder / f"input_{place}.npy") for place, port in ports}


def write_outputs(folder: Path, settings: Any) -> None:
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session, feed = open_session(folder, -1, settings)
    for place, output in enumerate(session.run(None, feed)):
        np.save(folder / f"output_{place}.npy", output, allow_pickle=False)


def times_of_calls(session: Any, feed: dict[str, Any], seconds: float, most: float) -> list[float]:
    times: list[float] = []
    while len(times) < FEWEST_RUNS or (sum(times) < seconds and len(times) < most):
        start = time.perf_counter()
        session.run(None, feed)
        times.append(time.perf_counter() - start)
    return times


def write_times(folder: Path, gpu: int, settings: Any, seconds: float) -> None:
    """Profiling slows a run, so another session gives the time of the whole."""
    session, feed = open_session(folder, gpu, settings)
    whole = statistics.median(times_of_calls(session, feed, seconds / 2, float("inf")))
    del session
    settings.enable_profiling, settings.profile_file_prefix = True, str(folder / "profile")
    session, feed = open_session(folder, gpu, settings)
    runs = len(times_of_calls(session, feed, seconds / 2, MOST_PROFILED_RUNS))
    microseconds = collections.defaultdict(list)
    for event in json.loads(Path(session.end_profiling()).read_bytes(), strict=False):
        # The nodes within a branch or a loop have events of their own.
        if event["name"].endswith(SUFFIX) and event["args"]["op_name"] not in ("If", "Loop", "Scan"):
            microseconds[event["name"].removesuffix(SUFFIX)].append(event["dur"])
    parts = [
        {"node": node, "ms": statistics.median(each) * len(each) / runs / 1e3}
        for node, each in microseconds.items()
    ]
    device = "GPU" if CUDA in session.get_providers() else "CPU"
    name = f"onnxruntime {onnxruntime.__version__} on the {device}"
    (folder / "times.json").write_text(json.dumps({"name": name, "ms": 1e3 * whole, "parts": parts}))


def main() -> None:
    job, folder, gpu, threads, seconds = sys.argv[1:]
    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = int(threads), 4
    if job == "outputs":
        write_outputs(Path(folder), settings)
    else:
        write_times(Path(folder), int(gpu), settings, float(seconds))


if __name__ == "__main__":
    main()
