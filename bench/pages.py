"""Writes results into the README, docs/performance.md and its chart."""

import re
from pathlib import Path

import chart
import report
import suite
from results import Baselines, Case, Results

PAGES = ("README.md", "docs/performance.md")
CHART = "docs/speedup.svg"
RECORD = "bench/results_h100.json"  # what the pages show
BLOCK = re.compile(r"^(<!-- measured: (\S+) -->\n).*?^(<!-- end -->)", re.DOTALL | re.MULTILINE)


def filled(page: str, blocks: dict[str, str]) -> str:
    return BLOCK.sub(lambda mark: f"{mark[1]}\n{blocks[mark[2]] or 'Not measured.'}\n\n{mark[3]}", page)


def rewrite(root: Path, results: Results, baselines: Baselines) -> list[Case]:
    """Returns the cases that `results` lacks, which keep the figures that they had."""
    known = Results.load(root / RECORD) | results
    record = Results({case: known[case] for case in suite.cases(baselines.workloads()) if case in known})
    blocks = report.blocks(record, baselines)
    texts = {name: filled((root / name).read_text(), blocks) for name in PAGES}
    texts[CHART] = chart.svg(record, baselines)
    for name, text in texts.items():
        (root / name).write_text(text)
    record.save(root / RECORD)
    return [case for case in record if case not in results]
