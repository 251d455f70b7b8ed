"""The results as blocks of Markdown, by the names that mark their places in the pages."""

import statistics

from results import PEER_TITLES, TWIN_OF, Baselines, Measurement, Results
from suite import SWITCHES

Row = dict[str, str]

HEADLINE = {
    "deeplab_resnest101": "DeepLabV3+ on ResNeSt-101, 1024\N{MULTIPLICATION SIGN}2048",
    "resnet50_b1": "ResNet-50, batch 1",
    "resnet50_b32": "ResNet-50, batch 32",
    "bert_base_b32": "BERT-base, batch 32",
}


def milliseconds(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def _number(value: float | None, form: str = "{:.1f}") -> str:
    return "" if value is None else form.format(value)


def _factor(value: float | None) -> str:
    return _number(value, "{:.2f}x")


def table(rows: list[Row], text_columns: int = 1) -> str:
    """Leaves out the columns that are empty."""
    if not rows:
        return ""
    titles = [title for title in rows[0] if any(row.get(title) for row in rows)]
    lines = [titles, ["---"] * text_columns + ["---:"] * (len(titles) - text_columns)]
    lines += [[row.get(title, "") for title in titles] for row in rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def _time(measurement: Measurement) -> str:
    return "failed" if measurement.failure else milliseconds(measurement.valid("compute_ms"))


def _slowdown(measurement: Measurement) -> str:
    return "failed" if measurement.failure else _factor(measurement.valid("slowdown"))


def _speedups(measured: list[Measurement], peer: str, baselines: Baselines) -> list[float]:
    """A pair of twins counts once."""
    speedups = (baselines.speedup_over(peer, each) for each in measured if each.case.workload not in TWIN_OF)
    return [speedup for speedup in speedups if speedup]


def _checked_build(measurement: Measurement) -> float | None:
    cold, check = measurement.valid("cold_s"), measurement.valid("build_s")
    return cold + check if cold and check else None


def _comparison(section: str, peers: list[str], results: Results, baselines: Baselines) -> str:
    measured = results.section(section)
    titles = {peer: f"Speed-up over {PEER_TITLES[peer]}" for peer in peers}
    dynamo = {each.case.workload: _slowdown(each) for each in results.section("dynamo") if section == "fp16"}
    rows = [
        {
            "Workload": f"`{each.case.workload}`",
            **{PEER_TITLES[peer]: milliseconds(baselines.time_of(peer, each)) for peer in peers},
            "Outpace": _time(each),
            **{titles[peer]: _factor(baselines.speedup_over(peer, each)) for peer in peers},
            "Launches": _number(each.valid("launches"), "{:.0f}"),
            "Error": _number(each.valid("error"), "{:.1e}"),
            "Cold build with its check, s": _number(
                _checked_build(each) if section == "frontier" else None, "{:.0f}"
            ),
            "Dynamo's export, relative time": dynamo.get(each.case.workload, ""),
        }
        for each in measured
    ]
    means = {
        titles[peer]: f"**{_factor(statistics.geometric_mean(speedups))}** of {len(speedups)}"
        for peer in peers
        if (speedups := _speedups(measured, peer, baselines))
    }
    mean_title = "Geometric mean" if section == "frontier" else "Geometric mean, twins once"
    return table([*rows, {"Workload": mean_title, **means}] if means else rows)


def _memory_row(measurement: Measurement) -> Row:
    return {
        "Workload": f"`{measurement.case.workload}`",
        "Pipelined, ms": milliseconds(measurement.valid("pipelined_ms")),
        "Floor, ms": milliseconds(measurement.valid("floor_ms")),
        "Weights, MiB": _number(measurement.valid("weight_mib")),
        "Arena, MiB": _number(measurement.valid("arena_mib")),
        "Peak live, MiB": _number(measurement.valid("peak_live_mib")),
    }


def _build_row(measurement: Measurement) -> Row:
    unchanged = measurement.valid("loads_unchanged")
    return {
        "Workload": f"`{measurement.case.workload}`",
        "Cold, s": _number(measurement.valid("cold_s")),
        "Warm, s": _number(measurement.valid("warm_s")),
        "Warm, with its first check, s": _number(measurement.valid("check_s")),
        "Load and run, s": _number(measurement.valid("load_and_run_s")),
        "Loads unchanged": "" if unchanged is None else "yes" if unchanged else "no",
    }


def _stand_in_row(measurement: Measurement) -> Row:
    return {
        "Workload": f"`{measurement.case.workload}`",
        "As an A100, ms": _time(measurement),
        "Relative time": _slowdown(measurement),
        "Launches": _number(measurement.valid("launches"), "{:.0f}"),
        "Error": _number(measurement.valid("error"), "{:.1e}"),
    }


def _switch_row(measurement: Measurement) -> Row:
    _, workload, name = measurement.case
    described = {"Name": f"`{name}`", "Without it": SWITCHES[name][1]}
    return described | {"Workload": f"`{workload}`", "Relative time": _slowdown(measurement)}


def _summary(results: Results, baselines: Baselines) -> str:
    if not (speedups := _speedups(results.section("fp16"), "compiled_fp16", baselines)):
        return ""
    return (
        f"At `fp16` on an H100, Outpace is {statistics.geometric_mean(speedups):.2f} times as fast as "
        f"`torch.compile` with FP16 and CUDA graphs, as a geometric mean over {len(speedups)}\n"
        f"workloads, and at least {min(speedups):.2f} times as fast on each of them."
    )


def _headline_row(measurement: Measurement, baselines: Baselines) -> Row:
    title, peer = HEADLINE[measurement.case.workload], baselines.time_of("compiled_fp16", measurement)
    return {"Milliseconds": title, "PyTorch, compiled": milliseconds(peer), "Outpace": _time(measurement)}


def hardware_note(results: Results, baselines: Baselines) -> str:
    devices = " and ".join(sorted({each.device for each in results.values() if each.device})) or "no device"
    versions = " and ".join(sorted({each.version for each in results.values() if each.version}))
    peers = f"use {baselines.software}" if devices == baselines.device else "ran on other hardware"
    return f"Outpace {versions} on {devices}. The peers {peers}."


def blocks(results: Results, baselines: Baselines) -> dict[str, str]:
    fp16, summary = results.section("fp16"), _summary(results, baselines)
    headline = [_headline_row(each, baselines) for each in fp16 if each.case.workload in HEADLINE]
    failures = "".join(f"\n- {each.case} failed: {each.failure}" for each in results.values() if each.failure)
    return {
        "headline": f"{summary}\n\n{table(headline)}".strip(),
        "summary": summary,
        "setup": f"{hardware_note(results, baselines)}\n{failures}".strip(),
        "fp16": _comparison("fp16", ["graph_fp16", "compiled_fp16"], results, baselines),
        "frontier": _comparison("frontier", ["compiled_fp16"], results, baselines),
        "tf32": _comparison("tf32", ["eager_fp32"], results, baselines),
        "memory": table([_memory_row(each) for each in fp16]),
        "builds": table([_build_row(each) for each in results.section("loading")]),
        "a100": table([_stand_in_row(each) for each in results.section("a100")]),
        "switches": table([_switch_row(each) for each in results.section("switches")], text_columns=3),
    }
