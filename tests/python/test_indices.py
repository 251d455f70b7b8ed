"""Indices out of range are errors, and reach no memory outside their tensors."""

import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper

import outpace
from held_stream import held_stream
from index_models import CASES, IDS, TABLE, longs, look_up, subgraph, with_table
from small_models import FLOAT, model_of

BOOL, INT64 = TensorProto.BOOL, TensorProto.INT64
UNCHECKED = ["index-checks"]
node = helper.make_node


def build(model, device, **options):
    return outpace.compile(model, device=device, precision="fp32", tune=False, **options)


def fails(number, where="lookup", lowest=-10, highest=9):
    words = f"^node '{where}' .* {number} is out of range; it must be from {lowest} to {highest}"
    return pytest.raises(outpace.BadInputError, match=words)


def bad_numbers(case):
    dtype = case.inputs["indices"].dtype
    limits = np.iinfo(np.int32 if dtype.kind == "f" else dtype)
    # The last one is in range if it is cut to 32 bits.
    return [case.lowest - 1, case.highest + 1, limits.min, limits.max] + [2**32] * (dtype == np.int64)


@pytest.mark.parametrize("name", CASES)
def test_an_operator_takes_the_range_that_onnxruntime_takes(device, name):
    case = CASES[name]
    engine = build(case.model(), device)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    oracle = onnxruntime.InferenceSession(case.model().SerializeToString(), options)
    for number in bad_numbers(case):
        with fails(number, "the/node", case.lowest, case.highest):
            engine.run(case.feeds(number))
    for number in (case.lowest, case.highest):
        feeds = case.feeds(number)
        assert_allclose(engine.run(feeds)[0], oracle.run(None, feeds)[0], rtol=1e-4, atol=1e-5)
    for number in (case.lowest - 1, case.highest + 1):
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            oracle.run(None, case.feeds(number))


@pytest.mark.parametrize("name", [name for name in CASES if name != "grouped attention"])  # which has a cut
def test_a_constant_fails_the_build(device, name):
    case = CASES[name]
    with pytest.raises(outpace.InvalidModelError, match=f"the/node.* {case.highest + 1} is out of range"):
        build(case.model(case.highest + 1), device)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("gather", "tuples", "scatter"))])
def test_without_checks_a_gather_clamps_and_a_scatter_skips(device, name):
    case = CASES[name]
    engine = build(case.model(), device, disable=UNCHECKED)
    for number in bad_numbers(case):
        feeds = case.feeds(case.lowest if number < 0 else case.highest)
        if name.startswith("scatter"):
            feeds = case.feeds()
            feeds["updates"] = feeds["updates"].copy()
            neutral = {"add": 0, "mul": 1}.get(case.attributes.get("reduction"))
            target = {"scatter elements": (2, 2), "scatter tuples": (1, 1)}.get(name)
            last = -1 if name == "scatter rows" else (-1,) * feeds["updates"].ndim
            feeds["updates"][last] = feeds["data"][target] if target else neutral
        assert_array_equal(engine.run(case.feeds(number))[0], engine.run(feeds)[0])


def test_every_shape_and_a_saved_engine_are_checked(device, tmp_path):
    engine = outpace.compile(with_table([look_up()]), device=device, precision="fp32", shapes={"ids": [40]})
    engine.save(tmp_path / "saved.engine")
    for each in (engine, outpace.load(tmp_path / "saved.engine")):
        for count in (40, 1, 3, 300):
            ids = np.arange(count) % 10
            with fails(10):
                each(np.where(np.arange(count) == count // 2, 10, ids))
            assert_array_equal(each(ids)[0], TABLE[ids])
        assert each(longs())[0].shape == (0, 4)


def test_an_empty_table_has_no_valid_index(device):
    ports = [("table", FLOAT, ["rows", 4]), IDS]
    engine = build(model_of([look_up()], ports, [("rows", FLOAT, None)]), device)
    assert engine(TABLE[:0], longs())[0].shape == (0, 4)
    with pytest.raises(outpace.Error, match=r"lookup.*every index is out of range"):
        engine(TABLE[:0], longs(0))


def test_the_first_of_many_faults_is_named_and_none_is_left_over(device):
    steps = range(40)
    nodes = [node("Add", ["ids", f"offset{step}"], [f"ids{step}"]) for step in steps]
    nodes += [look_up(f"ids{step}", f"rows{step}", f"lookup{step}") for step in steps]
    nodes.append(node("Sum", [f"rows{step}" for step in steps], ["rows"]))
    offsets = {f"offset{step}": longs(step // 4, step % 4) for step in steps}
    engine = build(with_table(nodes, **offsets), device)
    for ids, first in [((1, 0), 36), ((0, 7), 3), ((5, 0), 20)]:
        with fails(10, f"lookup{first}"):
            engine(longs(*ids))
        assert_allclose(engine(longs(0, 0))[0], sum(TABLE[offset] for offset in offsets.values()), atol=1e-5)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "bad"),
    [
        ("Clip", [0, 9], {}, None),
        ("Clip", [0, 10], {}, 10),
        ("Max", [0], {}, 10),
        ("Min", [9], {}, -11),
        ("Mod", [10], {"fmod": 1}, None),
        ("Mod", [11], {"fmod": 1}, 10),
        ("Mul", [1], {}, 10),
    ],
)
def test_indices_that_are_surely_in_range_take_no_step(
    device, program, tmp_path, op_type, operands, attributes, bad
):
    constants = {f"operand{place}": np.int64(number) for place, number in enumerate(operands)}
    model = with_table(
        [node(op_type, ["ids", *constants], ["safer"], **attributes), look_up("safer")], **constants
    )
    onnx.save(model, tmp_path / "model.onnx")
    arguments = ["inspect", tmp_path / "model.onnx", "--plan", "--target", "h100", "--shape", "ids:2"]
    plan = subprocess.run([program, *arguments], capture_output=True, text=True, check=True).stdout
    assert plan.count("(faults, ") == (bad is not None)
    if bad is not None:
        with fails(bad):
            build(model, device)(longs(0, bad))


@pytest.mark.parametrize("heavy", [False, True])
def test_only_the_branch_that_is_taken_is_checked(device, heavy):
    def branch(ids, name):
        last = node("MatMul", [name, "identity"], ["out"]) if heavy else node("Identity", [name], ["out"])
        return subgraph([look_up(ids, name, name), last], [], [("out", FLOAT, None)])

    choice = node("If", ["first"], ["rows"], then_branch=branch("a", "then"), else_branch=branch("b", "else"))
    ports = [("first", BOOL, []), ("a", INT64, [2]), ("b", INT64, [2])]
    engine = build(with_table([choice], ports, identity=np.eye(4, dtype=np.float32)), device)
    good, bad = longs(1, 2), longs(1, 77)
    assert_array_equal(engine(True, good, bad)[0], TABLE[good])
    assert_array_equal(engine(False, bad, good)[0], TABLE[good])
    for first, name in [(True, "then"), (False, "else")]:
        with fails(77, name):
            engine(first, bad, bad)


@pytest.mark.parametrize("steps", [3, 200])
def test_every_step_of_a_scan_is_checked(device, steps):
    nodes = [look_up("id", "row"), node("Add", ["total", "row"], ["more"])]
    body = subgraph(nodes, [("total", FLOAT, [4]), ("id", INT64, [])], [("more", FLOAT, [4])])
    scan = node("Scan", ["zeros", "ids"], ["rows"], body=body, num_scan_inputs=1)
    engine = build(with_table([scan], zeros=np.zeros(4, np.float32)), device)
    ids = np.arange(steps) % 10
    for place in (0, steps // 2, steps - 1):
        with fails(-11):
            engine(np.where(np.arange(steps) == place, -11, ids))
        assert_allclose(engine(ids)[0], TABLE[ids].sum(0), rtol=1e-4, atol=1e-4)
    assert engine.counters.plans_built <= 4


def test_a_loop_may_not_count_past_its_table(device):
    nodes = [look_up("step", "row"), node("Identity", ["going"], ["still"])]
    body = subgraph(
        nodes, [("step", INT64, []), ("going", BOOL, [])], [("still", BOOL, []), ("row", FLOAT, [4])]
    )
    engine = build(
        with_table([node("Loop", ["count", ""], ["rows"], body=body)], [("count", INT64, [])]), device
    )
    with fails(10):
        engine(11)
    assert_array_equal(engine(10)[0], TABLE)


def test_a_call_that_fails_for_another_cause_leaves_no_fault_behind(cpu_back_end):
    nodes = [
        look_up("id", "row"),
        look_up("step", "other", "counted"),
        node("Sum", ["total", "row", "other"], ["more"]),
    ]
    ports = [("step", INT64, []), ("going", BOOL, []), ("total", FLOAT, [4])]
    body = subgraph(nodes, ports, [("going", BOOL, []), ("more", FLOAT, [4])])
    loop = node("Loop", ["count", "", "zeros"], ["rows"], body=body)
    ports = [("count", INT64, []), ("id", INT64, [])]
    engine = build(with_table([loop], ports, zeros=np.zeros(4, np.float32)), "cpu")
    with pytest.raises(outpace.BadInputError, match="out of range"):
        engine(11, 10)
    assert_allclose(engine(1, 2)[0], TABLE[0] + TABLE[2])


def test_a_position_in_a_sequence_is_checked(device):
    nodes = [
        node("SplitToSequence", ["table"], ["all"]),
        node("SequenceAt", ["all", "at"], ["rows"], "lookup"),
    ]
    engine = build(with_table(nodes, [("at", INT64, [])]), device)
    with fails(-11):
        engine(-11)
    assert_array_equal(engine(-10)[0], TABLE[:1])


def test_a_fault_is_reported_before_the_size_that_follows_from_it(device):
    nodes = [
        node("Gather", ["sizes", "ids"], ["shape"], "lookup"),
        node("Reshape", ["table", "shape"], ["flat"]),
    ]
    nodes.append(node("Gather", ["flat", "later"], ["rows"], "second"))
    model = with_table(nodes, [IDS, ("later", INT64, [])], sizes=longs(40, *[7] * 9))
    engine = build(model, device)
    for _ in range(2):  # a new path, and then a known one
        with fails(10):
            engine(longs(10), 0)
        with fails(40, "second", -40, 39):
            engine(longs(0), 40)
        assert engine(longs(0), 39)[0] == TABLE[-1, -1]


def test_a_float_that_does_not_fit_four_bits_is_refused_without_a_cut(device):
    nodes = [
        node("Cast", ["x"], ["narrow"], "it", to=TensorProto.INT4),
        node("Cast", ["narrow"], ["y"], to=FLOAT),
    ]
    engine = build(model_of(nodes, [("x", FLOAT, [2])], [("y", FLOAT, [2])]), device)
    for number in (8, -9, np.nan):
        with pytest.raises(outpace.UnsupportedError, match=r"node 'it'.*does not fit int4"):
            engine(np.float32([0, number]))
    assert_array_equal(engine(np.float32([-8.5, 7.5]))[0], [-8, 7])
    assert engine.counters.plans_built == 1


def test_commands_fail_for_given_inputs_and_not_for_generated_ones(device, program, tmp_path):
    nodes = [node("Add", ["ids", "offset"], ["moved"]), look_up("moved")]
    onnx.save(with_table(nodes, [("ids", INT64, [4])], offset=100), model := tmp_path / "model.onnx")
    np.save(tmp_path / "ids.npy", longs(-100, -100, -90, -100))

    def command(*arguments):
        return subprocess.run([program, *arguments, "--device", device], capture_output=True, text=True)

    given, quickly = ["--input", tmp_path / "ids.npy"], ["--duration", "0.01"]
    for arguments in (["run", model, "--output", tmp_path / "out"], ["bench", model, *quickly]):
        result = command(*arguments, *given)
        assert result.returncode == 2
        assert "node 'lookup' (Gather): index 10 is out of range" in result.stderr
    assert not (tmp_path / "out").exists()
    assert (
        command("run", model, "--output", tmp_path / "out", *given, "--disable", *UNCHECKED).returncode == 0
    )
    for arguments in (["verify", model], ["bench", model, *quickly], ["explain", model, *quickly]):
        result = command(*arguments)
        assert result.returncode == 0, result.stderr


@pytest.fixture
def on_gpu(torch):
    if not outpace.is_available("cuda"):
        pytest.skip("there is no GPU")
    engine = build(with_table([look_up()]), "cuda")
    good, longer, bad = (torch.tensor(ids, device="cuda") for ids in ([1, 2], [1, 2, 3], [1, 12]))
    for ids in (good, longer, good):
        engine(ids)
    engine.wait()
    return engine, good, longer, bad


def test_a_call_that_does_not_wait_fails_the_next_one(on_gpu, torch):
    engine, good, longer, bad = on_gpu
    for following in (good, longer, good.cpu()):
        engine(bad)
        torch.cuda.synchronize()
        with pytest.raises(outpace.BadInputError, match=r"^an earlier call.*index 12 is.*was not run"):
            engine(following)
        assert_array_equal(engine(following)[0].cpu(), TABLE[following.cpu()])
        engine.wait()


def test_a_fault_outlasts_the_calls_that_follow_it(on_gpu, torch):
    engine, good, _, bad = on_gpu
    with held_stream(torch):
        outputs = [engine(ids)[0] for ids in (bad, good, good)]
        assert not torch.cuda.current_stream().query()
    with pytest.raises(outpace.BadInputError, match=r"or an earlier one.*index 12 is"):
        engine.wait()
    assert_array_equal(outputs[2].cpu(), TABLE[[1, 2]])
    torch.cuda._sleep(200_000_000)  # so that there is something to wait for
    engine(bad)
    with fails(12):
        engine.wait()
    engine.wait()


def test_waiting_on_the_cpu_finds_nothing_left(cpu_back_end):
    engine = build(with_table([look_up()]), "cpu")
    engine.wait()
    with fails(10):
        engine(longs(10))
    engine.wait()
    assert_array_equal(engine(longs(9))[0], TABLE[9:])
