"""The comparison as Markdown."""

import statistics
from collections.abc import Iterable

from results import EXPORTERS, PEER_TITLES, TWIN_OF, Baselines, Measurement, Results


def milliseconds(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def _factor(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}x"


def _gap(first: float | None, second: float | None) -> str:
    """How much longer the second time is than the first."""
    return f"{second / first - 1:+.1%}" if first and second else ""


def table(rows: list[dict[str, str]]) -> str:
    """Leaves out the columns that are empty."""
    titles = [title for title in rows[0] if any(row.get(title) for row in rows)]
    lines = [titles, ["---"] + ["---:"] * (len(titles) - 1)]
    lines += [[row.get(title, "") for title in titles] for row in rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def _peers_at(precision: str) -> list[str]:
    return ["graph_fp16", "compiled_fp16"] if precision in ("fp16", "bf16") else ["eager_fp32"]


def _speedup_title(peer: str) -> str:
    return f"Speed-up over {PEER_TITLES[peer]}"


def _row(case: Measurement, results: Results, baselines: Baselines) -> dict[str, str]:
    peers = _peers_at(case.precision)
    legacy, dynamo = (results.time_of(case.workload, exporter, case.precision) for exporter in EXPORTERS)
    return {
        "Workload": f"`{case.workload}`",
        **{PEER_TITLES[peer]: milliseconds(baselines.time_of(peer, case)) for peer in peers},
        "Outpace": "failed" if case.failure else milliseconds(case.compute_ms),
        **{_speedup_title(peer): _factor(baselines.speedup_over(peer, case)) for peer in peers},
        "Launches": str(case.launches or ""),
        "Error": "" if case.error is None else f"{case.error:.1e}",
        "Dynamo's export": _gap(legacy, dynamo),
    }


def mean_speedup(cases: Iterable[Measurement], peer: str, baselines: Baselines) -> tuple[float, int] | None:
    """The geometric mean and the number of workloads in it. A pair of twins counts once."""
    speedups = (baselines.speedup_over(peer, case) for case in cases if case.workload not in TWIN_OF)
    known = [speedup for speedup in speedups if speedup]
    return (statistics.geometric_mean(known), len(known)) if known else None


def _section(precision: str, results: Results, baselines: Baselines) -> list[str]:
    cases = results.at(precision)
    rows = [_row(case, results, baselines) for case in cases]
    means = {}
    for peer in _peers_at(precision):
        if mean := mean_speedup(cases, peer, baselines):
            means[_speedup_title(peer)] = f"**{_factor(mean[0])}** of {mean[1]}"
    if means:
        rows.append({"Workload": "Geometric mean, twins once", **means})
    twins = [
        f"- Twins ({exporter} exporter): `{twin}` takes {gap} against `{original}`."
        for twin, original in TWIN_OF.items()
        for exporter in EXPORTERS
        if (gap := _gap(*(results.time_of(name, exporter, precision) for name in (original, twin))))
    ]
    return [f"### {precision}", table(rows), "\n".join(twins)]


def hardware_note(cases: Iterable[Measurement], baselines: Baselines) -> str:
    devices = sorted({case.device for case in cases if case.device})
    if devices == [baselines.device]:
        return f"Milliseconds on {baselines.device}. The peers use {baselines.software}."
    return (
        f"Milliseconds on {' and '.join(devices) or 'no device'}. "
        f"The peers ran on other hardware, {baselines.device}."
    )


def markdown(results: Results, baselines: Baselines) -> str:
    blocks = [hardware_note(results.by_case.values(), baselines)]
    for precision in results.precisions():
        blocks += _section(precision, results, baselines)
    if failures := results.failures():
        lines = (
            f"- `{case.workload}` ({case.exporter}, {case.precision}): {case.failure}" for case in failures
        )
        blocks += ["### Failures", "\n".join(lines)]
    return "\n\n".join(block for block in blocks if block) + "\n"
