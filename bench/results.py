"""Measurements of Outpace and of its peers, and their JSON files."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

# Workloads that compute the function of another one, spelled differently.
TWIN_OF = {"deeplab_resnest101_sliced": "deeplab_resnest101", "east_1024_dilated": "east_1024_tf"}

# The sections whose times are given relative to those of the section fp16.
VARIANTS = ("a100", "switches", "dynamo")

PEER_TITLES = {"eager_fp32": "Eager FP32", "graph_fp16": "FP16 + graph", "compiled_fp16": "Compiled"}


class Case(NamedTuple):
    section: str
    workload: str
    disabled: str = ""  # an optimization

    def __str__(self) -> str:
        return f"{self.workload} ({self.section}{self.disabled and ', without '}{self.disabled})"


@dataclass
class Measurement:
    case: Case
    device: str = ""
    version: str = ""
    shape: list[int] | None = None  # of the first input
    figures: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    failure: str = ""

    def valid(self, figure: str) -> float | None:
        """The figures of a run that gave wrong outputs count for nothing."""
        return None if self.failure else self.figures.get(figure)


class Results(dict[Case, Measurement]):
    def add(self, measurement: Measurement) -> None:
        """Also sets the workload's variants against its plain time at fp16."""
        self[measurement.case] = measurement
        workload = measurement.case.workload
        plain = self.figure(Case("fp16", workload), "compute_ms")
        for case, other in self.items():
            is_variant = case.workload == workload and case.section in VARIANTS
            if is_variant and plain and (time := other.valid("compute_ms")):
                other.figures["slowdown"] = time / plain

    @staticmethod
    def load(path: Path) -> "Results":
        try:
            stored = [fields | {"case": Case(*fields["case"])} for fields in json.loads(path.read_text())]
            return Results({fields["case"]: Measurement(**fields) for fields in stored})
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} does not hold results: {error!r}") from error

    def save(self, path: Path) -> None:
        lines = (json.dumps(asdict(measurement)) for measurement in self.values())
        partial = path.with_name(path.name + ".partial")
        partial.write_text("[\n" + ",\n".join(lines) + "\n]\n")
        partial.replace(path)

    def section(self, name: str) -> list[Measurement]:
        return [measurement for case, measurement in self.items() if case.section == name]

    def figure(self, case: Case, name: str) -> float | None:
        return self[case].valid(name) if case in self else None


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
        row = self._rows.get(measurement.case.workload)
        return row.get(peer) if row and row["shape"] == measurement.shape else None

    def speedup_over(self, peer: str, measurement: Measurement) -> float | None:
        theirs, ours = self.time_of(peer, measurement), measurement.valid("compute_ms")
        return theirs / ours if theirs and ours else None

    def is_comparable(self, measurement: Measurement) -> bool:
        return measurement.device == self.device and self.time_of("compiled_fp16", measurement) is not None
