"""What onnxruntime's quantizers and optimizers write must load, and give what onnxruntime gives."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import outpace
from draws import Array
from small_graphs import noise, onnxruntime_results, parsed, plain_options, signature

Network = tuple[onnx.ModelProto, dict[str, Array]]
Level = onnxruntime.GraphOptimizationLevel


def convolutional(width: int = 8) -> Network:
    text = """(float[1, 3, 12, 12] x) => (float[1, ?, 4, 4] y, float[1, 5] z) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
        b = LeakyRelu<alpha = 0.2>(a)
        c = Conv<pads = [1, 1, 1, 1], group = WIDTH>(b, w2)
        d = Clip(c, low, high)
        e = Conv(d, w3)
        f = Add(e, b)
        g = Relu(f)
        pooled = GlobalAveragePool(g)
        gate = Sigmoid(pooled)
        h = Mul(g, gate)
        i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(h)
        j = Resize<mode = "linear">(i, , twice)
        k = AveragePool<kernel_shape = [3, 3], strides = [3, 3]>(j)
        l = Conv(k, w3)
        m = Concat<axis = 1>(k, l)
        y = Softmax<axis = 1>(m)
        flat = Flatten(pooled)
        n = Gemm(flat, w4, b4)
        z = Elu<alpha = 0.7>(n)
    }""".replace("WIDTH", str(width))
    weights = {"w1": noise(width, 3, 3, 3), "b1": noise(width), "w2": noise(width, 1, 3, 3)}
    weights |= {"w3": noise(width, width, 1, 1), "w4": noise(width, 5), "b4": noise(5)}
    numbers = {"low": np.float32(0), "high": np.float32(2), "twice": np.float32([1, 1, 2, 2])}
    return parsed(text, **weights, **numbers), {"x": noise(1, 3, 12, 12)}


def sequential() -> Network:
    text = """(int32[2, 5] tokens) => (float[2, 2, 5, 4] y, float[2, 5, 8] z) {
        a, lengths = com.microsoft.EmbedLayerNormalization(tokens, , words, places, , gain, shift, mask)
        b = com.microsoft.Attention<num_heads = 2>(a, w1, b1, lengths)
        c = MatMul(b, w2)
        d = Add(c, shift)
        e = Where(kept, d, b)
        f = Add(e, a)
        z = LayerNormalization(f, gain, shift)
        y = LSTM<hidden_size = 4, direction = "bidirectional">(z, w3, r3)
    }"""
    weights = {"words": noise(9, 8), "places": noise(6, 8), "gain": noise(8) + 1, "shift": noise(8)}
    weights |= {
        "w1": noise(8, 24),
        "b1": noise(24),
        "w2": noise(8, 8),
        "w3": noise(2, 16, 8),
        "r3": noise(2, 16, 4),
    }
    flags = {"mask": np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]), "kept": noise(5, 8) > 0}
    return parsed(text, **weights, **flags), {"tokens": np.arange(10, dtype="i4").reshape(2, 5) % 9}


def dynamic(source: Path, target: Path, _: dict[str, Array], **options: Any) -> None:
    # Weights of 7 bits, since onnxruntime's sums of 8-bit products saturate on some processors.
    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(source, target, reduce_range=True, extra_options=extra, **options)


def static(source: Path, target: Path, feeds: dict[str, Array], **options: Any) -> None:
    class Reader(quantization.CalibrationDataReader):
        samples = iter([feeds])

        def get_next(self) -> dict[str, Array] | None:
            return next(self.samples, None)

    extra = {"DefaultTensorType": onnx.TensorProto.FLOAT, "ForceQuantizeNoInputCheck": True}
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        source, target, Reader(), activation_type=unsigned, reduce_range=True, extra_options=extra, **options
    )


def optimized(source: Path, target: Path, level: Level) -> None:
    options = plain_options()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(target)
    onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def assert_agrees(path: Path, feeds: dict[str, Array], device: str, tolerance: float) -> None:
    found = outpace.compile(path, device=device, precision="fp32").run(feeds)
    for actual, expected in zip(found, onnxruntime_results(onnx.load(path), feeds), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


QUANTIZERS: dict[str, Callable[..., None]] = {
    "dynamic": dynamic,
    "dynamic by channel": lambda *arguments: dynamic(*arguments, per_channel=True),
    "operators": lambda *arguments: static(*arguments, quant_format=quantization.QuantFormat.QOperator),
    "qdq": lambda *arguments: static(*arguments, quant_format=quantization.QuantFormat.QDQ, per_channel=True),
}


@pytest.mark.parametrize(
    ("network", "quantizer"),
    [(convolutional, name) for name in QUANTIZERS]
    + [(sequential, name) for name in QUANTIZERS if name != "operators"],
)
def test_quantized_and_then_optimized(
    network: Callable[[], Network], quantizer: str, device: str, tmp_path: Path
) -> None:
    model, feeds = network()
    onnx.save(model, tmp_path / "float.onnx")
    QUANTIZERS[quantizer](tmp_path / "float.onnx", tmp_path / "quantized.onnx", feeds)
    optimized(tmp_path / "quantized.onnx", tmp_path / "optimized.onnx", Level.ORT_ENABLE_ALL)
    for name in ("quantized.onnx", "optimized.onnx"):
        assert_agrees(
            tmp_path / name, feeds, device, 0.03
        )  # a few steps, where one rounding goes the other way


@pytest.mark.parametrize("network", [convolutional, sequential])
@pytest.mark.parametrize(
    "level", [Level.ORT_ENABLE_EXTENDED, Level.ORT_ENABLE_ALL], ids=lambda level: level.name
)
def test_optimized(network: Callable[[], Network], level: Level, device: str, tmp_path: Path) -> None:
    model, feeds = network()
    onnx.save(model, tmp_path / "plain.onnx")
    optimized(tmp_path / "plain.onnx", tmp_path / "optimized.onnx", level)
    assert_agrees(tmp_path / "optimized.onnx", feeds, device, 1e-5)


def test_blocks_of_channels_are_not_guessed(device: str, tmp_path: Path) -> None:
    model, feeds = convolutional(32)
    onnx.save(model, tmp_path / "plain.onnx")
    optimized(tmp_path / "plain.onnx", tmp_path / "blocked.onnx", Level.ORT_ENABLE_ALL)
    blocked = onnx.load(tmp_path / "blocked.onnx")
    if not any(node.domain == "com.microsoft.nchwc" for node in blocked.graph.node):
        pytest.skip("onnxruntime uses no blocks of channels on this processor")
    results = []
    for size in ("8", "16"):
        onnx.helper.set_model_props(blocked, {"nchwc_block_size": size})
        try:
            results.append(outpace.compile(blocked, device=device, precision="fp32").run(feeds)[0])
        except outpace.InvalidModelError:  # a Reshape in the model names the other size
            continue
    expected = onnxruntime_results(model, feeds)[0]
    assert sum(np.allclose(result, expected, atol=1e-5) for result in results) == 1
    with pytest.raises(outpace.UnsupportedError, match="ORT_ENABLE_EXTENDED"):
        outpace.compile(tmp_path / "blocked.onnx", device=device).run(feeds)


# onnxruntime runs these fusions only on a GPU, so each is compared with what it replaces.
FUSIONS = {
    "BiasAdd(x, c, x)": "a = Add(x, c) y = Add(a, x)",
    "BiasSplitGelu(x, c)": """
        a = Add(x, c) l, r = Split<axis = -1, num_outputs = 2>(a) g = Gelu(r) y = Mul(l, g)""",
    "GemmFastGelu(x, m, c)": 'a = MatMul(x, m) b = Add(a, c) y = Gelu<approximate = "tanh">(b)',
    "GroupNorm<groups = 2, activation = 0, channels_last = 0>(x, c, c)": """
        y = GroupNormalization<num_groups = 2>(x, c, c)""",
    "SkipGroupNorm<groups = 2, activation = 1>(x, c, c, x, c)": """
        a = Sum(x, x, c) b = Transpose<perm = [0, 3, 1, 2]>(a) n = GroupNormalization<num_groups = 2>(b, c, c)
        s = Sigmoid(n) p = Mul(n, s) y = Transpose<perm = [0, 2, 3, 1]>(p)""",
    "NhwcConv<pads = [1, 0, 1, 0]>(x, w)": """
        a = Transpose<perm = [0, 3, 1, 2]>(x) v = Transpose<perm = [0, 3, 1, 2]>(w)
        b = Conv<pads = [1, 0, 1, 0]>(a, v) y = Transpose<perm = [0, 2, 3, 1]>(b)""",
    "MultiHeadAttention<num_heads = 2>(x3, pairs)": """
        t = Transpose<perm = [0, 1, 3, 2, 4]>(pairs) r = Reshape(t, rows)
        k, v = Split<axis = 2, num_outputs = 2>(r)
        y = com.microsoft.MultiHeadAttention<num_heads = 2>(x3, k, v)""",
    "Attention<num_heads = 2, do_rotary = 1>(x3, qkv)": """
        p = MatMul(x3, qkv) q, k, v = Split<axis = 2, num_outputs = 3>(p)
        a = com.microsoft.RotaryEmbedding(q, first, cosines, sines)
        b = com.microsoft.RotaryEmbedding(k, first, cosines, sines)
        y = com.microsoft.MultiHeadAttention<num_heads = 2>(a, b, v)""",
    "MultiHeadAttention<num_heads = 2>(packed)": """
        t = Transpose<perm = [0, 1, 3, 2, 4]>(packed) r = Reshape(t, rows)
        q, k, v = Split<axis = 2, num_outputs = 3>(r)
        y = com.microsoft.MultiHeadAttention<num_heads = 2>(q, k, v)""",
}


@pytest.mark.parametrize("fusion", FUSIONS, ids=lambda text: text.partition("<")[0].partition("(")[0])
def test_fusions_for_gpus(fusion: str, device: str) -> None:
    def model_of(body: str) -> onnx.ModelProto:
        constants = {"c": noise(4), "m": noise(4, 4), "w": noise(3, 3, 1, 4), "rows": np.int64([0, 0, -1])}
        angles = np.arange(3, dtype="f4")[:, None] * np.float32([1, 0.01])
        constants |= {
            "qkv": noise(8, 24),
            "first": np.int64([0]),
            "cosines": np.cos(angles),
            "sines": np.sin(angles),
        }
        return parsed(f"({signature(feeds)}) => (float[] y) {{ {body} }}", 21, **constants)

    feeds = {
        "x": noise(2, 4, 3, 4),
        "x3": noise(2, 3, 8),
        "packed": noise(2, 5, 2, 3, 4),
        "pairs": noise(2, 5, 2, 2, 4),
    }
    (found,) = outpace.compile(model_of(f"y = com.microsoft.{fusion}"), device=device, precision="fp32").run(
        feeds
    )
    np.testing.assert_allclose(found, onnxruntime_results(model_of(FUSIONS[fusion]), feeds)[0], atol=1e-5)


@pytest.mark.parametrize("both_ways", [0, 1])
def test_relative_position_bias(both_ways: int, device: str) -> None:
    """Of 8 buckets for one direction, the first four hold one distance, and the others end at powers of 3."""
    node = f"RelativePositionBias<is_bidirectional = {both_ways}, max_distance = 324>(table, queries, keys)"
    buckets = 16 if both_ways else 8
    feeds = {"table": np.arange(2 * buckets, dtype="f4").reshape(buckets, 2)}
    model = parsed(
        f"({signature(feeds)}) => (float[] y) {{ y = com.microsoft.{node} }}",
        queries=np.int64(40),
        keys=np.int64(9),
    )
    (found,) = outpace.compile(model, device=device).run(feeds)
    ahead = np.arange(9) - np.arange(40)[:, None]
    distance = np.abs(ahead) if both_ways else np.maximum(-ahead, 0)
    bucket = np.digitize(distance, [1, 2, 3, 4, 12, 36, 108]) + 8 * both_ways * (ahead > 0)
    clear = ~np.isin(distance, [12, 36])  # a logarithm's last bit decides these
    np.testing.assert_array_equal(found[0][:, clear], [bucket[clear], bucket[clear] + buckets])
