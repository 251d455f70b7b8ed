import concurrent.futures
import gc
import weakref

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import outpace
from outpace import Operator, TensorInfo
from small_models import FLOAT, custom_node, model_of, noise, scaled_count, with_custom_node


def scale(x, *, factor=2.0):
    return x * np.float32(factor)


SCALE = Operator("com.example", "Scale", numpy=scale)


def around_scale(x, factor=2):
    return np.maximum(x, 0) * np.float32(factor) + x


def test_runs_between_other_nodes_at_any_shape(device):
    engine = outpace.compile(with_custom_node("Scale", factor=3.0), device=device, operators=[SCALE])
    for shape in [(2, 5), (7, 1), (0, 4), (300, 129)]:
        x = noise(*shape)
        np.testing.assert_allclose(engine(x)[0], around_scale(x, 3), rtol=1e-6)


def test_a_refusal_suggests_a_custom_operator():
    with pytest.raises(outpace.UnsupportedError, match=r"(?s)com\.example\.Other 'it'.*--plugin"):
        outpace.compile(with_custom_node("Other"), operators=[SCALE])


def test_gets_attributes_of_every_kind_and_omitted_tensors(device):
    table = np.arange(6, dtype=np.int16).reshape(2, 3)
    attributes = {"i": -3, "f": 0.5, "s": "a\0é", "ints": [1, 2], "floats": [1.5], "strings": ["x", ""]}
    node = custom_node(
        "Many", ["x", "", "c"], ["y", "", "n"], table=numpy_helper.from_array(table), **attributes
    )
    outputs = [("y", FLOAT, None), ("n", TensorProto.INT64, None)]
    model = model_of([node], [("x", FLOAT, [4])], outputs, {"c": np.array(True)})

    def infer(x, omitted, c, **given):
        assert (x, omitted, c) == (TensorInfo("float32", (4,)), None, TensorInfo("bool", ()))
        return [x, TensorInfo(np.float64, (9,)), TensorInfo(np.int64, ())]

    def run(x, omitted, c, **given):
        np.testing.assert_array_equal(given.pop("table"), table, strict=True)
        assert given == attributes
        assert omitted is None
        return -x * c, np.ones(9), x.argmax()

    many = Operator("com.example", "Many", infer=infer, numpy=run)
    y, n = outpace.compile(model, device=device, operators=[many])(noise(4))
    np.testing.assert_array_equal(y, -noise(4))
    assert n == noise(4).argmax()


def test_a_shape_may_depend_on_the_values_of_an_input(device):
    nodes = [helper.make_node("Abs", ["n"], ["count"]), custom_node("Repeat", ["x", "count"], ["y"])]
    model = model_of(nodes, [("x", FLOAT, [2]), ("n", TensorProto.INT64, [])], [("y", FLOAT, None)])
    repeat = Operator(
        "com.example",
        "Repeat",
        infer=lambda x, count: TensorInfo(x.dtype, (x.shape[0] * count.value,)),
        numpy=np.repeat,
        shape_inputs=[1],
    )
    engine = outpace.compile(model, device=device, operators=[repeat])
    for count in (3, 1, 0, 3):
        np.testing.assert_array_equal(engine(noise(2), np.int64(-count))[0], np.repeat(noise(2), count))


def test_nodes_that_differ_only_in_an_attribute_share_no_program(device):
    def branch(factor):
        node = custom_node("Scale", ["x"], ["scaled"], factor=factor)
        return helper.make_graph([node], "branch", [], [helper.make_tensor_value_info("scaled", FLOAT, [3])])

    node = helper.make_node("If", ["c"], ["y"], then_branch=branch(2.0), else_branch=branch(5.0))
    model = model_of([node], [("x", FLOAT, [3]), ("c", TensorProto.BOOL, [])], [("y", FLOAT, [3])])
    engine = outpace.compile(model, device=device, operators=[SCALE])
    for condition, factor in [(True, 2), (False, 5)]:
        np.testing.assert_array_equal(engine(noise(3), np.array(condition))[0], noise(3) * factor)


def test_a_function_of_the_model_wins_and_may_call_an_operator(device):
    inner = custom_node("Inner", ["a"], ["b"])
    inner.attribute.append(helper.make_attribute_ref("factor", helper.AttributeProto.FLOAT))
    model = with_custom_node("Scale", factor=7.0)
    opsets = [helper.make_opsetid("com.example", 1)]
    model.functions.append(
        helper.make_function("com.example", "Scale", ["a"], ["b"], [inner], opsets, ["factor"])
    )
    operators = [
        Operator("com.example", "Scale", numpy=np.zeros_like),
        Operator("com.example", "Inner", numpy=scale),
    ]
    (y,) = outpace.compile(model, device=device, operators=operators)(noise(2, 3))
    np.testing.assert_allclose(y, around_scale(noise(2, 3), 7), rtol=1e-6)


def test_an_engine_file_names_the_operators_that_it_needs_even_in_place_of_built_in_ones(device, tmp_path):
    operators = [SCALE, Operator("ai.onnx", "Relu", numpy=np.abs)]
    path, x = tmp_path / "model.engine", noise(2, 3)
    outpace.compile(with_custom_node("Scale"), device=device, shapes=(2, 3), operators=operators).save(path)
    with pytest.raises(outpace.UnsupportedError, match=r"2 custom operators .*: Relu, com\.example\.Scale"):
        outpace.load(path)
    with pytest.raises(outpace.UnsupportedError, match=r"1 custom operator .*: Relu\."):
        outpace.load(path, operators=[SCALE])
    engine = outpace.load(path, operators=operators)
    assert engine.notes == ()
    np.testing.assert_allclose(engine(x)[0], np.abs(x) * 2 + x, rtol=1e-6)


def test_an_exception_comes_back_with_the_node_and_leaves_the_engine_usable(device):
    def picky(x):
        if x.max() > 100:
            raise ZeroDivisionError("too large")
        if x.max() > 50:
            raise KeyboardInterrupt
        return scale(x)

    operators = [Operator("com.example", "Scale", numpy=picky)]
    engine = outpace.compile(with_custom_node("Scale"), device=device, operators=operators)
    with pytest.raises(outpace.Error, match=r"node 'it' .*Scale.*ZeroDivisionError: too large") as caught:
        engine(noise(2, 3) + 200)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    with pytest.raises(KeyboardInterrupt):
        engine(noise(2, 3) + 60)
    np.testing.assert_allclose(engine(noise(2, 3))[0], around_scale(noise(2, 3)), rtol=1e-6)


def refuse(x):
    raise NotImplementedError("not for matrices")


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({}, "has no function"),
        ({"numpy": lambda x: x[0]}, r"node 'it'.*shape \(3,\), but `infer` implies \(2, 3\)"),
        ({"numpy": lambda x: None}, "returned nothing for output 0"),
        ({"numpy": lambda x: x * 1j}, "complex"),
        ({"numpy": scale, "infer": lambda x: x.shape}, "must return a TensorInfo"),
        ({"numpy": scale, "infer": lambda x: []}, "no type and shape for output 0"),
        ({"numpy": scale, "infer": lambda x: TensorInfo("float32", (-1,))}, r"node 'it'.*shape -1"),
        ({"numpy": scale, "infer": refuse}, "(?s)1 unsupported node.*not for matrices"),
        ({"numpy": scale, "shape_inputs": [64]}, "from 0 to 63"),
        ({"cuda": print}, "cannot run on a CPU"),
    ],
)
@pytest.mark.usefixtures("cpu_back_end")
def test_a_faulty_operator_is_reported(functions, message):
    operators = [Operator("com.example", "Scale", **functions)]
    with pytest.raises(outpace.Error, match=message):
        outpace.compile(with_custom_node("Scale"), device="cpu", shapes=(2, 3), operators=operators)(
            noise(2, 3)
        )


def test_an_attribute_that_cannot_be_passed_is_refused():
    model = with_custom_node("Scale", body=helper.make_graph([], "body", [], []))
    with pytest.raises(outpace.UnsupportedError, match="attribute 'body'"):
        outpace.compile(model, shapes=(2, 3), operators=[SCALE])


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "int4", "uint64"])
def test_takes_and_gives_other_types(name, device):
    dtype = np.dtype(getattr(np, name, None) or getattr(pytest.importorskip("ml_dtypes"), name))
    element = helper.np_dtype_to_tensor_dtype(dtype)
    model = model_of([custom_node("Flip", ["x"], ["y"])], [("x", element, [4])], [("y", element, [4])])
    x = np.array([0, 1, 3, 7]).astype(dtype)
    (y,) = outpace.compile(model, device=device, operators=[Operator("com.example", "Flip", numpy=np.flip)])(
        x
    )
    np.testing.assert_array_equal(y, x[::-1], strict=True)


def test_threads_share_an_engine_while_it_plans_new_shapes(device):
    operators = [Operator("com.example", "Scale", infer=lambda x: x, numpy=scale)]
    engine = outpace.compile(with_custom_node("Scale"), device=device, threads=1, operators=operators)

    def call(seed):
        x = noise(2 + seed % 11, 3, seed=seed)
        np.testing.assert_allclose(engine(x)[0], around_scale(x), rtol=1e-6)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(scaled_count(200))))


@pytest.mark.usefixtures("cpu_back_end")
def test_an_engine_keeps_its_operator_and_a_cycle_through_it_is_collected():
    class Owner:
        def __init__(self):
            operators = [Operator("com.example", "Scale", numpy=lambda x: x * self.factor)]
            self.engine = outpace.compile(with_custom_node("Scale"), device="cpu", operators=operators)
            self.factor = 4

    owner = Owner()
    gc.collect()
    np.testing.assert_allclose(owner.engine(noise(2, 3))[0], around_scale(noise(2, 3), 4), rtol=1e-6)
    reference = weakref.ref(owner)
    del owner
    gc.collect()
    assert reference() is None


def test_the_check_of_precision_runs_the_operator():
    if not outpace.is_available("cuda"):
        pytest.skip("fp16 needs a GPU")
    x = noise(128, 128)
    model = with_custom_node("Scale", factor=1e6)
    engine = outpace.compile(model, device="cuda", precision="fp16", samples=[x], operators=[SCALE])
    assert not any("not checked" in note or "diverges" in note for note in engine.notes)
    np.testing.assert_allclose(engine(x)[0], around_scale(x, 1e6), rtol=1e-2)


def test_a_pytorch_function_gets_tensors_on_the_device(device, torch):
    def double(x):
        assert x.device.type == device
        return x.mul_(2)

    operators = [Operator("com.example", "Scale", torch=double)]
    engine = outpace.compile(with_custom_node("Scale"), device=device, operators=operators)
    for x in (noise(500, 300), noise(0, 3)):
        np.testing.assert_allclose(engine(x)[0], around_scale(x), rtol=1e-6)
        for stream in [None, torch.cuda.Stream()] if device == "cuda" else [None]:
            with torch.cuda.stream(stream):
                (y,) = engine(torch.from_numpy(x).to(device))
                np.testing.assert_allclose(y.cpu().numpy(), around_scale(x), rtol=1e-6)


def test_a_cuda_function_fills_its_outputs_in_the_stream(torch):
    if not outpace.is_available("cuda"):
        pytest.skip("it needs a GPU")

    def launch(inputs, outputs, stream, *, factor):
        with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
            torch.mul(torch.from_dlpack(inputs[0]), factor, out=torch.as_tensor(outputs[0], device="cuda"))

    operators = [Operator("com.example", "Scale", cuda=launch)]
    engine = outpace.compile(with_custom_node("Scale", factor=3.0), device="cuda", operators=operators)
    x = noise(500, 300)
    np.testing.assert_allclose(engine(x)[0], around_scale(x, 3), rtol=1e-6)


def test_a_module_keeps_the_operators_that_it_was_compiled_with(device, torch):
    class Scaling(torch.nn.Module):
        def forward(self, x):
            return torch.onnx.ops.symbolic("com.example::Scale", [x], dtype=x.dtype, shape=x.shape, version=1)

    x = torch.from_numpy(noise(2, 3)).to(device)
    engine = outpace.compile(Scaling().eval(), x, operators=[Operator("com.example", "Scale", numpy=scale)])
    gc.collect()
    assert torch.equal(engine(x)[0], x * 2)
