"""Models that are small as files and beyond a limit, each with the words that its refusal must hold."""

import itertools

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node

REFUSED = {}
TERABYTES = [2**20, 2**20]


def refused(*words):
    def register(make):
        REFUSED[make.__name__] = (make, words)
        return make

    return register


def value(name, shape=None, dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def model_of(nodes, shape=(1,), /, functions=(), **constants):
    """From `x` to `y`."""
    weights = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    graph = helper.make_graph(nodes, "graph", [value("x", shape)], [value("y")], weights)
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("local", 1)]
    return helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=10)


def one_node(op_type, shape, *operands, **attributes):
    constants = {f"c{index}": operand for index, operand in enumerate(operands) if operand is not None}
    names = [f"c{index}" if operand is not None else "" for index, operand in enumerate(operands)]
    return model_of([make_node(op_type, ["x", *names], ["y"], **attributes)], shape, **constants)


# The protobuf library refuses to write what is nested deeply, so those models are put together as bytes.
def field(number, content):
    head, length = bytearray([number << 3 | 2]), len(content)
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    return bytes([*head, length]) + content


def with_graph(more):
    model = model_of([], true=True)
    graph = model.graph.SerializeToString() + more
    model.ClearField("graph")
    return model.SerializeToString() + field(7, graph)


def nested_branches(depth):
    """Negates `x` in the innermost of `depth` branches."""
    nodes = field(1, make_node("Neg", ["x"], [f"y{depth}"]).SerializeToString())
    other = helper.make_graph([], "other", [], [value("x")])
    for level in range(depth, 0, -1):
        graph = nodes + field(12, value(f"y{level}").SerializeToString())
        then = onnx.AttributeProto(name="then_branch", type=onnx.AttributeProto.GRAPH).SerializeToString()
        node = make_node("If", ["true"], [f"y{level - 1}" if level > 1 else "y"], else_branch=other)
        nodes = field(1, node.SerializeToString() + field(5, then + field(6, graph)))
    return with_graph(nodes)


def call(name, source="x", result="y"):
    return make_node(name, [source], [result], domain="local")


def function(name, nodes):
    return helper.make_function("local", name, ["x"], ["y"], nodes, [helper.make_opsetid("", 19)])


def nested_calls(depth, calls=1, innermost=None):
    """Each function calls the next `calls` times, and the last one negates."""
    names = ["x", *(f"v{index}" for index in range(1, calls)), "y"]
    functions = [
        function(f"f{level}", [call(f"f{level + 1}", *names[at : at + 2]) for at in range(calls)])
        for level in range(1, depth)
    ]
    functions.append(function(f"f{depth}", innermost or [make_node("Neg", ["x"], ["y"])]))
    return model_of([call("f1")], functions=functions)


def loop(trips, body, condition="going", source="x", result="y", level=0):
    """The body computes `after` from `before`, and its names end with the level."""
    graph = helper.make_graph(
        body,
        "body",
        [
            value(f"step{level}", [], TensorProto.INT64),
            value(f"going{level}", [], TensorProto.BOOL),
            value(f"before{level}"),
        ],
        [value(f"{condition}{level}", [], TensorProto.BOOL), value(f"after{level}")],
    )
    return make_node("Loop", [trips, "true", source], [result], body=graph)


def increment(level=0):
    return make_node("Add", [f"before{level}", "x"], [f"after{level}"])


@refused("nest more than 64 deep")
def deep_subgraphs():
    return nested_branches(2000)


@refused("nest more than 64 deep")
def deep_functions():
    return nested_calls(5000)


@refused("function 'f2' is recursive")
def recursive_functions():
    return nested_calls(3, innermost=[call("f2")])


@refused("recursive")
def recursion_through_an_attribute():
    branch = make_node("If", ["true"], ["y"])
    for name in ("then_branch", "else_branch"):
        branch.attribute.add(name=name, ref_attr_name="graph", type=onnx.AttributeProto.GRAPH)
    true = make_node("Constant", [], ["true"], value=numpy_helper.from_array(np.array(True)))
    graph = helper.make_graph([true, branch], "again", [], [value("y")])
    caller = make_node("f", ["x"], ["y"], domain="local", graph=graph)
    return model_of([caller], functions=[function("f", [true, branch])])


@refused("functions inlined", "1000000 nodes")
def functions_that_multiply():
    return nested_calls(60, calls=2)


@refused("names", "256 MiB")
def names_that_multiply():
    model = nested_calls(9, calls=2)
    model.graph.node[0].name = "n" * 2**20
    return model


@refused("1000000 nodes")
def too_many_nodes():
    return with_graph(field(1, b"") * 1_000_001)


@refused("2000000 tensors")
def too_many_declarations():
    return with_graph(field(13, b"") * 2_000_001)


@refused("cycle", "'y'")
def cycle():
    return model_of([make_node("Add", ["x", "z"], ["y"]), make_node("Neg", ["y"], ["z"])])


@refused("cycle")
def cycle_in_a_function():
    return nested_calls(2, innermost=[make_node("Add", ["x", "y"], ["y"])])


@refused("cycle")
def cycle_through_a_subgraph():
    return model_of([loop("trips", [make_node("Neg", ["y"], ["after0"])])], trips=2, true=True)


@refused("'x' has 65 axes", "at most 64")
def rank_of_an_input():
    return one_node("Neg", [1] * 65)


@refused("tensor 'c0' has 65 axes")
def rank_of_a_weight():
    model = one_node("Add", [1], np.ones(1, np.float32))
    model.graph.initializer[0].dims.extend([1] * 64)
    return model


@refused("Reshape", "50000 axes")
def rank_of_a_result():
    return one_node("Reshape", [1], [1] * 50_000)


@refused("Unsqueeze", "50000 axes")
def rank_by_unsqueezing():
    return one_node("Unsqueeze", [1], np.arange(50_000))


@refused("Reshape", "1073741824 numbers")
def rank_by_a_computed_shape():
    nodes = [make_node("Expand", ["one", "count"], ["shape"]), make_node("Reshape", ["x", "shape"], ["y"])]
    return model_of(nodes, one=1, count=[2**30])


@refused("too many elements", "2^48")
def overflowing_input():
    return one_node("Neg", [2**32, 2**32])


@refused("too many elements")
def overflowing_strides_of_an_empty_input():
    return one_node("Neg", [0, 2**40, 2**40])


@refused("impossible shape", "2^48")
def overflowing_weight():
    model = one_node("Add", [1], np.ones(1, np.float32))
    model.graph.initializer[0].dims[:] = [2**62, 4]
    return model


def overflowing(name, words, *arguments, **attributes):
    REFUSED[f"overflowing_{name}"] = (lambda: one_node(*arguments, **attributes), [arguments[0], *words])


IMAGE = [1, 1, 4, 4]
FILTER = np.ones([1, 1, 1, 1], np.float32)
overflowing("expansion", ["too many elements"], "Expand", [1], [2**40, 2**40])
overflowing("repeats", ["too many elements"], "Tile", [4], [2**62])
overflowing("pads", ["too many elements"], "Pad", [4], [2**63 - 1, 2**63 - 1])
overflowing("reflection", ["table", "2^28"], "Pad", [4], [2**40, 0], mode="reflect")
overflowing("scales", ["too many elements"], "Resize", [4], None, np.array([1e30], np.float32))
overflowing("sizes", ["table", "2^28"], "Resize", [4], None, None, [2**62])
overflowing("kernel", ["kernel", "2^30"], "MaxPool", IMAGE, kernel_shape=[2**62, 2**62])
overflowing("dilations", ["dilations", "2^30"], "Conv", IMAGE, FILTER, dilations=[2**62, 1])
overflowing("strides", ["too many elements"], "ConvTranspose", IMAGE, FILTER, strides=[2**30, 2**30])
overflowing("depth", ["too many elements"], "OneHot", [4], 2**62, np.array([0, 1], np.float32))
overflowing("block", ["parts", "100000"], "Col2Im", [1, 2**30, 1], [1, 2**30], [1, 2**30])


@refused("Concat", "too many elements")
def size_that_doubles():
    names = ["x", *(f"v{index}" for index in range(70)), "y"]
    return model_of([make_node("Concat", [a, a], [b], axis=0) for a, b in itertools.pairwise(names)])


@refused("SplitToSequence", "parts", "100000")
def long_sequence():
    nodes = [make_node("SplitToSequence", ["x"], ["parts"]), make_node("SequenceAt", ["parts", "at"], ["y"])]
    return model_of(nodes, [2**32], at=0)


def adding_sum_of(node, **constants):
    nodes = [node, make_node("ReduceSum", ["huge"], ["sum"]), make_node("Add", ["x", "sum"], ["y"])]
    return model_of(nodes, **constants)


@refused("ConstantOfShape", "4.00 TiB", "256.00 GiB")
def terabytes_of_a_fill():
    return adding_sum_of(make_node("ConstantOfShape", ["shape"], ["huge"]), shape=TERABYTES)


@refused("Tile", "4.00 TiB")
def terabytes_of_repeats():
    return adding_sum_of(make_node("Tile", ["row", "times"], ["huge"]), row=np.float32([1, 2]), times=[2**39])


@refused("Range", "4.00 TiB")
def terabytes_of_a_range():
    start, end, step = np.float32([0, 2**40, 1])
    return adding_sum_of(make_node("Range", ["a", "b", "c"], ["huge"]), a=start, b=end, c=step)


@refused("sparse tensor 'huge'", "4.00 TiB")
def terabytes_of_a_sparse_tensor():
    model = model_of([make_node("Add", ["x", "huge"], ["y"])])
    values, indices = numpy_helper.from_array(np.float32([1]), "huge"), numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, TERABYTES))
    return model


@refused("MatMul", "operations", "2^40")
def product_of_fills():
    model = adding_sum_of(make_node("MatMul", ["fill", "fill"], ["huge"]), shape=[2**14, 2**14])
    model.graph.node.insert(0, make_node("ConstantOfShape", ["shape"], ["fill"]))
    return model


@refused("Loop", "never ends")
def endless_loop():
    return model_of([loop("", [increment()])], true=True)


@refused("Loop", "may never end")
def loop_whose_condition_always_holds():
    body = [increment(), make_node("GreaterOrEqual", ["step0", "zero"], ["again0"])]
    return model_of([loop("", body, condition="again")], true=True, zero=0)


@refused("Loop", "loops around it", "1000000")
def loops_that_multiply():
    inner = loop("trips", [increment(1)], source="before0", result="after0", level=1)
    return model_of([loop("trips", [inner])], true=True, trips=100_000)


@refused("Loop", "operations", "4000000")
def long_loop_of_a_long_body():
    names = ["before0", *(f"v{index}" for index in range(100)), "after0"]
    body = [make_node("Sin", [a], [b]) for a, b in itertools.pairwise(names)]
    return model_of([loop("trips", body)], true=True, trips=500_000)


def with_external_data(location):
    model = one_node("Add", [1], np.ones(1, np.float32))
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.add(key="location", value=str(location))
    return model


def serialized(model):
    return model if isinstance(model, bytes) else model.SerializeToString()
