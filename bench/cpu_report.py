"""The comparison on the CPU as Markdown."""

import statistics
from dataclasses import dataclass, field

from report import milliseconds, table

MEBIBYTE = 1 << 20
PEERS = ("onnxruntime", "OpenVINO", "PyTorch")


@dataclass
class Figures:
    """Of one runtime at one precision."""

    first_result_s: float
    error: float
    peak_bytes: int = 0
    samples_ms: list[float] = field(default_factory=list)

    @property
    def median_ms(self) -> float:
        return statistics.median(self.samples_ms)


@dataclass
class Outcome:
    title: str
    scales: str | None  # the title of the case of which this is a larger export
    arena_bytes: int
    fp32: dict[str, Figures]
    bf16: dict[str, Figures]

    def speedup_over(self, peer: str) -> float:
        return self.fp32[peer].median_ms / self.fp32["Outpace"].median_ms


def _speeds(outcome: Outcome) -> dict[str, str]:
    peers = [peer for peer in PEERS if peer in outcome.fp32]
    return {
        "Workload": outcome.title,
        **{name: milliseconds(outcome.fp32[name].median_ms) for name in [*peers, "Outpace"]},
        **{f"Speed-up over {peer}": f"{outcome.speedup_over(peer):.2f}x" for peer in peers},
        "Error": f"{outcome.fp32['Outpace'].error:.1e}",
    }


def _means(outcomes: list[Outcome]) -> dict[str, str]:
    row = {"Workload": "Geometric mean"}
    for peer in PEERS:
        if all(peer in outcome.fp32 for outcome in outcomes):
            mean = statistics.geometric_mean(outcome.speedup_over(peer) for outcome in outcomes)
            row[f"Speed-up over {peer}"] = f"**{mean:.2f}x**"
    return row


def _costs(outcome: Outcome) -> dict[str, str]:
    shown = {name: figures for name, figures in outcome.fp32.items() if name != "PyTorch"}
    return {
        "Workload": outcome.title,
        **{f"{name}, MiB": f"{figures.peak_bytes / MEBIBYTE:.0f}" for name, figures in shown.items()},
        **{f"{name}, s": f"{figures.first_result_s:.2f}" for name, figures in shown.items()},
    }


def _bf16(outcome: Outcome) -> dict[str, str]:
    ours = outcome.bf16["Outpace"]
    row = {
        "Workload": outcome.title,
        "Outpace": milliseconds(ours.median_ms),
        "Speed-up over fp32": f"{outcome.fp32['Outpace'].median_ms / ours.median_ms:.2f}x",
        "Error": f"{ours.error:.1e}",
    }
    if autocast := outcome.bf16.get("PyTorch"):
        row |= {"Autocast": milliseconds(autocast.median_ms), "Autocast's error": f"{autocast.error:.1e}"}
    return row


def _scaled(outcome: Outcome, arenas: dict[str, int]) -> dict[str, str]:
    original = arenas.get(outcome.scales or "")
    growth = f"{outcome.arena_bytes / original:.1f}x" if original else ""
    return _speeds(outcome) | {"Arena, MiB": f"{outcome.arena_bytes / MEBIBYTE:.0f}", "Its growth": growth}


def markdown(outcomes: list[Outcome]) -> str:
    usual = [outcome for outcome in outcomes if not outcome.scales]
    arenas = {outcome.title: outcome.arena_bytes for outcome in usual}
    sections = {
        "At fp32": [*map(_speeds, usual), _means(usual)] if usual else [],
        "At bf16": [_bf16(outcome) for outcome in usual if outcome.bf16],
        "Peak resident memory, and time to the first result": [_costs(outcome) for outcome in outcomes],
        "Ten times the size": [_scaled(outcome, arenas) for outcome in outcomes if outcome.scales],
    }
    return "\n\n".join(f"### {title}\n\n{table(rows)}" for title, rows in sections.items() if rows)
