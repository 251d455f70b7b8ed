"""Outpace inside a stock onnxruntime."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node

import outpace
from small_models import FLOAT, model_of, network, noise

ALONE = {"session.disable_cpu_ep_fallback": "1"}  # fails if any node stays with onnxruntime


def expect_the_same(session, model, feed):
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    for result, wanted in zip(session.run(None, feed), expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-5)


def with_a_gap(last):
    """A product, a detour through strings, and then the operator `last`."""
    nodes = [
        make_node("MatMul", ["x", "w"], ["product"]),
        make_node("Cast", ["product"], ["text"], "to text", to=TensorProto.STRING),
        make_node("Cast", ["text"], ["numbers"], "from text", to=FLOAT),
        make_node(last, ["numbers", "product"], ["y"], "last"),
    ]
    return model_of(nodes, [("x", FLOAT, [4, 4])], [("y", FLOAT, [4, 4])], {"w": noise(4, 4, seed=1)})


def test_its_name_selects_it(provider_session):
    outpace.provider.register()
    session = onnxruntime.InferenceSession(
        network().SerializeToString(), providers=[(outpace.provider.get_ep_name(), {"precision": "fp32"})]
    )
    assert session.get_providers()[0] == "OutpaceExecutionProvider"
    expect_the_same(session, network(), {"image": noise(1, 3, 5, 6)})


def test_threads_run_it_at_any_size(provider_session):
    session = provider_session(network(), ALONE, shapes="image:1..4x3x8x8", threads="1")
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                lambda size: expect_the_same(session, network(), {"image": noise(size, 3, 8, 8)}), range(1, 9)
            )
        )


@pytest.mark.parametrize(
    ("last", "summary"),
    [("MatMul", "2 of 4 nodes, in 2 pieces"), ("Add", "Add 'last': its piece is too small")],
)
def test_reports_what_stays(provider_session, capfd, last, summary):
    expect_the_same(provider_session(with_a_gap(last)), with_a_gap(last), {"x": noise(4, 4)})
    log = capfd.readouterr().err
    assert log.count(summary) == 1
    assert "Cast 'to text', Cast 'from text': Outpace lacks the type string" in log


def test_takes_subgraphs_with_their_outer_values(provider_session):
    def branch(op_type):
        result = helper.make_tensor_value_info(op_type, FLOAT, None)
        return helper.make_graph([make_node(op_type, ["x", "w"], [op_type])], op_type, [], [result])

    nodes = [make_node("If", ["which"], ["y"], then_branch=branch("MatMul"), else_branch=branch("Sub"))]
    inputs = [("which", TensorProto.BOOL, []), ("x", FLOAT, [4, 4])]
    model = model_of(nodes, inputs, [("y", FLOAT, None)], {"w": noise(4, 4, seed=1)})
    session = provider_session(model, ALONE)
    for which in (True, False):
        expect_the_same(session, model, {"which": np.array(which), "x": noise(4, 4)})


def test_a_sequence_stays_on_one_side_of_a_cut(provider_session):
    nodes = [make_node("MatMul", ["x", "x"], ["square"]), make_node("SplitToSequence", ["square"], ["y"])]
    model = model_of(nodes, [("x", FLOAT, [4, 4])], [])
    model.graph.output.append(helper.make_tensor_sequence_value_info("y", FLOAT, None))
    expect_the_same(provider_session(model), model, {"x": noise(4, 4)})


@pytest.mark.parametrize("batch", [2, "batch"])
def test_a_piece_that_is_refused_goes_back(provider_session, capfd, batch):
    nodes = [make_node("Det", ["x"], ["y"])]  # of a matrix beyond Outpace's limit
    model = model_of(nodes, [("x", FLOAT, [batch, 513, 513])], [("y", FLOAT, None)])
    session = provider_session(model)
    for _ in range(2):
        expect_the_same(session, model, {"x": np.eye(513, dtype=np.float32) + noise(2, 513, 513) / 500})
    assert capfd.readouterr().err.count("goes back to onnxruntime") == 1


def test_a_bad_call_fails_alone(provider_session, capfd):
    nodes = [make_node("Gather", ["table", "rows"], ["y"])]
    model = model_of(
        nodes, [("rows", TensorProto.INT64, ["n"])], [("y", FLOAT, None)], {"table": noise(5, 3)}
    )
    session = provider_session(model, ALONE)
    with pytest.raises(Exception, match=r"INVALID_ARGUMENT.*index"):
        session.run(None, {"rows": np.array([7])})
    expect_the_same(session, model, {"rows": np.array([4, 0])})
    assert "goes back" not in capfd.readouterr().err


def test_an_unknown_option_is_refused(provider_session):
    with pytest.raises(Exception, match="no option 'precison'"):
        provider_session(network(), precison="fp16")


def test_shapes_for_no_input_are_named(provider_session, capfd):
    provider_session(network(), shapes="imgae:1x3x8x8")
    assert "names 'imgae', which is not an input" in capfd.readouterr().err


def test_bound_tensors_stay_on_the_device(provider_session, device):
    session, image = provider_session(network(), ALONE), noise(2, 3, 8, 8)
    given = onnxruntime.OrtValue.ortvalue_from_numpy(image, *place(device))
    result = onnxruntime.OrtValue.ortvalue_from_shape_and_type([2, 8], np.float32, *place(device))
    binding = session.io_binding()
    binding.bind_ortvalue_input("image", given)
    binding.bind_ortvalue_output("scores", result)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], session.run(None, {"image": image})[0])
    assert binding.get_outputs()[0].data_ptr() == result.data_ptr()


def place(device):
    return ("cpu",) if device == "cpu" else ("gpu", 0, 0x10DE)


@pytest.mark.parametrize("embedded", [0, 1])
def test_a_compiled_model_opens_without_the_original(provider_session, tmp_path, embedded):
    model, original = with_a_gap("MatMul"), tmp_path / "m.onnx"
    onnx.save(model, original)
    provider_session(original, {"ep.context_enable": "1", "ep.context_embed_mode": str(embedded)})
    original.unlink()
    compiled = onnx.load(tmp_path / "m_ctx.onnx")
    assert sorted(node.op_type for node in compiled.graph.node) == ["Cast", "Cast", "EPContext", "EPContext"]
    assert len(list(tmp_path.glob("*.engine"))) == (0 if embedded else 2)
    expect_the_same(provider_session(tmp_path / "m_ctx.onnx"), model, {"x": noise(4, 4)})


def test_a_compiled_model_cannot_name_a_file_outside_its_folder(provider_session, tmp_path):
    attributes = {"source": outpace.provider.NAME, "embed_mode": 0, "ep_cache_context": "../other.engine"}
    node = make_node("EPContext", ["x"], ["y"], domain="com.microsoft", **attributes)
    model = model_of([node], [("x", FLOAT, [1])], [("y", FLOAT, [1])])
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, tmp_path / "m.onnx")
    with pytest.raises(Exception, match="not inside the model's folder"):
        provider_session(tmp_path / "m.onnx")
