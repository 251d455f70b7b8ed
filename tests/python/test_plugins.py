"""Plug-ins, built with nvcc where there is a GPU, and otherwise for the host alone."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import outpace
from small_models import FLOAT, custom_node, model_of, noise, rms_norm, with_custom_node

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/rms_norm_plugin.cu"
PROBES = Path(__file__).with_name("probe_plugin.c")


def built(folder, *command):
    subprocess.run([*command, "-shared", f"-I{ROOT / 'include'}", "-o", folder / "plugin.so"], check=True)
    return folder / "plugin.so"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    if not outpace.is_available("cuda"):
        return built(folder, "c++", "-fPIC", "-Wl,--no-undefined", "-x", "c++", EXAMPLE)
    nvcc = shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    return built(folder, nvcc, "-Xcompiler", "-fPIC", "-arch=native", EXAMPLE)


@pytest.fixture(scope="module")
def probes(tmp_path_factory):
    return built(
        tmp_path_factory.mktemp("probes"), "cc", "-std=c99", "-fPIC", "-Wall", "-Wextra", "-Werror", PROBES
    )


@pytest.fixture
def command(program, tmp_path):
    onnx.save(with_custom_node("RmsNorm", shape=(64, 200)), tmp_path / "model.onnx")

    def run(line, *more, status=0):
        result = subprocess.run([program, *line.split(), *more], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    return run


@pytest.mark.parametrize("with_gain", [False, True])
def test_the_example_computes_its_formula(with_gain, example, device):
    gain = noise(77, seed=1) if with_gain else np.ones(77, np.float32)
    node = custom_node("RmsNorm", ["x", "gain" if with_gain else ""], ["y"], epsilon=0.25)
    model = model_of([node], [("x", FLOAT, ["rows", 77])], [("y", FLOAT, None)], {"gain": gain})
    engine = outpace.compile(model, device=device, plugins=[example])
    for seed, rows in enumerate([1, 1, 6, 0, 1000]):
        x = noise(rows, 77, seed=seed)
        np.testing.assert_allclose(engine(x)[0], rms_norm(x, 0.25) * gain, rtol=1e-5)


def test_an_engine_outlives_the_file_of_its_plug_in(example, device, tmp_path):
    plug_in = shutil.copy(example, tmp_path)
    engine = outpace.compile(with_custom_node("RmsNorm", epsilon=0.25), device=device, plugins=plug_in)
    Path(plug_in).write_bytes(b"")
    x = noise(3, 50)
    np.testing.assert_allclose(engine(x)[0], rms_norm(np.maximum(x, 0), 0.25) + x, atol=1e-5)


def test_the_example_refuses_what_it_cannot_do(example):
    with pytest.raises(outpace.InvalidModelError, match=r"node 'it'.*attribute 'epsilon' has the wrong type"):
        outpace.compile(with_custom_node("RmsNorm", shape=(2, 3), epsilon=1), plugins=example)


def test_every_command_takes_a_plug_in(example, command, device, tmp_path):
    flags = ["--plugin", example, "--device", device]
    x = noise(64, 200)
    np.save(tmp_path / "x.npy", x)
    command("build model.onnx -o model.engine", *flags)
    command("run model.engine --input x.npy --output out", *flags)
    expected = rms_norm(np.maximum(x, 0), 1e-5) + x
    np.testing.assert_allclose(np.load(tmp_path / "out/output_0.npy"), expected, rtol=1e-5)
    command("verify model.onnx model.engine", *flags)
    command("bench model.onnx --duration 0.01", *flags)
    command("diff model.onnx model.engine --duration 0.01", *flags)
    assert "Every node is supported" in command("inspect model.onnx", *flags)
    assert "1 custom" in command("inspect model.onnx --plan --target h100 --precision fp16", *flags)
    assert "Matches the original" in command("simplify model.onnx -o simple.onnx --plugin", example)
    assert "PASSED" in command("trtexec --onnx=model.onnx --skipInference", f"--staticPlugins={example}")

    command("explain model.onnx --duration 0.01 --json report.json", *flags)
    findings = json.loads((tmp_path / "report.json").read_text())["findings"]
    (finding,) = [finding for finding in findings if finding["kind"] == "custom_operator"]
    assert "'com.example.RmsNorm' runs in 1 step" in finding["text"]

    assert "--plugin" in command("inspect model.onnx")
    assert "the custom operator com.example.RmsNorm" in command("inspect model.engine")
    assert "not given: com.example.RmsNorm" in command("bench model.engine", status=2)


def test_an_operator_for_cuda_alone_is_verified_on_the_gpu(example, probes, command, tmp_path):
    onnx.save(with_custom_node("CudaCopy", shape=(64, 200)), tmp_path / "copy.onnx")
    if outpace.is_available("cpu"):
        assert "cannot run on a CPU" in command("verify copy.onnx --device cpu --plugin", probes, status=2)
    if not outpace.is_available("cuda"):
        pytest.skip("the rest needs a GPU")
    for model in ("copy.onnx", "model.onnx"):
        output = command(
            f"verify {model} --device cuda --precision fp16 --plugin", probes, "--plugin", example
        )
        assert "not checked" not in output
    assert "Make it capturable" in command("explain copy.onnx --device cuda --duration 0.01 --plugin", probes)


def test_a_workspace_and_the_opset_reach_a_c_function(probes, device):
    model = with_custom_node("ReverseAndAddOpset")
    model.opset_import.append(onnx.helper.make_opsetid("com.example", 3))
    x = noise(5, 9)
    (y,) = outpace.compile(model, device=device, plugins=[probes])(x)
    np.testing.assert_allclose(y, np.flip(np.maximum(x, 0)) + 3 + x, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "message"), [("FailsSilently", "returned status 4"), ("SetsOutputLate", "only `infer` may")]
)
def test_a_failure_in_c_names_the_node(name, message, probes, device):
    engine = outpace.compile(with_custom_node(name), device=device, plugins=[probes])
    with pytest.raises(outpace.Error, match=f"node 'it' .*{name}.*{message}"):
        engine(noise(2, 3))


def test_what_is_no_plug_in_is_refused(command, tmp_path):
    (tmp_path / "other.c").write_text("int other(void) { return 0; }")
    other = built(tmp_path, "cc", "-fPIC", tmp_path / "other.c")
    assert "no such file" in command("inspect model.onnx --plugin missing.so", status=2)
    assert "cannot load the plug-in model.onnx" in command("inspect model.onnx --plugin model.onnx", status=2)
    assert "has to be ported" in command(f"trtexec --onnx=model.onnx --plugins={other.name}", status=1)
