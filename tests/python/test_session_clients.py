"""What packages built on onnxruntime call on a session, against onnxruntime itself."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import outpace
from small_models import FLOAT, model_of, noise, sum_and_difference

CPU = ["CPUExecutionProvider"]


def sessions(model):
    data = model.SerializeToString()
    return [module.InferenceSession(data, providers=CPU) for module in (outpace, onnxruntime)]


def negation(element_type, shape):
    return model_of(
        [make_node("Neg", ["x"], ["y"])], [("x", element_type, shape)], [("y", element_type, None)]
    )


def test_metadata_and_inferred_shapes():
    model = negation(FLOAT, [2, 3])
    model.producer_name, model.doc_string, model.model_version = "maker", "words", 7
    onnx.helper.set_model_props(model, {"names": "{0: 'cat'}"})
    ours, theirs = sessions(model)
    for field, value in ours.get_modelmeta()._asdict().items():
        assert value == getattr(theirs.get_modelmeta(), field)
    assert ours.get_outputs()[0].shape == theirs.get_outputs()[0].shape == [2, 3]
    assert ours.get_provider_options() == theirs.get_provider_options()


@pytest.mark.parametrize(
    ("shape", "feed"),
    [([], {"x": np.array([16000])}), (["n"], {"x": []}), ([1], {"x": np.array([1]), "sid": None})],
)
def test_loose_feeds(shape, feed):
    ours, theirs = (session.run(None, feed)[0] for session in sessions(negation(TensorProto.INT64, shape)))
    assert (ours.dtype, ours.ravel().tolist()) == (theirs.dtype, theirs.ravel().tolist())


def test_the_same_providers_keep_the_engine(tmp_path):
    onnx.save(sum_and_difference(), tmp_path / "m.onnx")
    session = outpace.InferenceSession(tmp_path / "m.onnx", providers=["CoreMLExecutionProvider"])
    engine = session.engine
    session.set_providers(CPU)
    assert (session.engine, session.get_providers(), session._model_path) == (
        engine,
        CPU,
        str(tmp_path / "m.onnx"),
    )


def test_a_binding_reads_and_writes_the_callers_memory():
    for session in sessions(sum_and_difference()):
        a, b, difference = noise(2, 3), noise(2, 3, seed=1), np.zeros((2, 3), np.float32)
        binding = session.io_binding()
        binding.bind_cpu_input("a", a)
        binding.bind_input("b", "cpu", 0, np.float32, b.shape, b.ctypes.data)
        binding.bind_output("sum")
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [a + b])
        b += 1
        binding.bind_ortvalue_output("difference", onnxruntime.OrtValue.ortvalue_from_numpy(difference))
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(difference, a - b)


def test_a_binding_on_the_gpu():
    torch = pytest.importorskip("torch")
    if not outpace.is_available("cuda"):
        pytest.skip("there is no GPU")
    session = outpace.InferenceSession(negation(FLOAT, [2, 3]), providers=["CUDAExecutionProvider"])
    x, y = torch.randn(2, 3).cuda(), torch.zeros(2, 3).cuda()
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, y.shape, y.data_ptr())
    session.run_with_iobinding(binding)
    assert torch.equal(y, -x)
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
    assert torch.equal(torch.from_dlpack(binding.get_outputs()[0]), -x)


def test_a_binding_for_another_model_is_refused():
    binding = sessions(negation(FLOAT, [2]))[0].io_binding()
    binding.bind_cpu_input("x", noise(2))
    binding.bind_output("y")
    with pytest.raises(outpace.BadInputError, match="another engine"):
        sessions(sum_and_difference())[0].run_with_iobinding(binding)


def test_a_wrong_binding_is_refused():
    session, _ = sessions(negation(FLOAT, [2, 3]))
    binding, small = session.io_binding(), np.zeros(3, np.float32)
    with pytest.raises(outpace.BadInputError, match="'x' is not bound"):
        session.run_with_iobinding(binding)
    with pytest.raises(outpace.BadInputError, match="bound on cuda:0"):
        binding.bind_output("y", "cuda")
    binding.bind_cpu_input("x", noise(2, 3))
    binding.bind_output("y", "cpu", 0, np.float32, small.shape, small.ctypes.data)
    with pytest.raises(outpace.BadInputError, match="'y'"):
        session.run_with_iobinding(binding)


def test_it_can_replace_onnxruntimes_class(monkeypatch):
    monkeypatch.setattr(onnxruntime, "InferenceSession", outpace.InferenceSession)
    model = negation(FLOAT, [2]).SerializeToString()
    session = onnxruntime.InferenceSession(model, onnxruntime.SessionOptions(), CPU)
    assert session.run(None, {"x": np.float32([1, 2])}, onnxruntime.RunOptions())[0].tolist() == [-1, -2]
