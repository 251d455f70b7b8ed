"""Real files against onnxruntime with its optimizations off, each with several inputs through one engine."""

import numpy as np
import pytest

import outpace
from model_files import ModelFiles, onnxruntime_session
from model_inputs import decoding_step, padded_pictures, phonemes, picture, pictures, sentences

# Relative to each output's largest magnitude.
TOLERANCES = {"fp32": 1e-4, "fp16": 2e-2}

INPUTS = {
    "minilm": lambda: [sentences(9), sentences(24, 5, 17), sentences(1), sentences(70, 66)],
    "resnet50": lambda: [[pictures(1, 224, 224)], [pictures(3, 64, 64)], [pictures(1, 75, 113)]],
    "detr": lambda: [padded_pictures(1, 160, 192), padded_pictures(2, 97, 130)],
    "keras": lambda: [
        [pictures(*shape).transpose(0, 2, 3, 1)] for shape in [(1, 48, 48), (2, 37, 50), (1, 9, 64)]
    ],
}


class Pair:
    """One model in both runtimes."""

    def __init__(self, path, device, precision):
        self.engine = outpace.compile(path, device=device, precision=precision)
        self.oracle = onnxruntime_session(path)
        self.tolerance = TOLERANCES[precision]

    def expected(self, inputs):
        if not isinstance(inputs, dict):
            inputs = {port.name: tensor for port, tensor in zip(self.engine.inputs, inputs, strict=True)}
        return self.oracle.run(None, {name: np.ascontiguousarray(tensor) for name, tensor in inputs.items()})

    def check(self, actual, expected):
        for port, ours, theirs in zip(self.engine.outputs, actual, expected, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), port.name
            if theirs.dtype.kind != "f":
                np.testing.assert_array_equal(ours, theirs, port.name)
            elif theirs.size:
                error = np.abs(ours - theirs).max() / np.abs(theirs).max()
                print(f"{port.name} {theirs.shape}: {error:.1e}")
                assert error <= self.tolerance, port.name


@pytest.fixture(params=[("cpu", "fp32"), ("cuda", "fp32"), ("cuda", "fp16")], ids="-".join)
def load(request, build_folder):
    weights = request.config.getoption("real_models")
    if weights is None:
        pytest.skip("real models need --real-models; see make test-models")
    if not outpace.is_available(request.param[0]):
        pytest.skip(f"the device {request.param[0]} cannot be used here")
    return lambda name: Pair(ModelFiles(build_folder, weights).path(name), *request.param)


@pytest.mark.parametrize("name", INPUTS)
def test_matches_onnxruntime(load, name):
    pair = load(name)
    for inputs in INPUTS[name]():
        pair.check(pair.engine.run(inputs), pair.expected(inputs))


@pytest.mark.parametrize("name", ["distilgpt2"])
def test_decodes_from_its_own_cache(load, name):
    pair = load(name)
    for prompt in ([[464, 3139, 286, 4881, 318]], [[7454, 2402, 257], [40, 588, 284]]):
        tokens = np.array(prompt)
        ours = theirs = [np.zeros((len(prompt), 12, 0, 64), np.float32)] * 12
        for _ in range(4):
            actual = pair.engine.run(decoding_step(tokens, ours))
            expected = pair.expected(decoding_step(tokens, theirs))
            pair.check(actual, expected)
            tokens, ours, theirs = expected[0][:, -1:].argmax(-1), actual[1:], expected[1:]


def spectrum(sound):
    frames = sound.reshape(-1, 256)
    return np.abs(np.fft.rfft(frames * np.hanning(256))).mean(0)


@pytest.mark.parametrize("name", ["speech"])
def test_speaks_alike(load, name):
    pair = load(name)
    # Piper amplifies rounding: onnxruntime's own sound moves by 1e-4 when the last bits of the embeddings
    # change, and by 3e-4 with its optimizations on.
    pair.tolerance = 1e-3
    for inputs in [phonemes(0, 11), phonemes(1, 11), phonemes(2, 25, 1.3), phonemes(3, 3)]:
        (actual,), (expected,) = pair.engine.run(inputs), pair.expected(inputs)
        if pair.engine.precision == "fp32":
            pair.check([actual], [expected])
        else:
            # A duration may round to the next frame, which shifts all that follows.
            assert abs(actual.size - expected.size) <= 256
            difference = spectrum(actual) - spectrum(expected)
            assert np.linalg.norm(difference) <= 0.1 * np.linalg.norm(spectrum(expected))


def pair_up(actual, expected):
    """Indices of the detections that both made: the same label, and corners within a pixel."""
    distances = np.abs(actual[0][:, None] - expected[0]).max(-1)
    return np.nonzero((distances < 1) & (actual[1][:, None] == expected[1]))


@pytest.mark.parametrize("name", ["faster_rcnn", "mask_rcnn"])
def test_detects_the_same_boxes(load, name):
    pair = load(name)
    images = [picture(0, 128, 160), picture(1, 128, 160), picture(2, 128, 160), picture(3, 150, 101)]
    counts, shared, made = set(), 0, 0
    for image in [*images, images[0]]:
        actual, expected = pair.engine(image), pair.expected([image])
        counts.add(len(expected[0]))
        if pair.engine.precision == "fp32":
            pair.check(actual, expected)
        else:
            # Rounding moves some boxes across a threshold, and the edges of masks across a pixel.
            ours, theirs = pair_up(actual, expected)
            assert np.abs(actual[2][ours] - expected[2][theirs]).max(initial=0) < 0.05
            for our_masks, their_masks in zip(actual[3:], expected[3:], strict=True):
                assert np.abs(our_masks[ours] - their_masks[theirs]).sum() <= 0.05 * their_masks.sum()
            shared, made = shared + len(ours), made + max(len(actual[0]), len(expected[0]))
    assert len(counts - {0}) > 1
    assert shared >= 0.8 * made
