"""Uses `outpace trtexec` the way that scripts use trtexec."""

import json
import math
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx import helper

from case_builder import Graph

ODD = 'a "b" </script> */ \\ 出力\nline'
QUICK = ("--warmUp=0", "--duration=0")
Done = subprocess.CompletedProcess[str]
Run = Callable[..., Done]


@pytest.fixture
def trtexec(program: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Run:
    """Runs in a folder whose m.onnx computes softmax(x - y) for [n, 3] inputs."""
    g = Graph("m")
    difference = g.op("Sub", g.input("in:0", ["n", 3]), g.input("in:1", ["n", 3]))
    g.output(g.op("Softmax", difference, out=ODD, name=ODD), ["n", 3])
    onnx.save(helper.make_model(g.proto(), opset_imports=[helper.make_opsetid("", 17)]), tmp_path / "m.onnx")
    monkeypatch.chdir(tmp_path)

    def run(*flags: str, status: int = 0, command: tuple[Path | str, ...] = (program, "trtexec")) -> Done:
        done = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=300, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        last = done.stdout.splitlines()[-1]
        assert last.startswith("&&&& FAILED" if status else "&&&& PASSED")
        assert last.endswith(" ".join(["#", *map(str, command), *flags]))
        return done

    return run


def messages(done: Done) -> list[str]:
    lines = [
        re.fullmatch(r"\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[[IV]\] (.*)", line)
        for line in done.stdout.splitlines()[1:-1]
    ]
    assert all(lines)
    return [line[1] for line in lines if line]


def summary(done: Done) -> dict[str, str]:
    lines = messages(done)
    start = lines.index("=== Performance summary ===") + 1
    return dict(line.split(": ", 1) for line in lines[start : start + 8])


def exported(name: str) -> Any:
    return json.loads(Path(name).read_text())


def test_takes_a_typical_command_line_and_loads_its_engine(trtexec: Run) -> None:
    line = "--onnx=m.onnx --saveEngine=m.trt --fp16 --workspace=10240 --verbose"
    done = trtexec(*line.split(), "--separateProfileRun", "--useCudaGraph")
    assert list(summary(done)) == [
        *("Throughput", "Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time", "D2H Latency"),
        *("Total Host Walltime", "Total GPU Compute Time"),
    ]
    assert "--workspace has no effect" in done.stdout
    assert "taken as 1x3" in done.stderr
    assert "&&&& PASSED TensorRT.trtexec [Outpace " in done.stdout
    assert "TensorRT" not in (done.stdout + done.stderr).replace("TensorRT.trtexec [Outpace ", "")
    assert "float32 5x3" in trtexec("--loadEngine=m.trt", "--shapes=in*:5x3", *QUICK).stdout


def test_answers_to_the_name_trtexec(trtexec: Run, program: Path, tmp_path: Path) -> None:
    (tmp_path / "trtexec").symlink_to(program)
    flags = ("--onnx=m.onnx", "--saveEngine=m.trt", "--minShapes=*:1x3", "--optShapes=*:4x3", "--buildOnly")
    assert "Performance summary" not in trtexec(*flags, command=("./trtexec",)).stdout
    assert "float32 4x3" in trtexec("--loadEngine=m.trt", *QUICK).stdout


@pytest.mark.parametrize("mode", ["--includeDataTransfers", "--noDataTransfers", "--infStreams=2"])
def test_summary_follows_from_the_exported_times(mode: str, trtexec: Run) -> None:
    done = trtexec(
        "--onnx=m.onnx", *QUICK, mode, "--iterations=40", "--percentile=0,90", "--exportTimes=t.json"
    )
    rows, queries = summary(done), exported("t.json")
    assert len(queries) >= (80 if "Streams" in mode else 40)
    for query in queries:
        assert query["latencyMs"] == pytest.approx(query["h2dMs"] + query["computeMs"] + query["d2hMs"])
        assert query["endComputeMs"] - query["startComputeMs"] == pytest.approx(query["computeMs"], abs=1e-9)
        assert query["startEnqMs"] <= query["endEnqMs"]
        assert query["startH2dMs"] <= query["endH2dMs"] <= query["startD2hMs"] <= query["endD2hMs"]
    times = sorted(query["computeMs"] for query in queries)
    expected = [times[0], times[-1], np.mean(times), np.median(times), times[0], times[-1 - len(times) // 10]]
    assert [float(x) for x in re.findall(r"= (\S+) ms", rows["GPU Compute Time"])] == pytest.approx(
        expected, 1e-4
    )
    walltime = float(rows["Total Host Walltime"].removesuffix(" s"))
    assert float(rows["Throughput"].removesuffix(" qps")) == pytest.approx(len(times) / walltime, 1e-4)


def test_exports_keep_names_as_text(trtexec: Run) -> None:
    x = np.array([[0, 1, 2], [math.nan, 0, 0]], np.float32)
    x.tofile("x.bin")
    np.zeros_like(x).tofile("zeros.bin")
    done = trtexec(
        *(
            "--onnx=m.onnx",
            *QUICK,
            "--noTF32",
            "--shapes='in:0':2x3,in:1:2x3",
            "--loadInputs=*:zeros.bin,in:0:x.bin",
        ),
        *("--exportOutput=o.json", "--exportProfile=p.json", "--exportLayerInfo=l.json"),
        *("--dumpOutput", "--dumpProfile", "--dumpLayerInfo"),
    )
    assert ODD.replace("\n", "\\n") + ": (2x3)" in messages(done)
    (output,) = exported("o.json")
    assert (output["name"], output["dimensions"], output["values"][3:]) == (ODD, "2x3", [None] * 3)
    assert output["values"][:3] == pytest.approx(np.exp(x[0]) / np.exp(x[0]).sum(), 1e-5)

    (count, *layers), info = exported("p.json"), exported("l.json")
    assert sum(layer["percentage"] for layer in layers) == pytest.approx(100)
    assert layers[0]["timeMs"] == pytest.approx(layers[0]["averageMs"] * count["count"])
    assert layers[0]["medianMs"] > 0
    assert [layer["name"] for layer in layers] == [layer["Name"] for layer in info["Layers"]]
    assert info["Bindings"] == ["in:0", "in:1", ODD]
    assert f"[ONNX Layer: {ODD}]" in info["Layers"][-1]["Metadata"]
    assert info["Layers"][-1]["Outputs"] == [{"Name": ODD, "Dimensions": [2, 3], "Format/Datatype": "Float"}]


def test_takes_the_defaults_and_harmless_flags_of_scripts(trtexec: Run) -> None:
    flags = (
        "--inputIOFormats=fp32:chw --outputIOFormats=fp32:chw --sparsity=disable --versionCompatible --refit "
        "--noCompilationCache --hardwareCompatibilityLevel=ampere+ --preview=+profileSharing0806 --profile=0 "
        "--nvtxMode=verbose --exposeDMA --precisionConstraints=obey "
        "--layerPrecisions=ONNXTRT_Broadcast_*:fp32"
    )
    assert "--sparsity has no effect" in trtexec("--onnx=m.onnx", "--skipInference", *flags.split()).stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--int4", "--int4 is not supported"),
        ("--inputIOFormats=fp16:chw4", "is not a format"),
        ("--sparsity=force", "would change the weights"),
        ("--precisionConstraints=obey --layerPrecisions=*:int8", "Use fp32"),
        ("--precisionConstraints=prefer --layerOutputTypes=absent:fp32", "no node matches 'absent'"),
        ("--fp61", "unknown flag '--fp61'"),
        ("--fp16=0", "takes no value"),
        ("--duration", "needs a value"),
        ("--duration=-1", "not negative"),
        ("--avgRuns=0", "whole number from 1"),
        ("--percentile=101", "from 0 to 100"),
        ("--shapes=image:1x3", "not an input"),
        ("--shapes=*:9x3 --maxShapes=*:8x3", "wrong order"),
        ("--loadInputs=in:0:m.onnx", "needs 12"),
        ("--saveEngine=m.onnx", "would destroy the input"),
        ("--loadEngine=missing.trt", "missing.trt"),
    ],
)
def test_fails_with_the_reason(flags: str, message: str, trtexec: Run) -> None:
    assert message in trtexec("--onnx=m.onnx", *flags.split(), status=1).stderr


def test_a_loaded_index_that_is_out_of_range_fails(trtexec: Run) -> None:
    g = Graph("table")
    g.output(g.op("Gather", g.input("table", [4, 3]), g.input("ids", [2], onnx.TensorProto.INT64)), [2, 3])
    onnx.save(helper.make_model(g.proto(), opset_imports=[helper.make_opsetid("", 17)]), "table.onnx")
    np.int64([1, 4]).tofile("ids.bin")
    done = trtexec("--onnx=table.onnx", "--loadInputs=ids:ids.bin", "--dumpOutput", *QUICK, status=1)
    assert "index 4 is out of range" in done.stdout + done.stderr
