"""Quantized models multiply bytes exactly, and are judged by their own noise."""

import subprocess

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import outpace
from small_graphs import noise, onnxruntime_results, parsed, signature


def draw_bytes(random, dtype, *shape):
    limits = np.iinfo(dtype)
    return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def convolved(x, w, groups, stride, pad):
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    parts = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("ncyxij,fcij->nfyx", *part) for part in parts], 1)


SIGNS = pytest.mark.parametrize(("left", "right"), [(a, b) for a in ("u1", "i1") for b in ("u1", "i1")])


@SIGNS
@pytest.mark.parametrize(("channels", "groups", "stride"), [(3, 1, 2), (32, 1, 1), (24, 2, 1), (16, 16, 2)])
def test_zero_points_of_a_convolution(left, right, channels, groups, stride, device):
    random = np.random.default_rng(channels)
    x, w = (
        draw_bytes(random, left, 2, channels, 9, 11),
        draw_bytes(random, right, 16, channels // groups, 3, 3),
    )
    a, b = draw_bytes(random, left), draw_bytes(random, right, 16)
    node = f"ConvInteger<pads = [1, 1, 1, 1], group = {groups}, strides = [{stride}, {stride}]>(x, w, a, b)"
    model = parsed(f"({signature({'x': x})}) => (int32[] y) {{ y = {node} }}", w=w, a=a, b=b)
    expected = convolved(x.astype(int) - a, w.astype(int) - b[:, None, None, None], groups, stride, 1)
    np.testing.assert_array_equal(outpace.compile(model, device=device)(x)[0], expected)


@SIGNS
@pytest.mark.parametrize("constant", [True, False])
def test_zero_points_of_a_product(left, right, constant, device):
    random = np.random.default_rng(0)
    x, w = draw_bytes(random, left, 2, 19, 1100), draw_bytes(random, right, 1100, 40)
    a, b = draw_bytes(random, left), draw_bytes(random, right, 40)
    feeds, constants = {"x": x, "a": a}, {"b": b}
    (constants if constant else feeds)["w"] = w
    model = parsed(f"({signature(feeds)}) => (int32[] y) {{ y = MatMulInteger(x, w, a, b) }}", **constants)
    found = outpace.compile(model, device=device).run(feeds)[0]
    np.testing.assert_array_equal(found, (x.astype(int) - a) @ (w.astype(int) - b))


def residual_stack(layers, scale, zero_point, weight_scale):
    """Q/DQ convolutions, each with a bias, a residual and a ReLU, and then a pool."""
    random = np.random.default_rng(1)
    lines, constants = ["q0 = QuantizeLinear(x, s, z) d0 = DequantizeLinear(q0, s, z)"], {}
    for i in range(1, layers + 1):
        constants[f"w{i}"] = draw_bytes(random, "i1", 32, 32, 3, 3)
        constants[f"b{i}"] = np.float32(scale * random.integers(-40, 10, 32))
        lines.append(f"""
            v{i} = DequantizeLinear<axis = 0>(w{i}, t) c{i} = Conv<pads = [1, 1, 1, 1]>(d{i - 1}, v{i}, b{i})
            a{i} = Add(c{i}, d{i - 1}) r{i} = Relu(a{i})
            q{i} = QuantizeLinear(r{i}, s, z) d{i} = DequantizeLinear(q{i}, s, z)""")
    lines.append(f"y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(d{layers})")
    constants |= {
        "s": np.float32(scale),
        "z": zero_point,
        "t": np.float32(weight_scale * np.tile([1, 2], 16)),
    }
    return parsed(f"(float[n, 32, h, 20] x) => (float[] y) {{ {' '.join(lines)} }}", **constants)


@pytest.mark.parametrize(
    "zero_point", [np.uint8(0), np.uint8(77), np.int8(0), np.int8(-128), np.int8(-9)], ids=repr
)
def test_qdq_is_exact_where_floats_are(zero_point, device):
    """With powers of two as scales nothing rounds but QuantizeLinear, ties included."""
    model = residual_stack(3, 2**-5, zero_point, 2**-11)
    engine = outpace.compile(model, device=device)
    for shape in [(1, 32, 20, 20), (3, 32, 13, 20)]:
        feeds = {"x": noise(*shape)}
        expected = onnxruntime_results(model, feeds)[0]
        assert len(np.unique(expected)) > 50
        np.testing.assert_array_equal(engine.run(feeds)[0], expected)


@pytest.mark.parametrize("scale", [0.1, 0.0237, 3.3e-25, 7e30, 1e-39])
def test_quantizing_divides_exactly(scale, device):
    """Beside a tie, a product with the reciprocal would round the other way."""
    model = parsed("(float[2304] x, float s, int8 z) => (int8[] y) { y = QuantizeLinear(x, s, z) }")
    ties = np.float32((np.arange(-384, 384) + 0.5) * scale)
    x = np.concatenate([np.nextafter(ties, -np.inf), ties, np.nextafter(ties, np.inf)])
    x[:3] = -np.inf, np.inf, 0
    s = np.array(scale, np.float32)
    (y,) = outpace.compile(model, device=device).run({"x": x, "s": s, "z": np.array(3, np.int8)})
    np.testing.assert_array_equal(y, np.clip(np.rint(x / s) + 3, -128, 127))


@pytest.mark.parametrize("with_pads", [0, 1])
@pytest.mark.parametrize("zero_point", [np.uint8(0), np.uint8(77), np.int8(-9)], ids=repr)
def test_average_of_bytes(zero_point, with_pads, device):
    model = parsed(
        f"""(float[2, 16, 9, 9] x) => (float[] y) {{
            q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z)
            y = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = {with_pads}>(d)
        }}""",
        s=np.float32(0.031),
        z=zero_point,
    )
    feeds = {"x": noise(2, 16, 9, 9)}
    (y,) = outpace.compile(model, device=device).run(feeds)
    np.testing.assert_allclose(y, onnxruntime_results(model, feeds)[0], atol=1e-6)


@pytest.mark.parametrize(("fault", "status"), [(1, 0), (1.2, 1)])
def test_verify_allows_for_quantization_noise_and_no_more(fault, status, device, program, tmp_path):
    model, x = residual_stack(8, 0.031, np.uint8(77), 0.00047), noise(1, 32, 20, 20)
    # So small a change moves few roundings, as another order of additions would.
    exact, nudged = (onnxruntime_results(model, {"x": x * np.float32(factor)})[0] for factor in (1, 1.0001))
    assert np.linalg.norm(nudged - exact) > 1e-3 * np.linalg.norm(exact)
    (tmp_path / "test_data_set_0").mkdir()
    onnx.save(model, tmp_path / "model.onnx")
    for name, array in {"input": x, "output": nudged * np.float32(fault)}.items():
        onnx.save_tensor(numpy_helper.from_array(array), tmp_path / f"test_data_set_0/{name}_0.pb")
    command = [program, "verify", tmp_path, "--device", device, "--precision", "fp32"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    assert ("The engine agrees with the unoptimized" in result.stdout) == bool(status)
    assert (
        subprocess.run(
            [*command, "--tolerance", "1e-4", "--no-diagnosis"], capture_output=True, check=False
        ).returncode
        == 1
    )
