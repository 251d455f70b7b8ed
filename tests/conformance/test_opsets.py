"""The oldest and the newest opsets, which onnxruntime does not run."""

import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import outpace
from draws import Array
from small_graphs import noise, parsed, signature

X, C = noise(2, 3, 4, 3), noise(3)
PER_CHANNEL = C[:, None, None]

# An opset, a node, and what it computes.
OLD_SPELLINGS: list[tuple[int, str, Callable[[], Array]]] = [
    (6, "Add<broadcast = 1, axis = 1>(x, c)", lambda: X + PER_CHANNEL),
    (6, "Sub<broadcast = 1>(x, c)", lambda: X - C),
    (1, "Mul<broadcast = 1, axis = 1, consumed_inputs = [0, 0]>(x, c)", lambda: X * PER_CHANNEL),
    (6, "PRelu(x, c)", lambda: np.where(X < 0, X * PER_CHANNEL, X)),
    (1, "Relu<consumed_inputs = [0]>(x)", lambda: np.maximum(X, 0)),
    (1, "Selu(x)", lambda: 1.0507 * np.where(X < 0, 1.6732 * np.expm1(X), X)),
    (6, "Dropout<is_test = 1, ratio = 0.3>(x)", lambda: X),
    (
        6,
        "BatchNormalization<is_test = 1, spatial = 1, epsilon = 0.0, momentum = 0.5>(x, c, c, c, fours)",
        lambda: (X - PER_CHANNEL) / 2 * PER_CHANNEL + PER_CHANNEL,
    ),
    (6, "Gemm<broadcast = 1>(m, m, c)", lambda: X[0, 0, :3] @ X[0, 0, :3] + C),
    (1, 'Cast<to = "FLOAT">(two)', lambda: np.float32(2)),
    (1, "Concat(x, x)", lambda: np.concatenate([X, X], 1)),
    (1, "Reshape<shape = [0, -1]>(x)", lambda: X.reshape(2, -1)),
    (1, "Tile(x, two, two)", lambda: np.tile(X, [1, 1, 2, 1])),
    (1, "Pad<paddings = [1, 2], value = 4.0>(c)", lambda: np.pad(C, [1, 2], constant_values=4)),
    (1, "GlobalLpPool<p = 1.0>(x)", lambda: np.abs(X).sum((2, 3), keepdims=True)),
    (1, "Upsample<height_scale = 2.0, width_scale = 1.0>(x)", lambda: X.repeat(2, 2)),
]


@pytest.mark.parametrize(
    ("opset", "node", "expected"), OLD_SPELLINGS, ids=[case[1] for case in OLD_SPELLINGS]
)
def test_before_opset_7(opset: int, node: str, expected: Callable[[], Array], device: str) -> None:
    feeds = {"x": X, "c": C, "m": X[0, 0, :3]}
    text = f"({signature(feeds)}) => (float[] y) {{ y = {node} }}"
    model = parsed(text, opset, two=np.int64(2), fours=np.float32([4, 4, 4]))
    (found,) = outpace.compile(model, device=device, precision="fp32").run(feeds)
    np.testing.assert_allclose(found, expected(), atol=2e-6, rtol=1e-6, strict=True)


def assert_as_reference(
    body: str, outputs: str, feeds: dict[str, Array], device: str, **constants: Any
) -> None:
    model = parsed(f"({signature(feeds)}) => ({outputs}) {{ {body} }}", 29, **constants)
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, feeds)
    for found, wanted in zip(
        outpace.compile(model, device=device, precision="fp32").run(feeds), expected, strict=True
    ):
        finite = np.abs(wanted[np.isfinite(wanted)])
        tolerance = 1e-6 * np.median(finite) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(found, wanted, rtol=1e-5 if tolerance else 0, atol=tolerance, strict=True)


# The elements and the bytes of a block.
GGUF_BLOCKS = {
    "iq4_nl": (32, 18), "iq4_xs": (256, 136), "mxfp4": (32, 17), "nvfp4": (64, 36), "q1_0": (128, 18),
    "q2_0": (64, 18), "q2_k": (256, 84), "q3_k": (256, 110), "q4_0": (32, 18), "q4_1": (32, 20),
    "q4_k": (256, 144), "q5_0": (32, 22), "q5_1": (32, 24), "q5_k": (256, 176), "q6_k": (256, 210),
    "q8_0": (32, 34), "q8_1": (32, 36), "q8_k": (256, 292), "tq1_0": (256, 54), "tq2_0": (256, 66),
}  # fmt: skip


@pytest.mark.parametrize("name", GGUF_BLOCKS)
def test_dequantize_packed(name: str, device: str) -> None:
    elements, size = GGUF_BLOCKS[name]
    x = np.random.default_rng(size).integers(0, 256, 6 * size, "u1")
    node = f'DequantizePacked<format = "gguf:{name}", shape = [2, {3 * elements}]>'
    assert_as_reference(
        f"y = {node}(x) z = {node}(stored)", "float[] y, float[] z", {"x": x}, device, stored=x
    )


@pytest.mark.parametrize(("radix", "group"), [(2, 1), (7, 1), (256, 1), (3, 5), (3, 39), (255, 7)])
@pytest.mark.parametrize(("word", "number"), [("uint8", 2), ("uint32", 12)])
def test_pack_and_unpack(radix: int, group: int, word: str, number: int, device: str) -> None:
    x = np.random.default_rng(radix).integers(0, radix, [83, 2], "u1")
    digits = f"radix = {radix}, group_size = {group}, axis = 0"
    body = f"y = Pack<{digits}, output_type = {number}>(x) z = Unpack<{digits}>(y, count)"
    assert_as_reference(body, f"{word}[] y, uint8[] z", {"x": x}, device, count=np.int64(83))


def test_long_log_cum_sum_exp(device: str) -> None:
    assert_as_reference("y = LogCumSumExp<axis = 1>(x)", "float[] y", {"x": 200 * noise(2, 3000)}, device)


@pytest.mark.parametrize("rows", [1, 9])
def test_grouped_product_of_few_and_many_rows(rows: int, device: str) -> None:
    feeds = {"x": noise(rows, 3) + 2, "groups": np.arange(2 * rows).reshape(rows, 2) * 3 % 5}
    assert_as_reference(
        "y = GroupedMatMul(x, w, groups, b)", "float[] y", feeds, device, w=noise(5, 3, 4) + 2, b=noise(5, 4)
    )


def test_simplify_folds_no_norm_into_a_gemm_of_higher_rank(program: Path, tmp_path: Path) -> None:
    text = "(float[2, 3, 3] x) => (float[2, 3, 3] y) { g = Gemm(x, w) y = BatchNormalization(g, c, c, c, v) }"
    onnx.save(parsed(text, 29, w=noise(3, 3), c=C, v=C * C + 1), tmp_path / "model.onnx")
    subprocess.run([program, "simplify", tmp_path / "model.onnx", "-o", tmp_path / "simple.onnx"], check=True)
    assert [node.op_type for node in onnx.load(tmp_path / "simple.onnx").graph.node] == [
        "Gemm",
        "BatchNormalization",
    ]
