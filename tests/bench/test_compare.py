import json
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest

import chart
import compare
import pages
import suite
from cases import split_residual_concat
from exporting import ROOT
from make_cases import write_case
from measure import measure as measure_case
from report import blocks
from results import Baselines, Case, Measurement, Results

WORKLOADS = ["lenet", "east_1024_tf", "east_1024_dilated"]
WRITTEN = [*pages.PAGES, pages.CHART, pages.RECORD]


@pytest.fixture
def baselines(tmp_path: Path) -> Baselines:
    row = {"shape": [1, 8], "eager_fp32": 32, "graph_fp16": 16, "compiled_fp16": 8}
    content = {"device": "GPU <1>", "software": "PyTorch", "workloads": dict.fromkeys(WORKLOADS, row)}
    (tmp_path / "baselines.json").write_text(json.dumps(content))
    return Baselines(tmp_path / "baselines.json")


@pytest.fixture
def checkout(tmp_path: Path) -> Path:
    for name in WRITTEN:
        (tmp_path / "checkout" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / "checkout" / name)
    return tmp_path / "checkout"


@pytest.fixture
def models(tmp_path: Path) -> Path:
    (tmp_path / "models").mkdir()
    write_case(split_residual_concat, tmp_path).rename(tmp_path / "models/resnet50_b1")
    return tmp_path / "models"


@pytest.fixture
def measure(program: Path, models: Path, checkout: Path):
    common = [f"--program={program}", "--device=cpu", f"--root={checkout}"]
    return lambda *arguments: compare.main([str(models), *arguments, *common])


def timed(workload: str, milliseconds: float, section: str = "fp16", disabled: str = "") -> Measurement:
    return Measurement(
        Case(section, workload, disabled), "GPU <1>", "9.9", [1, 8], {"compute_ms": milliseconds}
    )


def results_of(*measurements: Measurement) -> Results:
    results = Results()
    for measurement in measurements:
        results.add(measurement)
    return results


def changed_in(checkout: Path) -> list[str]:
    return [name for name in WRITTEN if (checkout / name).read_text() != (ROOT / name).read_text()]


def test_tables_have_speedups_means_and_relative_times(baselines: Baselines) -> None:
    results = results_of(
        timed("lenet", 1.5, "a100"),
        timed("lenet", 1),
        timed("lenet", 1.1, "dynamo"),
        timed("lenet", 2, "tf32"),
        timed("east_1024_tf", 4),
        timed("east_1024_dilated", 3),
    )
    text = blocks(results, baselines)
    assert "| `lenet` | 16.0 | 8.00 | 1.00 | 16.00x | 8.00x | 1.10x |" in text["fp16"]
    assert "| **8.00x** of 2 | **4.00x** of 2 |" in text["fp16"]
    assert "| `lenet` | 32.0 | 2.00 | 16.00x |" in text["tf32"]
    assert "| `lenet` | 1.50 | 1.50x |" in text["a100"]
    assert "is 4.00 times as fast" in text["headline"]
    assert "at least 2.00 times" in text["headline"]
    assert "other hardware" not in text["setup"]


def test_wrong_outputs_and_other_sizes_earn_no_speedup(baselines: Baselines) -> None:
    results = results_of(
        replace(timed("lenet", 1), failure="wrong"), replace(timed("east_1024_tf", 1), shape=[1, 2])
    )
    text = blocks(results, baselines)
    assert "Speed-up" not in text["fp16"]
    assert not text["summary"]
    assert "- lenet (fp16) failed: wrong" in text["setup"]
    with pytest.raises(ValueError, match="full-size"):
        chart.svg(results, baselines)


def test_the_frontier_has_a_section_of_its_own() -> None:
    cases = suite.cases(["lenet", "esrgan"], ["fp16", "frontier", "a100"])
    assert cases == [Case("fp16", "lenet"), Case("frontier", "esrgan"), Case("a100", "lenet")]


def test_other_hardware_is_pointed_out(baselines: Baselines) -> None:
    results = results_of(replace(timed("lenet", 1), device="CPU"))
    assert "other hardware" in blocks(results, baselines)["setup"]


def test_bars_are_in_proportion(baselines: Baselines) -> None:
    drawing = ElementTree.fromstring(chart.svg(results_of(timed("lenet", 2)), baselines))
    widths = {shape.attrib["class"]: float(shape.attrib["width"]) for shape in drawing.findall("{*}rect")}
    assert widths["outpace"] == pytest.approx(4 * widths["peer"])


def test_the_pages_show_the_recorded_results(checkout: Path) -> None:
    assert compare.main([f"--load={ROOT / pages.RECORD}", f"--root={checkout}"]) != 2
    assert changed_in(checkout) == []


def test_every_block_has_a_place(baselines: Baselines) -> None:
    marks = [mark[2] for name in pages.PAGES for mark in pages.BLOCK.finditer((ROOT / name).read_text())]
    assert sorted(marks) == sorted(blocks(Results(), baselines))


@pytest.mark.parametrize("other", [{}, {"device": "NVIDIA H200"}, {"shape": [1, 3, 96, 96]}])
def test_only_comparable_results_reach_the_pages(checkout: Path, tmp_path: Path, other) -> None:
    before, case = Results.load(ROOT / pages.RECORD), Case("fp16", "resnet50_b32")
    results_of(replace(before[case], figures={"compute_ms": 0.0777}, **other)).save(tmp_path / "new.json")
    assert compare.main([f"--load={tmp_path / 'new.json'}", f"--root={checkout}"]) == 0
    assert changed_in(checkout) == ([] if other else WRITTEN)
    assert all("0.0777" in (checkout / name).read_text() for name in changed_in(checkout))
    after = Results.load(checkout / pages.RECORD)
    assert [key for key in before if before[key] != after[key]] == ([] if other else [case])


def test_every_section_is_measured_and_written(measure, models: Path, checkout: Path, tmp_path: Path) -> None:
    arguments = ["resnet50_b1", f"--dynamo={shutil.copytree(models, tmp_path / 'dynamo')}"]
    assert measure(*arguments) == 0
    results = Results.load(models / "results.json")
    assert list(results) == suite.cases(["resnet50_b1"])
    assert {case.section for case in results} == set(suite.SECTIONS) - {"frontier"}
    assert results.figure(Case("loading", "resnet50_b1"), "loads_unchanged")
    assert changed_in(checkout) == []

    plain = results[Case("fp16", "resnet50_b1")]
    row = {"shape": plain.shape, "eager_fp32": 32, "graph_fp16": 16, "compiled_fp16": 8}
    peers = {"device": plain.device, "software": "PyTorch", "workloads": {"resnet50_b1": row}}
    (tmp_path / "peers.json").write_text(json.dumps(peers))
    assert measure(*arguments, f"--baselines={tmp_path / 'peers.json'}") == 0
    assert Results.load(checkout / pages.RECORD) == results
    page = (checkout / "docs/performance.md").read_text()
    assert page.count("Not measured") == 1  # the frontier, of which this is no workload
    assert not [line for line in page.splitlines() if "`resnet50_b1`" in line and "|  |" in line]


def test_measuring_carries_on_after_a_failure_and_resumes(measure, models: Path, capsys) -> None:
    broken = shutil.copytree(models / "resnet50_b1", models / "east_256")
    (broken / "model.onnx").write_text("not a model")
    arguments, stored = ["east_256", "resnet50_b1", "--section=fp16"], models / "results.json"
    assert measure(*arguments) == 1
    failed, passed = Results.load(stored).values()
    assert "bench exited with status 2" in failed.failure
    assert not passed.failure
    assert passed.figures["compute_ms"] > 0
    assert passed.figures["error"] < 1e-4

    printed = capsys.readouterr().out
    assert compare.main([f"--load={stored}"]) == 1
    assert capsys.readouterr().out == printed

    shutil.copy(models / "resnet50_b1/model.onnx", broken)
    assert measure(*arguments) == 0
    assert Results.load(stored)[passed.case] == passed


def test_wrong_outputs_fail_a_case(program: Path, models: Path, tmp_path: Path) -> None:
    expected = models / "resnet50_b1/test_data_set_0/output_0.pb"
    tensor = onnx.load_tensor(expected)
    onnx.save_tensor(
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) + 1, tensor.name), expected
    )
    measurement = measure_case(
        Case("tf32", "resnet50_b1"), expected.parents[1], program, "cpu", tmp_path, 600
    )
    assert measurement.failure.startswith(f"output {tensor.name}")
    assert measurement.valid("compute_ms") is None


def test_a_case_that_the_deadline_cuts_off_is_left_to_do(measure, models: Path) -> None:
    assert measure("resnet50_b1", "--minutes=0") == 1
    assert not Results.load(models / "results.json")


def test_a_hang_is_cut_short(tmp_path: Path) -> None:
    hanging = tmp_path / "outpace"
    hanging.write_text("#!/bin/sh\nexec sleep 60\n")
    hanging.chmod(0o755)
    measurement = measure_case(Case("fp16", "lenet"), tmp_path, hanging, "cpu", tmp_path, 0.1)
    assert measurement.failure == "bench ran out of time"
