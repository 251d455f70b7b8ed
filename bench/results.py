"""Measurements of Outpace and of its peers, and their JSON files."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

EXPORTERS = ("legacy", "dynamo")

# Workloads that compute the function of another one, spelled differently.
TWIN_OF = {"deeplab_resnest101_sliced": "deeplab_resnest101", "east_1024_dilated": "east_1024_tf"}

PEER_TITLES = {"eager_fp32": "Eager FP32", "graph_fp16": "FP16 + graph", "compiled_fp16": "Compiled"}


@dataclass
class Measurement:
    """One workload from one exporter at one precision. What was not measured is None."""

    workload: str
    exporter: str
    precision: str
    device: str | None = None
    shape: list[int] | None = None  # of the first input
    error: float | None = None  # the largest relative L2 error of an output
    compute_ms: float | None = None
    latency_ms: float | None = None
    throughput_qps: float | None = None
    launches: int | None = None
    weight_bytes: int | None = None
    arena_bytes: int | None = None
    seconds: float = 0  # that measuring took, with building
    failure: str | None = None

    @property
    def valid_ms(self) -> float | None:
        """The time of a run that gave wrong outputs counts for nothing."""
        return None if self.failure else self.compute_ms


@dataclass
class Results:
    """At most one measurement of each case."""

    by_case: dict[tuple[str, str, str], Measurement] = field(default_factory=dict)

    def add(self, measurement: Measurement) -> None:
        self.by_case[measurement.workload, measurement.exporter, measurement.precision] = measurement

    def load(self, path: Path) -> None:
        for fields in json.loads(path.read_text()):
            self.add(Measurement(**fields))

    def save(self, path: Path) -> None:
        lines = (json.dumps(asdict(measurement)) for measurement in self.by_case.values())
        partial = path.with_name(path.name + ".partial")
        partial.write_text("[\n" + ",\n".join(lines) + "\n]\n")
        partial.replace(path)

    def precisions(self) -> list[str]:
        return list(dict.fromkeys(precision for _, _, precision in self.by_case))

    def failures(self) -> list[Measurement]:
        return [measurement for measurement in self.by_case.values() if measurement.failure]

    def at(self, precision: str) -> list[Measurement]:
        """One measurement of each workload: the legacy exporter's, unless there is only the other."""
        cases = [case for case in self.by_case.values() if case.precision == precision]
        legacy = {case.workload for case in cases if case.exporter == "legacy"}
        return [case for case in cases if case.exporter == "legacy" or case.workload not in legacy]

    def time_of(self, workload: str, exporter: str, precision: str) -> float | None:
        measurement = self.by_case.get((workload, exporter, precision))
        return measurement.valid_ms if measurement else None


class Baselines:
    """PyTorch's times, as peers.py records them."""

    def __init__(self, path: Path) -> None:
        content = json.loads(path.read_text())
        self.device: str = content["device"]
        self.software: str = content["software"]
        self._rows = content["workloads"]

    def workloads(self) -> list[str]:
        return list(self._rows)

    def time_of(self, peer: str, measurement: Measurement) -> float | None:
        """The peer's milliseconds for the same work, so None for a workload of another size."""
        row = self._rows.get(measurement.workload)
        return row.get(peer) if row and row["shape"] == measurement.shape else None

    def speedup_over(self, peer: str, measurement: Measurement) -> float | None:
        theirs, ours = self.time_of(peer, measurement), measurement.valid_ms
        return theirs / ours if theirs and ours else None
