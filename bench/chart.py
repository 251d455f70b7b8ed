"""The comparison at fp16 as an SVG bar chart."""

import math
from html import escape

from report import hardware_note, milliseconds
from results import Baselines, Measurement, Results

WIDTH = 860
PLOT_LEFT, PLOT_WIDTH, PLOT_TOP = 210, 570, 92
BAR_HEIGHT, ROW_HEIGHT = 12, 36
UNIT_PEER = "graph_fp16"

# The chart paints its own background, so it stays legible on a page of the other theme.
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 16px; font-weight: 600 } .small { font-size: 11px } .name { text-anchor: end }
.tick { text-anchor: middle } .page { fill: #ffffff } .grid { stroke: #d8dee4 } .unit { stroke: #57606a }
.outpace { fill: #0969da } .peer { fill: #afb8c1 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .page { fill: #0d1117 } .grid { stroke: #30363d } .unit { stroke: #9198a1 }
  .outpace { fill: #4493f8 } .peer { fill: #656c76 }
}
"""


def _text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{style}">{escape(content)}</text>'


def _bar(x: float, y: float, width: float, style: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{BAR_HEIGHT}" rx="2" class="{style}"/>'


def _bars_of(measurement: Measurement, baselines: Baselines) -> list[tuple[str, float, float]]:
    """The style, speed-up and milliseconds of each of a workload's bars."""
    unit = baselines.time_of(UNIT_PEER, measurement)
    times = {
        "outpace": measurement.valid("compute_ms"),
        "peer": baselines.time_of("compiled_fp16", measurement),
    }
    return [(style, unit / time, time) for style, time in times.items() if unit and time]


def _heading(note: str) -> list[str]:
    return [
        _text(16, 28, "Speed-up over PyTorch in FP16 replayed from a CUDA graph (longer is better)", "title"),
        _text(16, 48, note),
        _bar(PLOT_LEFT, 64, 18, "outpace"),
        _text(PLOT_LEFT + 24, 74, "Outpace, fp16"),
        _bar(PLOT_LEFT + 140, 64, 18, "peer"),
        _text(PLOT_LEFT + 164, 74, "torch.compile, FP16, CUDA graph"),
    ]


def _grid(limit: int, bottom: int) -> list[str]:
    parts = []
    for tick in range(0, limit + 1, math.ceil(limit / 12)):
        x = PLOT_LEFT + PLOT_WIDTH * tick / limit
        parts.append(
            f'<path d="M{x:.1f} {PLOT_TOP - 6}V{bottom}" class="{"unit" if tick == 1 else "grid"}"/>'
        )
        parts.append(_text(x, bottom + 16, f"{tick}x", "tick"))
    return parts


def svg(results: Results, baselines: Baselines) -> str:
    """Raises ValueError if no result can be set against the baselines."""
    measured = [each for each in results.section("fp16") if baselines.speedup_over(UNIT_PEER, each)]
    if not measured:
        raise ValueError("a chart needs times of full-size workloads at fp16")
    limit = math.ceil(max(speedup for each in measured for _, speedup, _ in _bars_of(each, baselines)))
    bottom = PLOT_TOP + ROW_HEIGHT * len(measured)
    parts = _heading(hardware_note(results, baselines)) + _grid(limit, bottom)
    for row, each in enumerate(measured):
        top = PLOT_TOP + ROW_HEIGHT * row
        parts.append(_text(PLOT_LEFT - 10, top + BAR_HEIGHT + 5, each.case.workload, "name"))
        for index, (style, speedup, time) in enumerate(_bars_of(each, baselines)):
            y, width = top + index * (BAR_HEIGHT + 2), PLOT_WIDTH * speedup / limit
            parts.append(_bar(PLOT_LEFT, y, width, style))
            parts.append(
                _text(PLOT_LEFT + width + 5, y + BAR_HEIGHT - 2, f"{milliseconds(time)} ms", "small")
            )
    size = f'width="{WIDTH}" height="{bottom + 28}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {WIDTH} {bottom + 28}">'
    return "\n".join([opening, f"<style>{STYLE}</style>", f'<rect {size} class="page"/>', *parts, "</svg>\n"])
