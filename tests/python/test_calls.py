import gc
import sys

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper

import outpace
from small_models import Foreign, identity, model_of, network, noise, sum_and_difference


@pytest.fixture
def engine(device):
    return outpace.compile(sum_and_difference(), device=device)


def test_matches_onnxruntime(device):
    image = noise(2, 3, 9, 7)
    expected = onnxruntime.InferenceSession(network().SerializeToString()).run(None, {"image": image})
    outputs = outpace.compile(network(), device=device, precision="fp32")(image)
    assert type(outputs) is tuple
    for output, wanted in zip(outputs, expected, strict=True):
        assert type(output) is np.ndarray
        assert_allclose(output, wanted, rtol=1e-4, atol=1e-5, strict=True)


def test_takes_inputs_by_position_and_by_name(engine):
    a, b = noise(2, 3), noise(2, 3, seed=1)
    for outputs in (
        engine(a, b),
        engine(b=b, a=a),
        engine(b, a=a),
        engine.run([a, b]),
        engine.run({"b": b, "a": a}),
    ):
        assert_array_equal(outputs, [a + b, a - b])


def test_an_input_may_have_any_name(device):
    nodes = [helper.make_node("Sub", ["self", "input:0"], ["é"])]
    ports = [(name, TensorProto.FLOAT, []) for name in ("self", "input:0", "é")]
    engine = outpace.compile(model_of(nodes, ports[:2], ports[2:]), device=device)
    assert engine(**{"input:0": 1.0, "self": np.float32(3)}) == (2,)
    assert engine.outputs == (outpace.Port("é", "float32", ()),)


def test_results_outlive_later_calls_and_the_engine(device):
    engine = outpace.compile(identity(), device=device)
    x = noise(4, 3)
    (first,) = engine(x)
    (second,) = engine(-x)
    del engine
    gc.collect()
    assert not np.shares_memory(first, x)
    assert_array_equal([first, second], [x, -x])
    first += 1  # it is the caller's to change


def misaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def in_records(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.transpose(2, 0, 1),
        lambda x: x[::-1, 1::2, ::-3],
        lambda x: np.broadcast_to(x[0, 0], (3, 2, 6)),
        lambda x: x[:, :0],
        lambda x: x[1, 2, 3],
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.float64).T,
        lambda x: x.tolist(),
        misaligned,
        lambda x: misaligned(x)[::2, ::-1],
        in_records,
    ],
)
def test_reads_any_layout(device, view):
    x = view(noise(4, 5, 6))
    (y,) = outpace.compile(identity(), device=device)(x)
    assert_array_equal(y, np.asarray(x, np.float32), strict=True)


def test_reads_any_dlpack_tensor(device):
    x = noise(4, 5, 6).T[::2]
    (y,) = outpace.compile(identity(), device=device)(Foreign(x))
    assert_array_equal(y, x, strict=True)


NUMPY_TYPES = [
    "bool",
    "float16",
    "float64",
    *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)),
]


@pytest.mark.parametrize("dtype", [*NUMPY_TYPES, ml_dtypes.bfloat16])
def test_keeps_each_type(device, dtype):
    x = np.arange(6).reshape(2, 3).astype(dtype).T
    engine = outpace.compile(identity(helper.np_dtype_to_tensor_dtype(x.dtype)), device=device)
    assert engine.inputs[0].dtype == x.dtype.name
    assert_array_equal(engine(x)[0], x, strict=True)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2fnuz", "int4", "uint4"])
def test_narrow_types_are_those_of_ml_dtypes_or_else_bytes(device, name, monkeypatch):
    x = np.array([[1, 2, 3], [4, 6, 0 if name == "uint4" else -7]]).astype(getattr(ml_dtypes, name)).T
    narrow = helper.np_dtype_to_tensor_dtype(x.dtype)
    nodes = [
        helper.make_node("Cast", ["x"], ["wide"], to=TensorProto.FLOAT),
        helper.make_node("Cast", ["wide"], ["y"], to=narrow),
    ]
    outputs = [("wide", TensorProto.FLOAT, None), ("y", narrow, None)]
    engine = outpace.compile(model_of(nodes, [("x", narrow, None)], outputs), device=device)
    wide, y = engine(x)
    assert_array_equal(wide, x.astype(np.float32), strict=True)
    assert_array_equal(y, x, strict=True)
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    assert_array_equal(engine(y.view(np.uint8))[1], y.view(np.uint8), strict=True)


def test_bfloat16_is_float32_without_ml_dtypes(device, monkeypatch):
    engine = outpace.compile(identity(TensorProto.BFLOAT16), device=device)
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    x = np.array([1.5, -3, 2.0**100], np.float32)
    assert_array_equal(engine(x)[0], x, strict=True)


def test_a_repeated_shape_builds_nothing(device):
    engine = outpace.compile(
        network(), device=device, shapes=[(1, 3, 8, 8), {"image": (2, 3, 8, 8)}], tune=False
    )
    built = engine.counters
    assert built.plans_built == 2
    engine(noise(1, 3, 8, 8))
    engine(noise(2, 3, 8, 8))
    assert engine.counters == built
    engine(noise(3, 3, 8, 8))
    planned = engine.counters
    assert planned.plans_built > built.plans_built
    assert planned.steps_tuned == built.steps_tuned
    engine(noise(3, 3, 8, 8))
    assert engine.counters == planned


X = noise(2, 3)


@pytest.mark.parametrize(
    ("unnamed", "named", "message"),
    [
        ([X], {}, "input 'b' is missing"),
        ([X, X, X], {}, "too many inputs"),
        ([X, X], {"a": X}, "too many inputs"),
        ([X], {"c": X}, "no input 'c'. The inputs are: a, b"),
        ([X, X.T], {}, r"input 'b' has shape 3x2, but the model takes \[batch, 3\]"),
        ([X, X.astype(np.int32)], {}, "input 'b' is int32, but the model takes float32"),
        ([X, X.astype(ml_dtypes.float8_e5m2)], {}, "input 'b' is float8e5m2"),
        ([X, X.astype(np.complex64)], {}, "input 'b' is of type complex64"),
        ([X, None], {}, "input 'b' is a NoneType"),
        ([X, [[1.0], [2.0, 3.0]]], {}, "input 'b' is not an array"),
    ],
)
def test_names_a_bad_input_and_goes_on(engine, unnamed, named, message):
    with pytest.raises(outpace.BadInputError, match=message):
        engine(*unnamed, **named)
    assert_array_equal(engine(X, X)[0], X + X)
