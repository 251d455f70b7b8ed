"""Whether the engine's time in `outpace.compare` is the compute time of `outpace bench`."""

import argparse

import torch

import outpace
from call_overhead import bench_microseconds
from workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("--precision")
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    for name in options.names:
        workload = WORKLOADS[name]
        inputs = [tensor.to(device) for tensor in workload.inputs(options.small).values()]
        result = outpace.compare(workload.build(options.small, device), inputs, precision=options.precision)
        bench_ms = bench_microseconds(result.engine) / 1e3
        print(f"{name}: bench {bench_ms:.4g} ms, and compare {result.engine_ms / bench_ms:.3f} times that\n")


if __name__ == "__main__":
    main()
