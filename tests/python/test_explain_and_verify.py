"""`explain --try`, both commands' `--against`, and ill-conditioned models."""

import html
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.helper import make_node

import outpace
from small_models import FLOAT, model_of, noise

pytestmark = pytest.mark.usefixtures("cpu_back_end")


@pytest.fixture
def run(program, tmp_path):
    """Runs a command on a model in an empty folder, and gives its process and its JSON."""
    environment = os.environ | {
        "OUTPACE_PYTHON": sys.executable,
        "PATH": f"{program.parent}:{os.environ['PATH']}",
    }

    def run_command(command, model, *arguments, name="model.onnx", **variables):
        if model is not None:
            onnx.save(model, tmp_path / name)
        report = tmp_path / "report.json"
        report.unlink(missing_ok=True)
        line = ["outpace", command, name, "--device=cpu", "--json", report, *arguments]
        done = subprocess.run(
            line, cwd=tmp_path, env=environment | variables, capture_output=True, text=True, check=False
        )
        return done, json.loads(report.read_bytes()) if report.exists() else None

    run_command.shell = lambda line: subprocess.run(
        line, shell=True, cwd=tmp_path, env=environment, check=True
    )
    return run_command


def segmenter(batch=1, module="head"):
    nodes = [
        make_node("Conv", ["image", "first"], ["a"], "/stem/Conv", pads=[1] * 4),
        make_node("Relu", ["a"], ["b"], "/act/Relu"),
        make_node("Conv", ["b", "second"], ["it's scores"], f"/{module}/Conv"),
    ]
    ports = [("image", FLOAT, [batch, 3, 48, 48])], [("it's scores", FLOAT, [batch, 16, 48, 48])]
    return model_of(nodes, *ports, {"first": noise(32, 3, 3, 3), "second": noise(16, 32, 1, 1)})


def by_kind(report):
    return {remedy["kind"]: remedy for remedy in report["remedies"]}


def test_the_commands_of_remedies_build_what_was_tried(run, tmp_path):
    _, report = run(
        "explain", segmenter(), "--try", "--duration=0.01", "--disable=epilogues", name="my $model.onnx"
    )
    remedies = by_kind(report)
    assert set(remedies) - {"precision"} == {"optimizations", "argmax"}
    assert not any(
        remedy["problem"] for remedy in remedies.values()
    )  # bf16 is tried only where the CPU has it
    assert remedies["optimizations"]["error"] < 1e-5 and remedies["argmax"]["error"] == 0
    run.shell(remedies["argmax"]["command"])
    image = noise(1, 3, 48, 48)
    (labels,) = outpace.load(tmp_path / "faster.engine", device="cpu")(image)
    (scores,) = outpace.compile(segmenter(), device="cpu")(image)
    np.testing.assert_array_equal(labels.squeeze(), scores.argmax(1).squeeze())
    assert (
        "--disable" in remedies["argmax"]["command"]
        and "--disable" not in remedies["optimizations"]["command"]
    )


def test_tries_a_range_for_the_samples(run, tmp_path):
    (tmp_path / "samples").mkdir()
    for batch in (1, 2, 9):
        np.save(tmp_path / f"samples/{batch}.npy", noise(batch, 3, 48, 48))
    remedy = by_kind(run("explain", segmenter("batch"), "--try", "--duration=0.01", "--samples=samples")[1])[
        "range"
    ]
    assert remedy["problem"] is None and remedy["error"] < 1e-5
    assert "--shape image:1..9x3x48x48" in remedy["command"]


def test_tries_a_state_for_a_cache(run):
    nodes = [
        make_node("Concat", ["past.0", "x"], ["present.0"], axis=0),
        make_node("ReduceSum", ["present.0"], ["y"]),
    ]
    inputs, outputs = (
        [("x", FLOAT, [1, 8]), ("past.0", FLOAT, ["n", 8])],
        [("y", FLOAT, [1, 1]), ("present.0", FLOAT, ["m", 8])],
    )
    _, report = run(
        "explain", model_of(nodes, inputs, outputs), "--try", "--duration=0.01", "--shape=past.0:100x8"
    )
    remedy = by_kind(report)["state"]
    assert remedy["problem"] is None and remedy["error"] < 1e-5 and remedy["after_ms"] > 0


def test_puts_onnxruntimes_time_beside_each_module(run):
    done, report = run("explain", segmenter(), "--against=onnxruntime", "--duration=0.01")
    against = report["against"]
    modules = {module["name"]: module for module in against["modules"]}
    assert {"stem + act", "head"} <= set(modules) and "Beside onnxruntime" in done.stdout
    assert modules["head"]["framework_ms"] > 0 and modules["stem + act"]["framework_ms"] > 0
    assert sum(module["framework_ms"] for module in modules.values()) + against[
        "unplaced_ms"
    ] == pytest.approx(against["ms"])
    assert sum(module["ms"] for module in modules.values()) == pytest.approx(report["ms"])
    assert report["generated_inputs"] and "with generated inputs" in done.stdout


@pytest.mark.parametrize(
    ("against", "python", "cause"),
    [
        ("onnxruntime", "/no/python", "cannot be started"),
        ("model.onnx", "", "does not hold a framework's times"),
        ("pytorch", "", "pytorch"),
    ],
)
def test_refuses_what_it_cannot_compare_with(run, against, python, cause):
    done, _ = run("explain", segmenter(), f"--against={against}", OUTPACE_PYTHON=python)
    assert done.returncode == 2 and cause in done.stderr


@pytest.mark.usefixtures("exporter")
def test_puts_pytorchs_time_beside_each_module(torch, device, tmp_path):
    module = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 32)).to(device)
    report = outpace.explain(
        module, torch.ones(40, 64, device=device), duration=0.05, html=tmp_path / "page.html", quiet=True
    )
    modules = {one["name"]: one for one in report.data["against"]["modules"]}
    assert (
        modules["0 + 1"]["framework_ms"] > 0 and modules["2"]["framework_ms"] > 0 and modules["2"]["ms"] > 0
    )
    assert f"Beside PyTorch on {device}" in report.text and (tmp_path / "page.html").exists()
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in module.modules())


def test_a_browser_shows_the_comparison_and_the_remedies(run, tmp_path):
    if (browser := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed")
    markup = "<img src=x onerror=document.write(1)>"
    times = {
        "name": markup,
        "ms": 8,
        "parts": [
            {"module": "stem", "ms": 1},
            {"node": "/head/Conv_fused", "ms": 2},
            {"node": "other", "ms": 1},
        ],
    }
    (tmp_path / "times.json").write_text(json.dumps(times))
    _, report = run(
        "explain", segmenter(), "--against=times.json", "--try", "--duration=0.01", "--html=page.html"
    )
    assert {module["name"]: module["framework_ms"] for module in report["against"]["modules"]}["head"] == 4
    options = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-background-networking",
        f"--user-data-dir={tmp_path}/profile",
    ]
    page = subprocess.run(
        [browser, *options, "--dump-dom", (tmp_path / "page.html").as_uri()],
        capture_output=True,
        text=True,
        check=True,
        timeout=120,
    ).stdout
    main = re.search("<main>(.*?)</main>", page, re.DOTALL)[1]
    assert "<img" not in main and main.count('class="pair"') == len(report["against"]["modules"])
    text = html.unescape(re.sub("<[^>]*>", "", main))
    assert f"Beside {markup}" in text and "another 2 ms in nodes of its own" in text
    for remedy in report["remedies"]:
        assert remedy["change"] in text and (remedy["command"] in text) == remedy["helps"]


def test_compares_every_tensor_with_onnxruntime_despite_random_numbers(run):
    nodes = [
        make_node("RandomNormalLike", ["x"], ["noise"]),
        make_node("Tanh", ["x"], ["a"]),
        make_node("Add", ["a", "noise"], ["y"], "sum"),
    ]
    done, report = run(
        "verify", model_of(nodes, [("x", FLOAT, [50])], [("y", FLOAT, [50])]), "--against=onnxruntime"
    )
    (data_set,) = report["models"][0]["data_sets"]
    assert done.returncode == 0 and data_set["expected_from"] == "onnxruntime"
    assert {tensor["name"]: tensor["passed"] for tensor in data_set["tensors"]} == {
        "noise": True,
        "a": True,
        "y": True,
    }


def test_bytes_that_round_the_other_way_are_within_a_quantized_tensors_noise(run):
    nodes, x = [], "x"
    for layer in "abc":
        nodes += [
            make_node("QuantizeLinear", [x, "scale", "zero"], [f"{layer}_bytes"]),
            make_node("DequantizeLinear", [f"{layer}_bytes", "scale", "zero"], [f"{layer}_in"]),
            make_node("MatMul", [f"{layer}_in", "w"], [layer]),
        ]
        x = layer
    constants = {"scale": np.float32(0.03), "zero": np.int8(0), "w": noise(256, 256) / 16}
    model = model_of(nodes, [("x", FLOAT, [2048, 256])], [("c", FLOAT, [2048, 256])], constants)
    done, report = run("verify", model, "--against=onnxruntime")
    tensors = report["models"][0]["data_sets"][0]["tensors"]
    assert done.returncode == 0 and len(tensors) == 9
    assert [tensor["name"] for tensor in tensors if not tensor["passed"]] == []


@pytest.mark.parametrize("options", [[], ["--disable=fused-attention"]])
def test_a_product_is_not_named_after_the_next_one(run, options):
    nodes = [
        make_node("Transpose", ["x"], ["keys"], perm=[0, 1, 3, 2]),
        make_node("MatMul", ["x", "keys"], ["scores"], "/attention/MatMul"),
        make_node("Softmax", ["scores"], ["shares"]),
        make_node("MatMul", ["shares", "x"], ["mixed"], "/attention/MatMul_1"),
        make_node("Transpose", ["mixed"], ["tokens"], perm=[0, 2, 1, 3]),
        make_node("Reshape", ["tokens", "shape"], ["rows"]),
        make_node("MatMul", ["rows", "w"], ["y"], "/projection/MatMul"),
    ]
    constants = {"shape": np.array([1, 8, 64]), "w": noise(64, 512)}
    model = model_of(nodes, [("x", FLOAT, [1, 4, 8, 16])], [("y", FLOAT, [1, 8, 512])], constants)
    _, report = run("explain", model, "--duration=0.01", *options)
    modules = [step["module"] for step in report["steps"] if step["kind"] in ("attention", "matmul")]
    assert modules[-2:] == ["attention", "projection"]


def test_brief_steps_of_a_long_loop_are_charged_to_the_loop(run):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        repeated (float[4] x) => (float[4] y) <int64 count = {20000}, bool always = {1}> {
            y = Loop (count, always, x) <body =
              step (int64 turn, bool go, float[4] old) => (bool on, float[4] new) {
                on = Identity (go)
                new = Tanh (old)
            }>
        }
    """)
    done, report = run("explain", model, "--duration=0.01")
    findings = {finding["kind"]: finding for finding in report["findings"]}
    assert findings["loop"]["nodes"][0] == "y" and "far_from_limit" not in findings
    assert "depends on its data" not in done.stderr


def oscillator(*more):
    """The sine of a large product, whose last digits depend on the order of its sum."""
    nodes = [make_node("MatMul", ["x", "w"], ["phase"]), make_node("Sin", ["phase"], ["wave"], "sine"), *more]
    return model_of(
        nodes,
        [("x", FLOAT, [8, 512])],
        [(nodes[-1].output[0], FLOAT, [8, 64])],
        {"w": 1000 * noise(512, 64) + 0.3},
    )


def test_passes_a_model_that_only_magnifies_rounding(run):
    model = oscillator(make_node("Relu", ["wave"], ["y"]))
    done, report = run("verify", model)
    assert done.returncode == 0 and "'sine' (Sin)" in done.stderr and "ill-conditioned" in done.stderr
    assert report["models"][0]["data_sets"][0]["outputs"][0]["relative_l2_error"] > 1e-4
    done, report = run("verify", model, "--tolerance=1e-4")
    assert done.returncode == 1 and report["models"][0]["diagnosis"]["cause"] == "conditioning"


def test_finds_a_wrong_step_behind_one_that_magnifies(run, tmp_path, pytestconfig):
    root = pytestconfig.rootpath
    source = root / "bench/planted/faulty_operators.c"
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-I{root}/include", source, "-lm", "-o", tmp_path / "faulty.so"],
        check=True,
    )
    model = oscillator(make_node("Relu", ["wave"], ["y"], "wrong"))
    done, report = run(
        "verify",
        model,
        "--against=onnxruntime",
        "--plugin=./faulty.so",
        PLANTED_NODE="wrong",
        PLANTED_FAULT="saturation",
    )
    diagnosis = report["models"][0]["diagnosis"]
    assert done.returncode == 1 and (diagnosis["node"], diagnosis["cause"]) == ("wrong", "tactic")


def test_a_step_is_named_after_the_node_with_its_work(run):
    nodes = [
        make_node("RandomNormalLike", ["few"], ["a"], "small"),
        make_node("RandomNormalLike", ["many"], ["b"], "large"),
        make_node("Add", ["a", "b"], ["y"]),
    ]
    _, report = run(
        "explain",
        model_of(nodes, [("few", FLOAT, [178]), ("many", FLOAT, [200, 178])], [("y", FLOAT, [200, 178])]),
        "--duration=0.01",
    )
    assert max(report["steps"], key=lambda step: step["bytes"])["name"] == "large"
