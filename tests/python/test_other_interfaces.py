import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper

import outpace
from small_models import identity, network, noise, sum_and_difference

A, B = noise(2, 3), noise(2, 3, seed=1)


def test_backend_prepares_and_runs(device):
    assert outpace.backend.supports_device(device.upper())
    assert not outpace.backend.supports_device("TPU")
    prepared = outpace.backend.prepare(sum_and_difference(), device.upper())
    assert prepared.engine.precision == "fp32"
    outputs = prepared.run([A, B])
    assert_array_equal([outputs[0], outputs["difference"]], [A + B, A - B])
    assert_array_equal(outpace.backend.run_model(identity(), A, device.upper())[0], A)


def test_backend_runs_a_node(device):
    node = helper.make_node("Clip", ["x", "", "most"], ["y"])
    (y,) = outpace.backend.run_node(node, [A, np.float32(0.1)], device.upper(), opset_version=13)
    assert_array_equal(y, np.minimum(A, np.float32(0.1)), strict=True)
    with pytest.raises(outpace.UnsupportedError, match="Frobnicate"):
        outpace.backend.run_node(helper.make_node("Frobnicate", ["x"], ["y"]), [A], device.upper())


def test_session_answers_as_onnxruntime_does(device):
    provider = f"{device.upper()}ExecutionProvider"
    model, feed = network().SerializeToString(), {"image": noise(2, 3, 5, 5)}
    ours = outpace.InferenceSession(model, providers=[provider], precision="fp32")
    theirs = onnxruntime.InferenceSession(model)
    assert ours.get_providers() == [provider]
    for names in (None, [], ["features"], ["features", "scores"]):
        outputs = ours.run(names, feed)
        assert type(outputs) is list
        for output, expected in zip(outputs, theirs.run(names, feed), strict=True):
            assert_allclose(output, expected, rtol=1e-4, atol=1e-5, strict=True)
    with pytest.raises(outpace.BadInputError, match="no output 'score'"):
        ours.run(["score"], feed)


@pytest.mark.parametrize("element_type", [TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT32])
def test_session_describes_ports_and_reads_lists_as_onnxruntime_does(device, element_type):
    model, feed = identity(element_type, ["batch", None, 2]).SerializeToString(), {"x": [[[1, 2]]]}
    ours, theirs = outpace.InferenceSession(model, device=device), onnxruntime.InferenceSession(model)
    for ports in ("get_inputs", "get_outputs"):
        assert getattr(ours, ports)() == [(p.name, p.type, p.shape) for p in getattr(theirs, ports)()]
    assert_array_equal(ours.run(None, feed)[0], theirs.run(None, feed)[0], strict=True)


def test_session_takes_the_first_provider_that_works(device):
    providers = [("CUDAExecutionProvider", {"device_id": 99}), "Other", f"{device.upper()}ExecutionProvider"]
    assert outpace.InferenceSession(identity(), providers=providers).get_providers() == providers[-1:]
    with pytest.raises(outpace.DeviceError):
        outpace.InferenceSession(identity(), providers=providers[:2])


def test_compares_a_file_with_onnxruntime(device, tmp_path, capsys):
    onnx.save(network(), tmp_path / "model.onnx")
    image = noise(2, 3, 8, 8)
    for model, inputs in ((tmp_path / "model.onnx", image), (network(), {"image": image.astype(np.float64)})):
        result = outpace.compare(model, inputs, device=device, precision="fp32", duration=0.01)
        assert list(result.errors) == ["scores", "features"]
        assert result.passed and result.error < 1e-5
        assert result.baseline.startswith("onnxruntime") and result.speedup > 0
        assert capsys.readouterr().out == f"{result}\n"
    with pytest.raises(outpace.BadInputError, match="duration"):
        outpace.compare(network(), image, duration=0)
