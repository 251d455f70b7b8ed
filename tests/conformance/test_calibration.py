"""Float models are quantized within their limit of error, as engines and as standard ONNX."""

import re
import subprocess

import numpy as np
import onnx
import pytest

import outpace
from small_graphs import noise, onnxruntime_results, parsed


def network(opset=17):
    """A stem, a pool, a shortcut, a concatenation and a head."""
    nodes = """
        a = Conv<pads = [1, 1, 1, 1]>(x, w0) b = Relu(a)
        c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
        d = Conv<pads = [1, 1, 1, 1]>(c, w1) e = BatchNormalization(d, one, bias, bias, one) f = Relu(e)
        g = Conv(f, w2, bias) h = Conv(c, w3) i = Add(g, h) j = Concat<axis = 1>(i, f)
        k = Conv<pads = [1, 1, 1, 1]>(j, w4) l = ReduceMean<axes = [3]>(k) m = Softmax<axis = 1>(l)
        y, z = Split<axis = 1>(m)"""
    shapes = [(32, 3, 3, 3), (32, 32, 3, 3), (32, 32, 1, 1), (32, 32, 1, 1), (32, 64, 3, 3)]
    weights = {
        f"w{i}": noise(*shape) * np.float32(np.prod(shape[1:]) ** -0.5) * 3 for i, shape in enumerate(shapes)
    }
    outputs = "float[n, 16, h2, 1] y, float[n, 16, h2, 1] z"
    return parsed(
        f"(float[n, 3, h1, 24] x) => ({outputs}) {{ {nodes} }}",
        opset,
        one=np.ones(32, "f4"),
        bias=noise(32),
        **weights,
    )


def perceptron(scales=1, dtype=np.float32):
    """`scales` makes some of the first layer's inputs large, and its weights small in return."""
    nodes = "a = MatMul(x, w0) b = Tanh(a) c = MatMul(b, w1) d = Add(c, b) y = MatMul(d, w2)"
    weights = {"w0": (noise(64, 96).T / scales).T / 4, "w1": noise(96, 96) / 4, "w2": noise(96, 32)}
    kind = "float" if dtype is np.float32 else "float16"
    return parsed(
        f"({kind}[n, 64] x) => ({kind}[n, 32] y) {{ {nodes} }}",
        **{k: w.astype(dtype) for k, w in weights.items()},
    )


def draws(count, *shape):
    return list(np.random.default_rng(count).standard_normal((count, *shape), np.float32))


def error_of(found, expected):
    return np.linalg.norm(np.float32(found) - expected) / np.linalg.norm(expected - expected.mean())


def calibrated(model, device, samples, precision="int8", **options):
    return outpace.compile(model, device=device, precision=precision, samples=samples, tune=False, **options)


def layers_in_8_bits(engine):
    return int(re.search(r"(\d+) of \d+ layers", " ".join(engine.notes))[1])


@pytest.mark.parametrize(("precision", "layers", "limit"), [("int8", 5, 0.06), ("fp8", 4, 0.2)])
def test_a_network_runs_at_any_size_and_from_its_file(precision, layers, limit, device, tmp_path):
    model = network()
    engine = calibrated(model, device, draws(8, 2, 3, 20, 24), precision)
    assert (engine.precision, layers_in_8_bits(engine)) == (precision, layers)
    engine.save(tmp_path / "engine")
    loaded, on_host = outpace.load(tmp_path / "engine"), outpace.load(tmp_path / "engine", device="cpu")
    assert loaded.precision == precision
    for x in (draws(1, 2, 3, 20, 24)[0], draws(1, 3, 3, 38, 24)[0]):
        found, expected = engine(x)[0], onnxruntime_results(model, {"x": x})[0]
        assert 1e-3 < error_of(found, expected) < limit
        assert error_of(on_host(x)[0], found) < limit / 2
        np.testing.assert_array_equal(loaded(x)[0], found)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_outlying_channels_are_smoothed(dtype, device):
    scales = np.where(np.arange(64) % 20 == 0, 200, 1).astype("f4")
    model, (x, *samples) = perceptron(scales, dtype), [(x * scales).astype(dtype) for x in draws(9, 100, 64)]
    engine = calibrated(model, device, samples, max_error=0.05)
    assert layers_in_8_bits(engine) == 3
    assert error_of(engine(x)[0], onnxruntime_results(perceptron(scales), {"x": np.float32(x)})[0]) < 0.05


def test_the_layer_that_costs_accuracy_stays_wide(device):
    samples = draws(8, 100, 64)
    for x in samples:
        x[::25] *= 300  # no channel is to blame, and the other rows lose all their digits
    engine = calibrated(perceptron(), device, samples)
    assert layers_in_8_bits(engine) == 2
    assert any("too much accuracy: MatMul_0." in note for note in engine.notes)
    assert error_of(engine(samples[1])[0], onnxruntime_results(perceptron(), {"x": samples[1]})[0]) < 0.05
    assert calibrated(perceptron(), device, samples, max_error=1e-5).precision in ("fp32", "fp16")


def test_a_pinned_layer_stays_wide_and_one_batch_is_enough(device):
    engine = calibrated(perceptron(), device, draws(1, 400, 64), pins="MatMul_2")
    assert layers_in_8_bits(engine) == 2


def test_a_tuned_build_keeps_the_engine_that_its_note_names(device):
    x, *samples = draws(9, 100, 64)
    engine = outpace.compile(perceptron(), device=device, precision="int8", samples=samples, shapes=x.shape)
    (verdict,) = [note for note in engine.notes if "as fast as" in note]
    is_quantized = "is not quantized" not in verdict
    assert (engine.precision == "int8") == is_quantized
    error = error_of(engine(x)[0], onnxruntime_results(perceptron(), {"x": x})[0])
    assert 5e-3 < error < 0.06 if is_quantized else error < 5e-3


def test_it_is_refused_without_samples(device):
    for samples in ([], draws(1, 1, 64)):
        with pytest.raises(outpace.BadInputError, match=r"needs real inputs.*--samples"):
            calibrated(perceptron(), device, samples)


@pytest.fixture
def run(program, tmp_path):
    def run(model, samples, *arguments):
        onnx.save(model, tmp_path / "float.onnx")
        (tmp_path / "samples").mkdir(exist_ok=True)
        for number, x in enumerate(samples):
            np.save(tmp_path / f"samples/{number}.npy", x)
        return subprocess.run(
            [program, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False
        )

    return run


@pytest.mark.parametrize(("opset", "precision"), [(11, "int8"), (17, "int8"), (11, "fp8"), (17, "fp8")])
def test_quantize_writes_standard_onnx(opset, precision, run, device, tmp_path):
    model, (x, *samples) = network(opset), draws(9, 2, 3, 20, 24)
    options = ["--precision", precision, "--samples", "samples", "--device", device]
    result = run(model, samples, "quantize", "float.onnx", "-o", "out.onnx", *options)
    assert result.returncode == 0, result.stderr
    written = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(written, full_check=True)
    assert sum(node.op_type == "QuantizeLinear" for node in written.graph.node) >= 3
    theirs = onnxruntime_results(written, {"x": x})[0]
    assert error_of(theirs, onnxruntime_results(model, {"x": x})[0]) < 0.2
    assert error_of(outpace.compile(written, device=device, precision="fp32")(x)[0], theirs) < 0.03


def test_four_bit_weights(run, device, tmp_path):
    model, (x, *samples) = perceptron(), draws(3, 50, 64)
    command = ["quantize", "float.onnx", "-o", "out.onnx", "--int4-weights", "--samples", "samples"]
    assert run(model, samples, *command, "--max-error", "0.01").returncode == 1
    assert not (tmp_path / "out.onnx").exists()
    assert run(model, samples, *command).returncode == 0
    written = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(written, full_check=True)
    assert written.ByteSize() < model.ByteSize() / 5
    theirs = onnxruntime_results(written, {"x": x})[0]
    assert error_of(theirs, onnxruntime_results(model, {"x": x})[0]) < 0.2
    assert error_of(outpace.compile(written, device=device, precision="fp32")(x)[0], theirs) < 1e-5


def test_no_result_lands_on_the_model_or_a_sample(run):
    for output in ("float.onnx", "samples/1.npy"):
        result = run(
            perceptron(), draws(4, 9, 64), "quantize", "float.onnx", "-o", output, "--samples", "samples"
        )
        assert result.returncode == 2, result.stderr


def test_the_other_commands_calibrate(run):
    model, samples, quick = perceptron(), draws(4, 100, 64), ["--builderOptimizationLevel=0", "--buildOnly"]
    for flags in (["--int8"], ["--best"]):
        result = run(model, samples, "trtexec", "--onnx=float.onnx", "--calib=samples", *flags, *quick)
        assert "Precision: int8" in result.stdout, result.stdout + result.stderr
    refused = run(model, samples, "trtexec", "--onnx=float.onnx", "--int8")
    assert refused.returncode != 0 and "--calib=FOLDER" in refused.stdout + refused.stderr
    options = ["--precision", "int8", "--samples", "samples", "--no-tune", "--shape", "100x64"]
    for command in (["build", "-o", "engine"], ["verify"], ["explain", "--duration", "0.05"]):
        result = run(model, samples, *command, "float.onnx", *options)
        assert result.returncode == 0 and "int8" in result.stdout, result.stdout + result.stderr
