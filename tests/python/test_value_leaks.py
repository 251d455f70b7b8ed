"""A NaN, an infinity or a huge number reaches only the outputs that read it, as in onnxruntime."""

import itertools

import numpy as np
import pytest
from onnx.helper import make_node

import outpace
from as_written import as_written, model_for
from small_models import scaled_count

TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2}


def results(model, feed, device):
    """From Outpace's kernels and from the libraries', at each precision, with its tolerance."""
    on_gpu = device == "cuda"
    others = [["wgmma"], ["wgmma", "mma"]] if on_gpu else [["own-products"]]
    for precision, disable in itertools.product(TOLERANCES if on_gpu else ["fp32"], [[], *others]):
        options = {"precision": precision, "disable": disable, "tune": False, "check": False}
        engine = outpace.compile(model, device=device, **options)
        yield engine.run(feed)[0], TOLERANCES[precision]


def assert_as_written(nodes, feed, constants, device):
    model = model_for(nodes, feed, constants)
    expected = as_written(model, feed)
    for actual, tolerance in results(model, feed, device):
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)
    return expected


def filters(random, *shape):
    return (random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)


def spoiled(random, *shape):
    x = random.standard_normal(shape, np.float32)
    x.flat[random.choice(x.size, 3, replace=False)] = np.nan, np.inf, -np.inf
    return x


@pytest.mark.parametrize(
    ("channels", "taps", "stride", "groups"),
    [
        (64, 3, 1, 1),
        (32, 5, 1, 1),
        (64, 3, 1, 16),
        (128, 3, 2, 32),
        (3, 7, 2, 1),
        (3, 3, 2, 1),
        (1, 11, 4, 1),
    ],
)
def test_a_convolution_confines_what_is_not_finite(device, channels, taps, stride, groups):
    random = np.random.default_rng(taps)
    nodes = [
        make_node("Conv", ["x", "w", "b"], ["c"], group=groups, pads=[taps // 2] * 4, strides=[stride] * 2),
        make_node("Relu", ["c"], ["y"]),
    ]
    constants = {"w": filters(random, 64, channels // groups, taps, taps), "b": filters(random, 64)}
    expected = assert_as_written(nodes, {"x": spoiled(random, 1, channels, 32, 32)}, constants, device)
    assert 0 < np.isnan(expected).mean() < 0.2


@pytest.mark.parametrize("no_data", [-9999, 1e9, -3.4e38])
@pytest.mark.parametrize("channels", [slice(None), 5])
def test_a_no_data_pixel_leaves_other_windows_alone(device, no_data, channels):
    random = np.random.default_rng(0)
    x = random.standard_normal((1, 64, 32, 32), np.float32)
    w = filters(random, 64, 64, 3, 3)
    # A channel in large units must not make the pixel look ordinary.
    x[:, 0] *= 500
    w[:, 0] /= 500
    x[0, channels, 13, 13] = no_data
    model = model_for([make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)], {"x": x}, {"w": w})
    far = np.ones((32, 32), bool)
    far[12:15, 12:15] = False
    expected = as_written(model, {"x": x})[0][:, far]
    for actual, tolerance in results(model, {"x": x}, device):
        np.testing.assert_allclose(actual[0][:, far], expected, rtol=tolerance, atol=tolerance)


def test_a_window_of_zeros_gives_zero(device):
    random = np.random.default_rng(0)
    x = random.standard_normal((1, 64, 32, 32), np.float32)
    x[..., 9:22, 6:19] = 0
    nodes = [make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)]
    model = model_for(nodes, {"x": x}, {"w": filters(random, 64, 64, 3, 3)})
    for actual, _ in results(model, {"x": x}, device):
        assert not actual[..., 10:21, 7:18].any()


@pytest.mark.parametrize("kind", ["blocks", "centre", "causal"])
def test_a_weight_of_zero_keeps_a_huge_pixel_out(device, kind):
    random = np.random.default_rng(0)
    x, w = random.standard_normal((1, 32, 24, 24), np.float32), filters(random, 32, 32, 3, 3)
    if kind == "blocks":
        x[:, 16:], w[:16, 16:], clean = 3e4, 0, np.s_[:, :16]
    elif kind == "centre":
        x[:, 0, :, ::3], w[:, 0], clean = 3e4, 0, np.s_[..., 1::3]
        w[:, 0, 1, 1] = 0.3
    else:
        x[:, :, 13:], w[:, :, 2], clean = 3e4, 0, np.s_[:, :, :13]
    model = model_for([make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)], {"x": x}, {"w": w})
    expected = as_written(model, {"x": x})
    for actual, tolerance in results(model, {"x": x}, device):
        np.testing.assert_allclose(actual[clean], expected[clean], rtol=tolerance, atol=tolerance)


def convolution_of_minus_infinity(rank, channels, addends):
    """The pools keep the convolution's result and residual in 16 bits, so that a library may fuse them."""
    random = np.random.default_rng(rank)
    feed = {"x": random.standard_normal((2, channels, *[9] * rank), np.float32)}
    feed["x"].flat[feed["x"].size // 4] = -np.inf
    constants = {"w": abs(filters(random, 8, channels, *[3] * rank)) + 0.01}
    if "bias" in addends:
        constants["b"] = filters(random, 8)
    nodes = [make_node("Conv", ["x", *constants], ["c"], pads=[1] * 2 * rank)]
    if "residual" in addends:
        feed["z"] = random.standard_normal((2, 8, *[17] * rank), np.float32)
        nodes.insert(0, make_node("AveragePool", ["z"], ["r"], kernel_shape=[9] * rank))
        nodes.append(make_node("Add", ["c", "r"], ["s"]))
    nodes.append(make_node("AveragePool", nodes[-1].output, ["y"], kernel_shape=[2] * rank))
    return nodes, feed, constants


@pytest.mark.parametrize("addends", ["none", "bias", "residual", "bias and residual"])
@pytest.mark.parametrize(("rank", "channels"), [(1, 1), (2, 16), (3, 4)])
def test_a_convolution_keeps_minus_infinity(device, rank, channels, addends):
    expected = assert_as_written(*convolution_of_minus_infinity(rank, channels, addends), device)
    assert np.isneginf(expected).any()


def test_a_transposed_convolution_has_no_taps_but_its_own(device):
    for seed in range(scaled_count(40 if device == "cpu" else 10)):
        random = np.random.default_rng(seed)
        rank, groups = random.choice([1, 2, 2, 3]), random.choice([1, 1, 2, 8])
        taps, strides = random.integers(1, 6, rank), random.integers(1, 5, rank)
        dilations = random.choice([1, 1, 1, 2, 3], rank)
        node = make_node(
            "ConvTranspose",
            ["x", "w", "b"],
            ["y"],
            group=groups,
            strides=strides,
            dilations=dilations,
            pads=random.integers(0, 2, 2 * rank),
            output_padding=random.integers(0, strides),
        )
        constants = {"w": filters(random, 8, 16 // groups, *taps), "b": filters(random, 16)}
        assert_as_written([node], {"x": spoiled(random, 2, 8, *[5] * rank)}, constants, device)


def attention_inputs(random):
    feed = {name: random.standard_normal((2, 2, 24, 32), np.float32) for name in "qkv"}
    feed["m"] = np.tril(np.ones((1, 1, 24, 24), bool)) & (np.arange(24) < 18)
    return feed


SCORES = [make_node("Transpose", ["k"], ["kt"], perm=[0, 1, 3, 2]), make_node("MatMul", ["q", "kt"], ["s"])]


@pytest.mark.parametrize("fill", [-np.inf, np.finfo(np.float32).min, -1e4])
@pytest.mark.parametrize("biased", [False, True])
def test_a_selecting_mask_hides_an_uninitialized_cache(device, fill, biased):
    random = np.random.default_rng(0)
    feed = attention_inputs(random)
    feed["k"] *= 0.2
    feed["k"][:, :, 18:] = np.float32([np.nan, np.inf, 1e30, 6e4, -6e4, 0])[:, None]
    nodes = [
        *SCORES,
        make_node("Where", ["m", "s", "fill"], ["hidden"]),
        make_node("Add", ["hidden", "b"], ["w"]) if biased else make_node("Identity", ["hidden"], ["w"]),
        make_node("Softmax", ["w"], ["p"]),
        make_node("MatMul", ["p", "v"], ["y"]),
    ]
    constants = {"fill": np.float32(fill), "b": filters(random, 2, 1, 1, 24)}
    assert np.isfinite(assert_as_written(nodes, feed, constants, device)).all()


def test_attention_that_zeroes_nan_weights_does_so_whatever_their_cause(device):
    feed = attention_inputs(np.random.default_rng(0))
    feed["k"] *= 0.2
    feed["q"][0, 0, 3, 0] = feed["q"][1, 1, 5, 0] = feed["v"][1, 1, 7, 2] = np.nan
    nodes = [
        *SCORES,
        make_node("Where", ["m", "zero", "lowest"], ["bias"]),
        make_node("Add", ["s", "bias"], ["w"]),
        make_node("Softmax", ["w"], ["p"]),
        make_node("IsNaN", ["p"], ["undefined"]),
        make_node("Where", ["undefined", "zero", "p"], ["safe"]),
        make_node("MatMul", ["safe", "v"], ["y"]),
    ]
    expected = assert_as_written(nodes, feed, {"zero": np.float32(0), "lowest": np.float32(-np.inf)}, device)
    assert not expected[0, 0, 3].any()
    assert np.isnan(expected[1, 1, 5, 2])
