"""Vocoders take the phase of every bin as atan(imaginary / real), so an empty bin would make NaN."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import outpace


def test_rounding_empties_no_bin_of_a_smooth_signal(device):
    signal = (0.1 * np.sin(np.arange(50_000) * 0.003) - 0.2).astype(np.float32)
    window = np.hanning(21)[:20].astype(np.float32)
    graph = helper.make_graph(
        [helper.make_node("STFT", ["signal", "step", "window"], ["spectra"])],
        "spectra",
        [helper.make_tensor_value_info("signal", TensorProto.FLOAT, [1, signal.size, 1])],
        [helper.make_empty_tensor_value_info("spectra")],
        [numpy_helper.from_array(np.array(5), "step"), numpy_helper.from_array(window, "window")],
    )
    (spectra,) = outpace.compile(helper.make_model(graph), device=device)(signal[None, :, None])
    actual = np.hypot(spectra[0, ..., 0], spectra[0, ..., 1])
    frames = np.lib.stride_tricks.sliding_window_view(signal.astype(np.float64), 20)[::5]
    expected = np.abs(np.fft.rfft(frames * window))
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-15)
    assert actual[expected > 1e-15].all()
