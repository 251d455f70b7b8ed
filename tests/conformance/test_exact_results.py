"""Bits, integer division, and what a file says besides its nodes."""

from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import outpace
from draws import Array
from small_graphs import noise, onnxruntime_results, parsed, signature, type_name

FLOATS = [ml_dtypes.float8_e5m2, np.float16, ml_dtypes.bfloat16, np.float32, np.float64]


def awkward_bits(dtype: Any) -> Array:
    """Random bits, of which half are NaNs, quiet and signalling. There are enough to be stored as halves."""
    word = np.dtype(f"u{np.dtype(dtype).itemsize}")
    bits = np.random.default_rng(0).integers(0, np.iinfo(word).max, [96, 64], word, endpoint=True)
    bits[::2] |= np.array(np.inf, dtype).view(word)
    return bits


def bit_cast_to(dtype: Any) -> str:
    return f"BitCast<to = {helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}>"


@pytest.mark.parametrize("dtype", FLOATS, ids=type_name)
def test_bit_cast_keeps_every_bit(dtype: Any, device: str) -> None:
    bits = awkward_bits(dtype)
    signed = bits.dtype.str.replace("u", "i")
    feeds = {"x": bits.view(dtype), "n": bits.view(signed)}
    real, integer = type_name(dtype), type_name(signed)
    model = parsed(
        f"""({signature(feeds)}) => ({integer}[] a, {real}[] b, {integer}[] c, {real}[] d, {integer}[] e) {{
            a = {bit_cast_to(signed)}(x)
            b = {bit_cast_to(dtype)}(n)
            turned = Transpose(x)
            c = {bit_cast_to(signed)}(turned)
            d = Transpose(b)
            e = {bit_cast_to(signed)}(stored)
        }}""",
        26,
        stored=feeds["x"],
    )
    for precision in ("fp32", "fp16") if device == "cuda" else ("fp32",):
        results = outpace.compile(model, device=device, precision=precision).run(feeds)
        for found, expected in zip(results, [bits, bits, bits.T, bits.T, bits], strict=True):
            np.testing.assert_array_equal(found.view(bits.dtype), expected)


@pytest.mark.parametrize(("dtype", "bits"), [("f2", np.uint16(0xFC01)), ("f4", np.uint32(0xFF800001))])
def test_bit_cast_of_one_constant(dtype: str, bits: Any, device: str) -> None:
    model = parsed(f"() => ({type_name(dtype)} y) {{ y = {bit_cast_to(dtype)}(n) }}", 26, n=bits)
    assert outpace.compile(model, device=device).run({})[0].view(bits.dtype) == bits


def test_bit_cast_sees_a_computed_half_rounded(device: str) -> None:
    x = noise(50).astype("f2")
    model = parsed(
        f"(float16[50] x) => (uint16[] y) {{ square = Mul(x, x) y = {bit_cast_to('u2')}(square) }}", 26
    )
    np.testing.assert_array_equal(outpace.compile(model, device=device)(x)[0], (x * x).view("u2"))


@pytest.mark.parametrize("node", ["Div", "Mod", "Mod<fmod = 1>"])
@pytest.mark.parametrize("dtype", ["i4", "i8", "u1"])
def test_integer_division_by_zero_is_a_bad_input(node: str, dtype: str, device: str) -> None:
    feeds = {"a": np.array([7, 9], dtype), "b": np.array([3, 2], dtype)}
    model = parsed(f"({signature(feeds)}) => ({type_name(dtype)}[] y) {{ y = {node}(a, b) }}")
    engine = outpace.compile(model, device=device)
    with pytest.raises(outpace.BadInputError, match=f"'{node[:3]}_0'.* divided by zero"):
        engine.run(feeds | {"b": np.array([3, 0], dtype)})
    assert engine.run(feeds)[0].tolist() == ([2, 4] if node == "Div" else [1, 1])


def test_a_constant_divisor_is_checked_by_the_build(device: str) -> None:
    text = "(int64[2] a) => (int64[] y) { y = Div(a, b) }"
    with pytest.raises(outpace.InvalidModelError, match="divided by zero"):
        outpace.compile(parsed(text, b=np.int64([3, 0])), device=device)
    assert outpace.compile(parsed(text, b=np.int64([3, -2])), device=device)(np.int64([7, 7]))[
        0
    ].tolist() == [2, -3]


@pytest.mark.parametrize("divisor", ["b", "zero"])
def test_a_division_that_is_not_carried_out_does_not_fail(divisor: str, device: str) -> None:
    text = f"""(int64[2] a, int64[2] b, bool divides, int64[0, 2] none) => (int64[2] y, int64[] z) {{
        y = If(divides) <
            then_branch = first() => (int64[2] q) {{ q = Div(a, {divisor}) }},
            else_branch = second() => (int64[2] s) {{ s = Add(a, b) }}>
        z = Div(none, {divisor})
    }}"""
    engine = outpace.compile(parsed(text, zero=np.int64([0, 0])), device=device)
    feeds = {"a": np.int64([7, 9]), "b": np.int64([1, 0]), "none": np.zeros([0, 2], "i8")}
    assert engine.run(feeds | {"divides": np.array(False)})[0].tolist() == [8, 9]
    with pytest.raises(outpace.Error, match="divided by zero"):
        engine.run(feeds | {"divides": np.array(True)})


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_the_least_integer_over_minus_one_wraps(dtype: str, device: str) -> None:
    feeds = {"a": np.array([np.iinfo(dtype).min], dtype), "b": np.array([-1], dtype)}
    name = type_name(dtype)
    model = parsed(f"({signature(feeds)}) => ({name}[] q, {name}[] r) {{ q = Div(a, b) r = Mod(a, b) }}")
    assert [y.item() for y in outpace.compile(model, device=device).run(feeds)] == [np.iinfo(dtype).min, 0]


@pytest.mark.parametrize("producer", ["pytorch", "tf2onnx", ""])
def test_resize_aligns_whole_pixels_whoever_wrote_it(producer: str, device: str) -> None:
    node = 'Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , scales)'
    model = parsed(f"(float[5] x) => (float[] y) {{ y = {node} }}", scales=np.float32([1.5]))
    model.producer_name = producer
    (found,) = outpace.compile(model, device=device)(np.arange(5, dtype="f4"))
    np.testing.assert_allclose(found, np.linspace(0, 4, 7), atol=1e-6)


@pytest.mark.parametrize("kinds", ["dense dense", "sparse dense", "dense sparse", "sparse sparse"])
@pytest.mark.parametrize("nested", [False, True])
def test_initializers_of_one_name(kinds: str, nested: bool, device: str) -> None:
    branch = "g() => (float[1] s) { s = Add(x, w) }"
    body = f"y = If(yes) <then_branch = {branch}, else_branch = h() => (float[1] t) {{ t = Neg(x) }}>"
    model = parsed(
        f"(float[1] x) => (float[1] y) {{ {body if nested else 'y = Add(x, w)'} }}", yes=np.array(True)
    )
    graph = model.graph.node[0].attribute[0].g if nested else model.graph
    for number, kind in enumerate(kinds.split(), 1):
        tensor = numpy_helper.from_array(np.float32([number]), "w")
        if kind == "dense":
            graph.initializer.append(tensor)
        else:
            graph.sparse_initializer.append(
                helper.make_sparse_tensor(tensor, numpy_helper.from_array(np.int64([0])), [1])
            )
    (found,) = outpace.compile(model, device=device)(np.float32([10]))
    assert found == (11 if kinds == "sparse dense" else 12)
    if not nested and kinds != "sparse sparse":  # which onnxruntime's checks reject
        assert found == onnxruntime_results(model, {"x": np.float32([10])})[0]


def test_external_data_with_a_length_of_zero(device: str, tmp_path: Path) -> None:
    model = parsed("(float[2] x) => (float[] y) { y = Concat<axis = 0>(x, w, nothing) }")
    for name, size, entries in (
        ("w", 3, {"location": "w.bin", "offset": "4"}),
        ("nothing", 0, {"location": "none.bin"}),
    ):
        tensor = model.graph.initializer.add(name=name, data_type=1, dims=[size], data_location=1)
        for key, value in (entries | {"length": "0"}).items():
            tensor.external_data.add(key=key, value=value)
    np.float32([2, 3, 4, 5, 6]).tofile(tmp_path / "w.bin")
    (tmp_path / "none.bin").touch()
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert outpace.compile(tmp_path / "model.onnx", device=device)(np.float32([0, 1]))[0].tolist() == [
        0,
        1,
        3,
        4,
        5,
    ]


def test_an_output_counts_only_if_it_is_read(device: str) -> None:
    def model(read: str) -> onnx.ModelProto:
        return parsed(f"(float[2] x) => (float[] {read}) {{ y, extra = Relu(x) unused = Neg(extra) }}")

    assert outpace.compile(model("y"), device=device)(np.float32([-1, 1]))[0].tolist() == [0, 1]
    with pytest.raises(outpace.InvalidModelError, match="names 2 outputs"):
        outpace.compile(model("unused"), device=device)
