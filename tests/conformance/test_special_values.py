"""A NaN or an infinity reaches the outputs that read it, and no others."""

import os
from typing import Any

import numpy as np
import onnx
import pytest

import outpace
from draws import RECIPES, Array, Draw, Drawn
from small_graphs import noise, onnxruntime_results, parsed, signature
from test_against_onnxruntime import by_onnxruntime

DRAWS = max(round(3 * float(os.environ.get("OUTPACE_TEST_CASES", "1"))), 1)

# Operators that select, mask or skip some of their first input.
AS_IN_ONNXRUNTIME = """AveragePool CenterCropPad Col2Im Compress CumSum Einsum GatherElements GatherND
    GridSample LpPool MaxUnpool NegativeLogLikelihoodLoss PRelu Pad ReverseSequence ScatterElements ScatterND
    Shrink Trilu ai.onnx.ml.ArrayFeatureExtractor ai.onnx.ml.FeatureVectorizer ai.onnx.ml.Imputer"""
# Here onnxruntime also multiplies by zeros, or subtracts from a running sum, and so spoils more.
AT_MOST_AS_IN_ONNXRUNTIME = "DeformConv LRN RoiAlign Upsample"


def with_special_values(name: str, seed: int) -> Drawn | None:
    d = Draw(name, seed)
    drawn = RECIPES[name](d)
    x = drawn.feeds.get("x0")
    attributes = {each.name: each.s for each in drawn.model.graph.node[0].attribute}
    takes_extremes = {attributes.get("mode"), attributes.get("reduction")} & {b"min", b"max"}
    if x is None or x.dtype != "f4" or x.size < 4 or takes_extremes:  # onnxruntime's skip some NaNs
        return None
    x = drawn.feeds["x0"] = x * d.tensor(x.shape, "?")
    x.flat[d.integer(0, x.size - 1)] = d.pick(np.nan, np.inf, -np.inf)
    return drawn


@pytest.mark.parametrize("name", (AS_IN_ONNXRUNTIME + " " + AT_MOST_AS_IN_ONNXRUNTIME).split())
def test_special_values_land_as_in_onnxruntime(name: str, device: str) -> None:
    compared = 0
    for seed in range(30 * DRAWS):
        drawn = with_special_values(name, seed)
        results = drawn and by_onnxruntime(drawn)
        if drawn is None or results is None:
            continue
        found = outpace.compile(drawn.model, device=device, precision="fp32").run(drawn.feeds)[0]
        compare = np.isfinite(results[0]) | (name not in AT_MOST_AS_IN_ONNXRUNTIME.split())
        case = f"seed {seed}: {onnx.printer.to_text(drawn.model)}"
        np.testing.assert_allclose(found[compare], results[0][compare], rtol=1e-3, atol=1e-3, err_msg=case)
        if (compared := compared + 1) == DRAWS:
            break
    assert compared > 0


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
def test_resize_reads_the_pixels_that_onnxruntime_reads(mode: str, coordinates: str, device: str) -> None:
    x = np.repeat(noise(1, 1, 5, 5), 25, axis=1)
    x.reshape(25, 25)[np.diag_indices(25)] = np.nan
    node = f'Resize<mode = "{mode}", coordinate_transformation_mode = "{coordinates}">(x, , , sizes)'
    model = parsed(f"(float[1, 25, 5, 5] x) => (float[] y) {{ y = {node} }}", sizes=np.int64([1, 25, 17, 10]))
    (found,) = outpace.compile(model, device=device, precision="fp32")(x)
    np.testing.assert_allclose(found, onnxruntime_results(model, {"x": x})[0], atol=1e-5)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialiasing_spoils_no_more_than_onnxruntime(mode: str, device: str) -> None:
    x = np.repeat(noise(1, 1, 1, 23), 23, axis=1)
    x.reshape(23, 23)[np.diag_indices(23)] = np.nan
    node = f'Resize<mode = "{mode}", antialias = 1>(x, , , sizes)'
    model = parsed(f"(float[1, 23, 1, 23] x) => (float[] y) {{ y = {node} }}", sizes=np.int64([1, 23, 1, 10]))
    (found,) = outpace.compile(model, device=device, precision="fp32")(x)
    (expected,) = onnxruntime_results(model, {"x": x})
    np.testing.assert_allclose(found[np.isfinite(expected)], expected[np.isfinite(expected)], atol=1e-5)


def attention_inputs(**others: Array) -> dict[str, Array]:
    return {"q": noise(2, 2, 3, 16), "k": noise(2, 2, 6, 16), "v": noise(2, 2, 6, 16) + 1, **others}


def cached_inputs(time: int, lengths: list[int]) -> dict[str, Array]:
    fresh = {"q": noise(2, time, 32), "k": noise(2, time, 16), "v": noise(2, time, 16) + 1}
    return fresh | {"pk": noise(2, 1, 8, 16), "pv": noise(2, 1, 8, 16) + 1, "n": np.int32(lengths) - 1}


def recurrent_inputs(gates: int) -> dict[str, Array]:
    return {
        "x": noise(4, 2, 3),
        "w": noise(2, 2 * gates, 3),
        "r": noise(2, 2 * gates, 2),
        "n": np.int32([4, 2]),
    }


GROUPED = (
    "y, a, b = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(q, k, v, pk, pv, n, total)"
)
LATE, CAUSAL = np.s_[1, :, 4:], np.s_[:, :, 3:]

# A node, its inputs, and the places in them that no output reads.
UNREAD: dict[str, tuple[str, dict[str, Array], dict[str, Any]]] = {
    "boolean mask": (
        "y = Attention(q, k, v, m)",
        attention_inputs(m=np.tile(np.arange(6) < 4, (3, 1))),
        {"k": LATE},
    ),
    "causal": ("y = Attention<is_causal = 1>(q, k, v)", attention_inputs(), {"k": CAUSAL}),
    "capped": ("y = Attention<is_causal = 1, softcap = 2.0>(q, k, v)", attention_inputs(), {"k": CAUSAL}),
    "lengths": (
        "y = Attention(q, k, v, , , , n)",
        attention_inputs(n=np.int64([6, 4])),
        {"k": LATE, "v": LATE},
    ),
    "cache": (GROUPED, cached_inputs(1, [6, 5]) | {"total": np.array(6, "i4")}, {"pk": LATE, "pv": LATE}),
    "prompt": (
        GROUPED,
        cached_inputs(4, [4, 2]) | {"total": np.array(4, "i4")},
        {"pk": np.s_[:], "pv": np.s_[:], "k": np.s_[1, 2:], "v": np.s_[1, 2:]},
    ),
    **{
        name: (
            f'y = {name}<hidden_size = 2, direction = "bidirectional">(x, w, r, , n)',
            recurrent_inputs(gates),
            {"x": np.s_[2:, 1]},
        )
        for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4))
    },
    "ignored label": (
        "y = SoftmaxCrossEntropyLoss<ignore_index = 1>(x, labels)",
        {"x": noise(3, 4), "labels": np.int64([0, 1, 2])},
        {"x": np.s_[1]},
    ),
    "unselected group": (
        "y = GroupedMatMul(x, w, groups)",
        {"x": noise(4, 3), "w": noise(3, 3, 5), "groups": np.int64([[0], [2], [2], [0]])},
        {"w": np.s_[1]},
    ),
}


@pytest.mark.parametrize("name", UNREAD)
def test_what_is_not_read_may_hold_anything(name: str, device: str) -> None:
    node, feeds, places = UNREAD[name]
    model = parsed(f"({signature(feeds)}) => (float[] y) {{ {node} }}", 29)
    engine = outpace.compile(model, device=device, precision="fp32")
    (clean,) = engine.run(feeds)
    assert np.isfinite(clean).all()
    for special in (np.nan, np.inf):
        spoiled = {key: array.copy() for key, array in feeds.items()}
        for key, place in places.items():
            spoiled[key][place] = special
        np.testing.assert_allclose(engine.run(spoiled)[0], clean, atol=1e-6)
