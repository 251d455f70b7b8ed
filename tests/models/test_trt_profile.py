"""`outpace explain --trt-profile` on layer names in the forms of TensorRT 7, 8 and 10."""

import json
import subprocess
from collections import Counter

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

WEIGHTS = {
    "w": np.ones((8, 8, 1, 1), np.float32),
    "m": np.ones((16, 16), np.float32),
    "zero": np.array(0, np.float32),
    "first": np.array([0]),
    "pads": np.array([0, 0, 1, 1, 0, 0, 1, 1]),
}
TO_LAST, TO_FIRST = {"perm": [0, 2, 3, 1]}, {"perm": [0, 3, 1, 2]}


def chain(*steps):
    """Each step is a name that ends in its operator, then further inputs or attributes."""
    nodes, value = [], "x"
    for name, *rest in steps:
        op_type = name.split("/")[-1].split("_")[0]
        inputs = [part for part in rest if isinstance(part, str)]
        attributes = next((part for part in rest if isinstance(part, dict)), {})
        outputs = [f"{name}_output_{index}" for index in range(2 if op_type == "Split" else 1)]
        nodes.append(helper.make_node(op_type, [value, *inputs], outputs, name, **attributes))
        value = outputs[0]
    return nodes


NETWORK = chain(
    ("/a.0/Conv", "w"),
    ("32/Relu",),
    ("/b/Conv", "w"),
    ("/b/Sigmoid",),
    ("/c/MatMul", "m"),
    ("/c/Softmax",),
    ("/c/MatMul_1", "m"),
    ("/d/Split", {"axis": 1}),
    ("/d/Concat", "/d/Split_output_1", {"axis": 2}),
    ("/d/Tanh",),
)
NETWORK[1].output[0] = NETWORK[2].input[0] = "32"


class Model:
    def __init__(self, program, folder, nodes, value_info=()):
        self.program, self.folder, self.path = program, folder, folder / "model.onnx"
        graph = helper.make_graph(
            nodes,
            "model",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, [2, 8, 16, 16])],
            [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)],
            [numpy_helper.from_array(array, name) for name, array in WEIGHTS.items()],
            value_info=value_info,
        )
        onnx.save(
            helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), self.path
        )

    def run(self, command, *options):
        done = subprocess.run([self.program, command, self.path, *options], capture_output=True, check=False)
        assert done.returncode == 0, done.stderr

    def explain(self, *options):
        self.run("explain", "--json", self.folder / "report.json", *options)
        return json.loads((self.folder / "report.json").read_text())

    def explain_profile(self, times):
        layers = [{"name": name, "averageMs": ms} for name, ms in times.items()]
        (self.folder / "profile.json").write_text(json.dumps([{"count": 9}, *layers]))
        return self.explain("--trt-profile", self.folder / "profile.json")


@pytest.mark.parametrize(
    ("layer", "is_reformat", "nodes"),
    [
        (
            "/b/Conv + PWN(PWN(w_clone_2 + (Unnamed Layer* 32) [Shuffle]), /b/Sigmoid)",
            False,
            "/b/Conv /b/Sigmoid",
        ),
        ("/b/Conv || /c/MatMul output reformatter 0", True, "/b/Conv /c/MatMul"),
        ("Reformatting CopyNode for Output Tensor 0 to /b/Conv", True, "/b/Conv"),
        ("/b/Conv (32, 32, 3)", False, "/b/Conv"),
        ("2-layer MLP: /b/Conv -> /c/MatMul", False, "/b/Conv /b/Sigmoid /c/MatMul"),
        ("{/b/Conv,/b/Sigmoid}", False, "/b/Conv /b/Sigmoid"),
        ("/d/Split_7", False, "/d/Split"),
        ("/d/Split_output_1 copy", True, "/d/Concat"),
        ("Reformatting CopyNode for Output Tensor 0 to reshape_after_/c/MatMul", True, "/c/MatMul"),
        ("32 copy finish", True, "32/Relu"),
        ("copied_squeeze_after_/c/MatMul", True, "/c/MatMul"),
        ("/c/MatMul + unsqueeze_node_after_m + (Unnamed Layer* 4) [Shuffle]", False, "/c/MatMul"),
        ("{ForeignNode[m[Constant].../b/Sigmoid]}", False, "32/Relu /b/Conv /b/Sigmoid"),
        ("{ForeignNode[/d/Split...(Unnamed Layer* 32) [Shuffle]]}", False, "/d/Split /d/Concat"),
        ("/b/Conv_U3_myl0_2", False, "/b/Conv"),
        ("__myl_CorrRelu_myl0_1", False, "32/Relu /b/Conv"),
        ("__myl_FcNegExpAddDiv_myl0_1", False, "/b/Sigmoid /c/MatMul"),
        ("__myl_MaxrSubExpSumDiv_myl0_9", False, "/c/Softmax"),
        ("__myl_SliCon_myl0_9", False, "/d/Split /d/Concat"),
        ("_gemm_mha_v2_myl0_17", False, "/c/MatMul /c/Softmax /c/MatMul_1"),
        ("__myl_Move_myl0_0", True, ""),
        ("__mye324_0_myl0_0", False, ""),
        ("(Unnamed Layer* 32) [Shuffle]", False, ""),
        ("(Unnamed Layer* 32", False, ""),
    ],
)
def test_a_layer_is_mapped_or_listed(program, tmp_path, layer, is_reformat, nodes):
    report = Model(program, tmp_path, NETWORK).explain_profile(
        {"/a_0/Conv_myl0_0": 1, layer: 1, "/d/Tanh": 1}
    )
    step = report["steps"][1]
    assert step["nodes"] == nodes.split()
    assert (step["kind"] == "reformat") == is_reformat
    assert report["unmapped"] == ([] if nodes else [layer])


def test_a_softmax_in_two_kernels_belongs_to_both(program, tmp_path):
    layers = ["/c/MatMul", "__myl_MaxSubExpSum_myl0_3", "__myl_Div_myl0_4", "/c/MatMul_1"]
    report = Model(program, tmp_path, NETWORK).explain_profile(dict.fromkeys(layers, 1))
    assert [step["nodes"] for step in report["steps"][1:3]] == [["/c/Softmax"]] * 2


def test_it_promises_what_simplify_removes(program, tmp_path):
    nodes = chain(
        ("/folded/Pad", "pads"),
        ("/a/Conv", "w"),
        ("/a/Transpose", TO_LAST),
        ("/a/Softmax",),
        ("/b/Transpose", TO_FIRST),
        ("/b/Conv", "w"),
        ("/merged/Transpose", TO_LAST),
        ("/c/Relu",),
        ("/c/Transpose", TO_LAST),
        ("/kept/Pad", "pads"),
        ("/short/ReduceSum", "first", {"keepdims": 0}),
        ("/kept/ReduceMax", {"axes": [1]}),
    )
    model = Model(program, tmp_path, nodes)
    report = model.explain_profile({node.name: 0.01 if node.op_type == "Conv" else 1 for node in nodes})
    promised = {
        name
        for finding in report["findings"]
        if "'outpace simplify' removes" in finding["remedy"]
        for name in finding["nodes"]
    }
    assert {
        "/folded/Pad",
        "/a/Transpose",
        "/b/Transpose",
        "/merged/Transpose",
        "/short/ReduceSum",
    } == promised
    model.run("simplify", "-o", tmp_path / "simple.onnx")
    left = Counter(node.op_type for node in onnx.load(tmp_path / "simple.onnx").graph.node)
    assert Counter(node.op_type for node in nodes) - left == Counter(name.split("/")[-1] for name in promised)


# The comparison reaches the output only through a count.
COUNTING = chain(
    ("/a/Conv", "w"),
    ("/a/Greater", "zero"),
    ("/a/NonZero",),
    ("/b/Shape",),
    ("/b/ConstantOfShape",),
    ("/b/Add", "peak"),
)
COUNTING.insert(0, helper.make_node("ReduceMax", ["x"], ["peak"], "/c/ReduceMax", keepdims=0))


def test_steps_that_only_count_are_named(program, tmp_path):
    report = Model(program, tmp_path, COUNTING).explain("--device", "cpu", "--duration", "0.01")
    named = {name for step in report["steps"] for name in step["nodes"]}
    assert {"/a/Conv", "/a/Greater", "/a/NonZero"} <= named


def test_layers_after_a_read_are_mapped(program, tmp_path):
    layers = {"/a/Conv": 1, "/a/NonZero": 1, "PWN(/b/Add)": 1}
    report = Model(program, tmp_path, COUNTING).explain_profile(layers)
    assert report["unmapped"] == []
    assert all(step["bytes"] > 0 for step in report["steps"])


@pytest.mark.parametrize("declared", [False, True])
def test_plugins_are_mapped_and_never_blamed(program, tmp_path, declared):
    nodes = chain(("/a/Conv", "w"), ("/b/Warp",), ("/c/Conv", "w"))
    result = helper.make_tensor_value_info(nodes[1].output[0], TensorProto.FLOAT, [2, 8, 16, 16])
    model = Model(program, tmp_path, nodes, [result] * declared)
    report = model.explain_profile({"/a/Conv": 1, "/b/Warp": 50, "/c/Conv": 1})
    assert report["unmapped"] == []
    flops = {step["nodes"][0]: step["flops"] for step in report["steps"]}
    one_conv = 2 * 2 * 8 * 8 * 16 * 16
    assert flops == {"/a/Conv": one_conv, "/b/Warp": 0, "/c/Conv": one_conv * declared}
    assert all("/b/Warp" not in finding["nodes"] for finding in report["findings"])
