"""Products of float8, and weights that stay in 4 or 8 bits."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import outpace
from small_graphs import noise, onnxruntime_results, parsed

DEPTH, COLUMNS = 200, 333


def assert_near(found, expected, limit):
    assert np.linalg.norm(np.float32(found) - expected) <= limit * np.linalg.norm(expected)


def assert_packed(model, device, bits):
    """One engine's weights serve every size."""
    engine = outpace.compile(model, device=device, precision="fp32")
    for rows in (1, 3, 40):
        feeds = {"x": noise(rows, DEPTH)}
        assert_near(engine.run(feeds)[0], onnxruntime_results(model, feeds)[0], 1e-5)
    assert engine.counters.weight_bytes_prepared < DEPTH * COLUMNS * (bits / 8 + 0.6)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("block", [16, 128])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_matmul_nbits(bits, block, has_zero_points, device):
    random, blocks = np.random.default_rng(0), -(-DEPTH // block)
    constants = {
        "w": random.integers(0, 256, (COLUMNS, blocks, block * bits // 8), np.uint8),
        "s": noise(COLUMNS, blocks),
        "z": random.integers(0, 256, (COLUMNS, -(-blocks * bits // 8)), np.uint8),
    }
    attributes = f"K = {DEPTH}, N = {COLUMNS}, bits = {bits}, block_size = {block}"
    node = f"com.microsoft.MatMulNBits<{attributes}>(x, w, s{', z' if has_zero_points else ''})"
    assert_packed(parsed(f"(float[n, {DEPTH}] x) => (float[] y) {{ y = {node} }}", **constants), device, bits)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize("block", [0, 32])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_dequantized_weights(dtype, block, is_transposed, device):
    random, limits = np.random.default_rng(0), ml_dtypes.iinfo(dtype)
    by_block = (-(-DEPTH // block), COLUMNS) if block else (COLUMNS,)
    w, z = (
        random.integers(limits.min, limits.max + 1, shape).astype(dtype)
        for shape in ((DEPTH, COLUMNS), by_block)
    )
    constants = {
        name: x.T.copy() if is_transposed else x
        for name, x in {"w": w, "s": noise(*by_block), "z": z}.items()
    }
    axis = int(is_transposed) if block else int(not is_transposed)
    nodes = f"v = DequantizeLinear<axis = {axis}, block_size = {block}>(w, s, z)"
    nodes += f" y = Gemm<transB = {is_transposed:d}>(x, v)"
    assert_packed(
        parsed(f"(float[n, {DEPTH}] x) => (float[] y) {{ {nodes} }}", 21, **constants), device, limits.bits
    )


def as_float8(x):
    return np.clip(x, -448, 448).astype(ml_dtypes.float8_e4m3fn)


def test_every_float8_code_and_every_tie(device):
    numbers = np.arange(127, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype("f4")
    ties = (numbers[1:] + numbers[:-1]) / 2
    x = np.concatenate(
        [numbers, ties, np.nextafter(ties, 0), np.nextafter(ties, 999), [1e9, np.inf, np.nan]], dtype="f4"
    )
    x = np.resize(np.concatenate([x, -x]), 80_000)
    model = parsed("(float[80000] x) => (float[] y) { q = Cast<to = 17>(x) y = Cast<to = 1>(q) }")
    np.testing.assert_array_equal(outpace.compile(model, device=device)(x)[0], as_float8(x).astype("f4"))


@pytest.mark.parametrize("spelling", ["stored", "rounded", "trt"])
def test_a_product_of_float8(spelling, device):
    x, w, s, t = noise(3, 50, 96), noise(96, 48), np.float32(2**-7), np.float32(2**-6)
    quantize, dequantize, zero = "QuantizeLinear", "DequantizeLinear", ", z"
    if spelling == "trt":
        quantize, dequantize, zero = "trt.TRT_FP8QuantizeLinear", "trt.TRT_FP8DequantizeLinear", ""
    nodes = f"""
        a = {quantize}(x, s{zero}) b = {dequantize}(a, s{zero})
        c = {"Identity(w)" if spelling == "stored" else f"{quantize}(w, t{zero})"}
        d = {dequantize}(c, t{zero})
        y = MatMul(b, d)"""
    stored = as_float8(w / t) if spelling == "stored" else w
    model = parsed(
        f"(float[3, 50, 96] x) => (float[] y) {{ {nodes} }}", w=stored, s=s, t=t, z=as_float8(np.float32(0))
    )
    model.opset_import.append(onnx.helper.make_opsetid("trt", 1))
    expected = (as_float8(x / s).astype("f4") * s) @ (as_float8(w / t).astype("f4") * t)
    assert_near(outpace.compile(model, device=device, precision="fp32")(x)[0], expected, 1e-3)
