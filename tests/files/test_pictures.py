"""JPEG and PNG files as inputs, against Pillow."""

import subprocess

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image, ImageOps

ORIENTATION = 0x0112


def save_model(path, shape, element_type=TensorProto.FLOAT):
    ports = [[helper.make_tensor_value_info(name, element_type, shape)] for name in ("image", "same")]
    graph = helper.make_graph([helper.make_node("Identity", ["image"], ["same"])], "test", *ports)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)


def photo(height=40, width=56, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 7, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


@pytest.fixture
def outpace(program, tmp_path):
    def run(*words, status=0):
        done = subprocess.run([program, *words], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def seen(outpace, tmp_path):
    """What a model of a shape is given."""

    def run(shape, *words, element_type=TensorProto.UINT8):
        save_model(tmp_path / "model.onnx", shape, element_type)
        outpace("run", "model.onnx", "-o", "out", "--device", "cpu", *words)
        return np.load(tmp_path / "out/output_0.npy")

    return run


@pytest.mark.parametrize(
    ("name", "mode"),
    [("a.png", mode) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")]
    + [("a.JPG", mode) for mode in ("RGB", "L", "CMYK")],
)
def test_every_kind_of_file_gives_its_colours(name, mode, seen, tmp_path):
    photo().convert(mode).save(tmp_path / name, progressive=mode == "L")
    expected = np.asarray(Image.open(tmp_path / name).convert("RGB"), int)
    np.testing.assert_allclose(seen(["h", "w", 3], "-i", name), expected, atol=1)


def test_sixteen_bits_keep_their_brightness(seen, tmp_path):
    grey = np.asarray(photo().convert("L"))
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "a.png")
    np.testing.assert_array_equal(seen([1, 1, "h", "w"], "-i", "a.png")[0, 0], grey)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_upright(orientation, seen, tmp_path):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    photo().save(tmp_path / "a.jpeg", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "a.jpeg")), int)
    np.testing.assert_allclose(seen(["h", "w", 3], "-i", "a.jpeg"), expected, atol=1)


@pytest.mark.parametrize("size", [(13, 17), (90, 61)])
def test_resizing_and_scaling_are_as_stated(size, seen, tmp_path):
    photo().save(tmp_path / "a.png")
    flags = ["-i", "image=a.png", "--mean", "0.5,0.4,0.3", "--std", "0.25", "--bgr"]
    given = seen([2, 3, *size], *flags, element_type=TensorProto.FLOAT)
    colours = np.asarray(photo().resize(size[::-1], Image.Resampling.BILINEAR))[..., ::-1]
    expected = ((colours / 255 - [0.5, 0.4, 0.3]) / 0.25).transpose(2, 0, 1)
    np.testing.assert_allclose(given, [expected] * 2, atol=1.01 / 255 / 0.25)


def test_cropping_and_padding_keep_the_proportions(seen, tmp_path):
    photo(20, 40).save(tmp_path / "a.png")
    whole = np.asarray(photo(20, 40))
    np.testing.assert_array_equal(seen([20, 20, 3], "-i", "a.png", "--fit", "crop"), whole[:, 10:30])
    padded = np.pad(whole, [(10, 10), (0, 0), (0, 0)], constant_values=114)
    np.testing.assert_array_equal(seen([40, 40, 3], "-i", "a.png", "--fit", "pad"), padded)


def test_a_folder_is_a_batch_or_samples(seen, outpace, tmp_path):
    (tmp_path / "photos").mkdir()
    for seed in range(3):
        photo(seed=seed).save(tmp_path / f"photos/{seed}.png")
    (tmp_path / "photos/._0.png").write_bytes(b"a Mac's notes")
    batch = seen(["n", 40, 56, 3], "-i", "photos")
    np.testing.assert_array_equal(batch, [np.asarray(photo(seed=seed)) for seed in range(3)])
    save_model(tmp_path / "model.onnx", [2, 3, 8, 8])
    assert outpace("verify", "model.onnx", "--samples", "photos").count("given") == 2
    assert "given" in outpace("verify", "model.onnx", "-i", "photos/0.png")
    assert "(0 to 1 - 0) / 1" in outpace("bench", "model.onnx", "--samples", "photos", "--duration", "0.01")
    assert "takes a batch of 2" in outpace("run", "model.onnx", "-i", "photos", "-o", "out", status=2)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_file_that_is_cut_short_is_refused(name, outpace, tmp_path):
    photo(200, 200).save(tmp_path / name)
    whole = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) // 2])
    save_model(tmp_path / "model.onnx", [1, 3, 8, 8])
    assert f"cannot read '{name}'" in outpace("run", "model.onnx", "-i", name, "-o", "out", status=2)


def test_an_input_that_is_no_image_is_named(outpace, tmp_path):
    photo().save(tmp_path / "a.png")
    save_model(tmp_path / "model.onnx", [1, 8])
    said = outpace("run", "model.onnx", "-i", "image=a.png", "-o", "out", status=2)
    assert "input 'image' cannot take a picture" in said
