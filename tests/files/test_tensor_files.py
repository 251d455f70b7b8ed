"""Tensors as NumPy and its users save them."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import outpace
from small_models import identity, network, noise, sum_and_difference

X = noise(2, 3, 4)
A, B = noise(2, 3, seed=1), noise(2, 3, seed=2)


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def run_identity(commands, content, element_type=TensorProto.FLOAT, **options):
    onnx.save(identity(element_type), "m.onnx")
    Path("x.npy").write_bytes(content)
    return commands.first_output("m.onnx", "--input", "x.npy", **options)


def refusal_of(commands, content, model=None):
    onnx.save(model or identity(), "m.onnx")
    Path("x.npy").write_bytes(content)
    return commands.refusal("run", "m.onnx", "--input", "x.npy", "--output", "out")


def difference(commands, *inputs):
    onnx.save(sum_and_difference(), "m.onnx")
    notes = commands.succeeds("run", "m.onnx", "--output", "out", *(f"--input={each}" for each in inputs))
    return np.load("out/output_1.npy"), notes


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">f8"])
def test_npy_in_any_format_order_and_byte_order(commands, version, order, dtype):
    found = run_identity(commands, npy(X.astype(dtype, order=order), version))
    np.testing.assert_array_equal(found, X, strict=True)


@pytest.mark.parametrize(
    ("given", "element_type", "expected"),
    [
        (np.float64([0.1, -np.inf, np.nan]), TensorProto.FLOAT, np.float32([0.1, -np.inf, np.nan])),
        (np.int32([-(2**31), 7]), TensorProto.INT64, np.int64([-(2**31), 7])),
        (np.int64([-(2**31), 7]), TensorProto.INT32, np.int32([-(2**31), 7])),
        (np.int64([0, 1]), TensorProto.BOOL, np.array([False, True])),
        (np.array([False, True]), TensorProto.INT64, np.int64([0, 1])),
    ],
)
def test_types_convert(commands, given, element_type, expected):
    np.testing.assert_array_equal(run_identity(commands, npy(given), element_type), expected, strict=True)
    np.testing.assert_array_equal(outpace.compile("m.onnx")(given)[0], expected, strict=True)


def test_true_is_any_byte_but_zero(commands):
    found = run_identity(commands, npy(np.uint8([0, 1, 255]).view(bool)), TensorProto.BOOL)
    assert found.view(np.uint8).tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        (identity(TensorProto.INT32), np.int64([1, 2**53 + 1]), "element 1 (9007199254740993) does not fit"),
        (identity(TensorProto.UINT8), np.int32([-1]), "(-1) does not fit the model's uint8"),
        (identity(TensorProto.INT64), np.uint64([2**64 - 1]), "(18446744073709551615) does not fit"),
        (identity(TensorProto.INT64), np.float32([1.5]), "Convert the data to int64"),
        (identity(), np.float64([1e300]), "(1e+300) does not fit the model's float32"),
        (network(), noise(1, 8, 8, 3), "(NHWC) and the model takes NCHW: transpose it by (0, 3, 1, 2)"),
        (network(), noise(3, 8, 8), "The batch axis is missing"),
        (network(), noise(8, 8, 3), "add a leading axis of extent 1. The data looks channels-last"),
        (network(), noise(1, 1, 3, 8, 8), "one axis too many"),
    ],
)
def test_a_tensor_that_does_not_fit_gets_the_remedy(commands, model, given, message):
    assert message in refusal_of(commands, npy(given), model)
    with pytest.raises(outpace.BadInputError) as raised:
        outpace.compile(model)(given)
    assert message in str(raised.value)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_by_name_and_by_position(commands, save):
    save("named.npz", b=np.asfortranarray(B), a=A.astype(">f8"))
    save("ordered.npz", A, B)
    save("mixed.npz", B, a=A)
    save("only.npz", pixels=A)
    save("b.npz", b=B)
    for inputs in (
        ["named.npz"],
        ["ordered.npz"],
        ["mixed.npz"],
        ["b.npz", "only.npz"],
        ["b=named.npz", "a=only.npz"],
    ):
        np.testing.assert_array_equal(difference(commands, *inputs)[0], A - B, err_msg=str(inputs))


def test_other_arrays_of_an_npz_are_noted_and_not_read(commands):
    np.savez("batch.npz", a=A, labels=np.array([{"cat": 1}]), b=B)
    found, notes = difference(commands, "batch.npz")
    np.testing.assert_array_equal(found, A - B)
    assert "not used: labels" in notes


def test_an_npz_is_never_matched_by_guessing(commands):
    onnx.save(sum_and_difference(), "m.onnx")
    np.savez("other.npz", first=A, second=B)
    np.savez("mistyped.npz", a=A, B=B)
    np.savez("ordered.npz", A, B)
    for given, phrases in {
        "other.npz": ["named first, second", "under the names: a, b"],
        "mistyped.npz": ["no input 'B'. Did you mean 'b'?", "'b' is missing"],
        "a=ordered.npz": ["holds 2 arrays"],
        "A=other.npz": ["Did you mean 'a'?"],
    }.items():
        message = commands.refusal("run", "m.onnx", "--input", given, "--output", "out")
        assert all(phrase in message for phrase in phrases), message


def archive_of(content, compression=zipfile.ZIP_STORED, name="x.npy"):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        archive.writestr(name, content)
    return stream.getvalue()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_in_the_form_of_one_above_two_gigabytes(commands, monkeypatch, save):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    save("wide.npz", b=B, a=A)
    np.testing.assert_array_equal(difference(commands, "wide.npz")[0], A - B)


def with_bytes_at(content, offset, replacement):
    return content[:offset] + replacement + content[offset + len(replacement) :]


STORED = archive_of(npy(X))
NOT_TENSORS = {
    "empty": (b"", "it is empty"),
    "cut npy": (npy(X)[:-5], "cut short by at least 5 bytes"),
    "cut npz": (STORED[:-30], "damaged or cut short"),
    "changed npz": (with_bytes_at(STORED, 200, b"????"), "damaged or cut short"),
    "huge npz": (with_bytes_at(STORED, STORED.index(b"PK\1\2") + 24, b"\0\0\0\xf0"), "damaged"),
    "bzip2": (archive_of(npy(X), zipfile.ZIP_BZIP2), "other than by deflate"),
    "dictionary": (npy(np.array({"x": X})), "Python objects"),
    "pt": (archive_of(b"", name="x/data.pkl"), "PyTorch checkpoint; load it in PyTorch"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "jpeg": (b"\xff\xd8\xff\xe0\0\x10JFIF\0", "JPEG image; give it by a name"),
    "csv": (b"0.5,1.5\r\n", "text that starts with '0.5,1.5'"),
    "raw": (X.tobytes(), "numpy.fromfile"),
    "model": (network().SerializeToString(), "it is an ONNX model"),
}


@pytest.mark.parametrize("kind", NOT_TENSORS)
def test_what_is_no_tensor_is_named(commands, kind):
    content, phrase = NOT_TENSORS[kind]
    message = refusal_of(commands, content)
    assert "'x.npy'" in message
    assert phrase in message


@pytest.mark.parametrize("content", [npy(X), STORED, numpy_helper.from_array(X).SerializeToString()], ids=len)
def test_a_tensor_from_a_pipe(commands, content):
    onnx.save(identity(), "m.onnx")
    np.testing.assert_array_equal(commands.first_output("m.onnx", "--input", "/dev/stdin", input=content), X)


def test_trtexec_loads_numpy_files(commands):
    onnx.save(sum_and_difference(), "m.onnx")
    np.save("a.npy", A.astype(np.float64))
    np.savez("both.npz", a=B, b=B)
    flags = ["trtexec", "--onnx=m.onnx", "--loadInputs=a:a.npy,b:both.npz", "--duration=0", "--warmUp=0"]
    commands.succeeds(*flags, "--shapes=*:2x3", "--exportOutput=o.json")
    assert json.loads(Path("o.json").read_text())[1]["values"] == pytest.approx((A - B).ravel(), 1e-5)
    assert "Give --shapes=a:2x3" in commands.ending_with(1, *flags)
