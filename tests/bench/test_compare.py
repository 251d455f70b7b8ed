import json
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

import chart
import compare
from cases import split_residual_concat
from make_cases import write_case
from measure import Runner
from report import markdown
from results import Baselines, Measurement, Results

WORKLOADS = ["lenet", "east_1024_tf", "east_1024_dilated"]


@pytest.fixture
def baselines(tmp_path: Path) -> Baselines:
    row = {"shape": [1, 8], "eager_fp32": 32, "graph_fp16": 16, "compiled_fp16": 8}
    content = {"device": "GPU <1>", "software": "PyTorch", "workloads": dict.fromkeys(WORKLOADS, row)}
    (tmp_path / "baselines.json").write_text(json.dumps(content))
    return Baselines(tmp_path / "baselines.json")


def timed(workload: str, milliseconds: float, exporter: str = "legacy") -> Measurement:
    return Measurement(workload, exporter, "fp16", "GPU <1>", [1, 8], compute_ms=milliseconds)


def results_of(*measurements: Measurement) -> Results:
    results = Results()
    for measurement in measurements:
        results.add(measurement)
    return results


def test_table_has_speedups_means_and_gaps(baselines: Baselines) -> None:
    results = results_of(
        timed("lenet", 1),
        timed("lenet", 1.1, "dynamo"),
        timed("east_1024_tf", 4),
        timed("east_1024_dilated", 3),
    )
    text = markdown(results, baselines)
    assert "| `lenet` | 16.0 | 8.00 | 1.00 | 16.00x | 8.00x | +10.0% |" in text
    assert "| **8.00x** of 2 | **4.00x** of 2 |" in text
    assert "`east_1024_dilated` takes -25.0% against `east_1024_tf`" in text
    assert "other hardware" not in text


def test_wrong_outputs_and_other_sizes_earn_no_speedup(baselines: Baselines) -> None:
    results = results_of(
        replace(timed("lenet", 1), failure="wrong"), replace(timed("east_1024_tf", 1), shape=[1, 2])
    )
    text = markdown(results, baselines)
    assert "Speed-up" not in text
    assert "- `lenet` (legacy, fp16): wrong" in text
    with pytest.raises(ValueError, match="full-size"):
        chart.svg(results, baselines)


def test_other_hardware_is_pointed_out(baselines: Baselines) -> None:
    assert "other hardware" in markdown(results_of(replace(timed("lenet", 1), device="CPU")), baselines)


def test_bars_are_in_proportion(baselines: Baselines) -> None:
    drawing = ElementTree.fromstring(chart.svg(results_of(timed("lenet", 2)), baselines))
    widths = {shape.attrib["class"]: float(shape.attrib["width"]) for shape in drawing.findall("{*}rect")}
    assert widths["outpace"] == pytest.approx(4 * widths["peer"])


def test_measuring_carries_on_after_a_failure(
    program: Path, tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    write_case(split_residual_concat, tmp_path).rename(tmp_path / "lenet")
    broken = shutil.copytree(tmp_path / "lenet", tmp_path / "east_256")
    (broken / "model.onnx").write_text("not a model")
    stored = tmp_path / "results.json"
    options = [f"--program={program}", "--device=cpu", "--precision=fp32", f"--json={stored}"]
    assert compare.main([str(tmp_path), "east_256", "lenet", *options]) == 1
    failed, passed = json.loads(stored.read_text())
    assert "verify exited with status 2" in failed["failure"]
    assert passed["failure"] is None
    assert passed["compute_ms"] > 0
    assert passed["error"] < 1e-4

    printed = capsys.readouterr().out
    assert compare.main([f"--load={stored}"]) == 1
    assert capsys.readouterr().out == printed


def test_a_hang_is_cut_short(tmp_path: Path) -> None:
    hanging = tmp_path / "outpace"
    hanging.write_text("#!/bin/sh\nexec sleep 60\n")
    hanging.chmod(0o755)
    measurement = Runner(hanging, "cpu", ["verify", "bench"], 0.1).measure(tmp_path, "legacy", "fp32")
    assert measurement.failure == "verify took more than 0.1 s"
