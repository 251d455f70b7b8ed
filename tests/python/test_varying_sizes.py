"""One plan serves many sizes, and ranges make those plans ahead."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from onnx.helper import make_node

import outpace
from sequence_models import (
    INT32,
    INT64,
    MICROSOFT,
    SPELLINGS,
    decoder,
    decoder_inputs,
    recurrent,
    with_microsoft,
)
from small_models import FLOAT, model_of, network, noise


def assert_shares_plans(model, feeds, device):
    """The calls are in one bucket, so the first makes all the plans."""
    engine = outpace.compile(model, device=device, precision="fp32")
    session = onnxruntime.InferenceSession(model.SerializeToString())
    plans = set()
    for feed in feeds:
        for actual, expected in zip(engine.run(feed), session.run(None, feed), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)
        plans.add(engine.counters.plans_built)
    assert len(plans) == 1


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_decoder_has_one_plan_for_tokens_and_one_for_prompts(spelling, device):
    model = decoder(spelling)
    assert_shares_plans(model, [decoder_inputs(2, 1, past) for past in (2, 3, 100, 255)], device)
    assert_shares_plans(model, [decoder_inputs(1, new, 0) for new in (2, 17, 31)], device)
    assert_shares_plans(model, [decoder_inputs(1, new, 300 + new) for new in (2, 17, 31)], device)


def test_grouped_attention_takes_a_ragged_batch(device):
    def feed(past):
        given = decoder_inputs(3, 1, past)
        given["mask"][1, -3:] = 0
        return given

    engine = outpace.compile(decoder("GroupQueryAttention"), device=device, precision="fp32")
    exact = outpace.compile(
        decoder("GroupQueryAttention"), device=device, precision="fp32", disable=["padding"]
    )
    for given in (feed(9), decoder_inputs(3, 1, 10), feed(11)):
        for actual, expected in zip(engine.run(given), exact.run(given), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-4, strict=True)


@pytest.mark.parametrize("op_type", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize("with_lengths", [False, True])
@pytest.mark.parametrize("times", [(9, 10), (145, 150, 159)])
def test_a_recurrent_layer_stops_at_the_live_length(op_type, with_lengths, times, device):
    def feed(time):
        lengths = {"lengths": np.array([time, 1, time - 2], np.int32)} if with_lengths else {}
        return {"x": noise(time, 3, 5), "first": noise(2, 3, 8, seed=1), **lengths}

    assert_shares_plans(recurrent(op_type, with_lengths), map(feed, times), device)


SEQUENCE = ("x", FLOAT, ["batch", "time", 32])
FLAGS = ("flags", INT32, ["batch", "time"])
POSITIONS = ("positions", INT64, ["batch", "time"])
OPERATORS = {
    "MultiHeadAttention": (
        make_node("MultiHeadAttention", ["x", "x", "x", "", "flags"], ["y"], domain=MICROSOFT, num_heads=2),
        FLAGS,
    ),
    "Attention of projections": (
        make_node(
            "Attention", ["x", "w", "b", "flags"], ["y"], domain=MICROSOFT, num_heads=2, unidirectional=1
        ),
        FLAGS,
    ),
    "causal Attention": (
        make_node("Attention", ["x", "x", "x"], ["y"], q_num_heads=2, kv_num_heads=2, is_causal=1),
        FLAGS,
    ),
    "RotaryEmbedding": (
        make_node("RotaryEmbedding", ["x", "t", "t", "positions"], ["y"], num_heads=2),
        POSITIONS,
    ),
    "Microsoft's RotaryEmbedding": (
        make_node("RotaryEmbedding", ["x", "positions", "t", "t"], ["y"], domain=MICROSOFT),
        POSITIONS,
    ),
    "Einsum": (make_node("Einsum", ["x", "x"], ["y"], equation="btc,btd->bcd"), FLAGS),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_on_sequences_ignore_the_padding(name, device):
    node, second = OPERATORS[name]
    constants = {"w": noise(32, 96) / 6, "b": noise(96), "t": noise(40, 8)}
    model = with_microsoft(model_of([node], [SEQUENCE, second], [("y", FLOAT, None)], constants, opset=23))

    def feed(time):
        steps = np.arange(time)[None].repeat(3, 0)
        return {
            "x": noise(3, time, 32),
            second[0]: steps if second is POSITIONS else (steps < time - 3).astype(np.int32),
        }

    assert_shares_plans(model, map(feed, (9, 11, 12)), device)


IMAGE_OPERATORS = {
    "a strided SAME convolution": make_node("Conv", ["x", "w"], ["y"], strides=[2, 2], auto_pad="SAME_UPPER"),
    "a pool that rounds up": make_node(
        "MaxPool", ["x"], ["y"], kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1
    ),
    "a mean without its pads": make_node("AveragePool", ["x"], ["y"], kernel_shape=[3, 3], pads=[1] * 4),
    "a fixed size": make_node("Resize", ["x", "", "", "size"], ["y"], mode="linear"),
    "aligned corners": make_node(
        "Resize", ["x", "", "scales"], ["y"], mode="linear", coordinate_transformation_mode="align_corners"
    ),
    "a fraction": make_node("Resize", ["x", "", "fractions"], ["y"]),
    "GroupNormalization": make_node("GroupNormalization", ["x", "gain", "gain"], ["y"], num_groups=2),
}


@pytest.mark.parametrize("name", IMAGE_OPERATORS)
def test_operators_on_images_serve_a_bucket(name, device):
    constants = {
        "w": noise(8, 4, 3, 3) / 6,
        "gain": noise(4),
        "size": np.int64([1, 4, 23, 7]),
        "scales": np.float32([1, 1, 2, 3]),
        "fractions": np.float32([1, 1, 0.75, 1.5]),
    }
    model = model_of(
        [IMAGE_OPERATORS[name]], [("x", FLOAT, [1, 4, "h", "w"])], [("y", FLOAT, None)], constants
    )
    assert_shares_plans(model, [{"x": noise(1, 4, *size)} for size in ((9, 13), (30, 16), (17, 14))], device)


def test_a_spectrogram_serves_a_bucket(device):
    node = make_node("STFT", ["x", "hop", "window"], ["y"])
    constants = {"hop": np.int64(3), "window": noise(8)}
    model = model_of([node], [("x", FLOAT, [1, "time", 1])], [("y", FLOAT, None)], constants)
    assert_shares_plans(model, [{"x": noise(1, time, 1)} for time in (8, 20, 31)], device)


def detector(count):
    """As torchvision's ends: a threshold, a test for whether anything is left, and suppression."""

    def branch(*nodes):
        return model_of(nodes, [], [(nodes[-1].output[0], INT64, None)]).graph

    suppression = branch(
        make_node("Unsqueeze", ["likely_boxes", "first"], ["batch_of_boxes"]),
        make_node("Reshape", ["likely_scores", "row"], ["batch_of_scores"]),
        make_node("NonMaxSuppression", ["batch_of_boxes", "batch_of_scores", "most", "half"], ["triples"]),
        make_node("Gather", ["triples", "two"], ["best"], axis=1),
    )
    nodes = [
        make_node("Greater", ["scores", "half"], ["is_likely"]),
        make_node("NonZero", ["is_likely"], ["places"]),
        make_node("Squeeze", ["places", "first"], ["likely"]),
        make_node("Gather", ["boxes", "likely"], ["likely_boxes"]),
        make_node("Gather", ["scores", "likely"], ["likely_scores"]),
        make_node("Size", ["likely"], ["count"]),
        make_node("Equal", ["count", "zero"], ["is_empty"]),
        make_node(
            "If",
            ["is_empty"],
            ["kept"],
            then_branch=branch(make_node("Identity", ["nothing"], ["none"])),
            else_branch=suppression,
        ),
        make_node("Gather", ["likely_boxes", "kept"], ["found"]),
    ]
    constants = {
        "half": np.float32(0.5),
        "first": np.int64([0]),
        "row": np.int64([1, 1, -1]),
        "most": np.int64([20]),
        "zero": np.int64(0),
        "two": np.int64(2),
        "nothing": np.int64([]),
    }
    inputs = [("boxes", FLOAT, [count, 4]), ("scores", FLOAT, [count])]
    return model_of(nodes, inputs, [("found", FLOAT, None)], constants)


@pytest.mark.parametrize("count", [50, "count"])
def test_a_detector_has_one_plan_for_any_number_of_boxes(count, device):
    feeds = [{"boxes": noise(50, 4, seed=seed), "scores": noise(50) / 9 + seed / 5} for seed in range(6)]
    assert_shares_plans(detector(count), feeds, device)


def test_a_detector_waits_for_the_device_once(program, tmp_path):
    (tmp_path / "model.onnx").write_bytes(detector(50).SerializeToString())
    assert len({cut["next_step"] for cut in report_of(program, tmp_path, "bench")["cuts"]}) == 1


def test_a_result_does_not_depend_on_the_sizes_that_ran_before(device):
    filters = {"first": noise(16, 3, 3, 3), "second": noise(16, 16, 3, 3) / 12}
    nodes = [make_node("Conv", ["x", "first"], ["a"]), make_node("Conv", ["a", "second"], ["y"])]
    model = model_of(nodes, [("x", FLOAT, [1, 3, "h", "w"])], [("y", FLOAT, None)], filters)
    fresh, used = (outpace.compile(model, device=device) for _ in range(2))
    used(noise(1, 3, 63, 64) * 3)
    used(np.full((1, 3, 62, 63), np.nan, np.float32))
    x = noise(1, 3, 35, 61)
    np.testing.assert_array_equal(used(x)[0], fresh(x)[0])


SIZES = [(1, 20, 20), (2, 37, 64), (3, 64, 64), (1, 70, 21), (3, 70, 70)]


def assert_is_ready(engine):
    before = engine.counters
    for batch, height, width in SIZES:
        assert engine(noise(batch, 3, height, width))[1].shape == (batch, 8, height, width)
    assert engine.counters == before


def test_no_size_in_a_range_is_planned_or_compiled(device, tmp_path):
    shapes = {"image": (range(1, 4), 3, range(20, 71), range(20, 71))}
    engine = outpace.compile(network(), device=device, shapes=shapes, cache=False)
    assert_is_ready(engine)
    engine.save(tmp_path / "saved.engine")
    loaded = outpace.load(tmp_path / "saved.engine", cache=False)
    assert loaded.counters.kernels_compiled == 0
    assert_is_ready(loaded)
    outside = noise(5, 3, 90, 7)
    np.testing.assert_array_equal(loaded(outside)[0], engine(outside)[0])


@pytest.mark.parametrize(
    "arguments",
    [
        ["build", "model.onnx", "--shape", "image:1..3x3x20..70x20..70", "-o", "saved.engine"],
        [
            "trtexec",
            "--onnx=model.onnx",
            "--minShapes=image:1x3x20x20",
            "--optShapes=image:2x3x32x32",
            "--maxShapes=image:3x3x70x70",
            "--saveEngine=saved.engine",
            "--skipInference",
        ],
    ],
)
def test_the_command_line_takes_ranges(arguments, program, tmp_path):
    (tmp_path / "model.onnx").write_bytes(network().SerializeToString())
    subprocess.run([program, *arguments], cwd=tmp_path, check=True)
    assert_is_ready(outpace.load(tmp_path / "saved.engine"))


def test_a_range_reaches_past_a_size_that_depends_on_data(device):
    nodes = [
        make_node("ReduceSum", ["durations"], ["total"], keepdims=0),
        make_node("Range", ["zero", "total", "one"], ["frames"]),
        make_node("Mul", ["frames", "frames"], ["y"]),
    ]
    model = model_of(
        nodes, [("durations", INT64, ["n"])], [("y", INT64, None)], {"zero": np.int64(0), "one": np.int64(1)}
    )
    engine = outpace.compile(model, device=device, shapes={"durations": (range(2, 41),)})
    before = engine.counters
    for count, each in ((2, 1), (17, 3), (39, 9), (40, 5)):
        np.testing.assert_array_equal(engine(np.full(count, each))[0], np.arange(count * each) ** 2)
    assert engine.counters == before


def test_a_range_whose_highest_extents_do_not_fit_one_another_still_builds(device):
    cache = (1, 2, range(41), 16)
    shapes = {
        "ids": (1, range(1, 9)),
        "mask": (1, range(1, 42)),
        "past_key_values.0.key": cache,
        "past_key_values.0.value": cache,
    }
    engine = outpace.compile(decoder("spelled out"), device=device, shapes=shapes)
    before = engine.counters
    for new, past in ((8, 0), (1, 8), (1, 40), (3, 20)):
        engine.run(decoder_inputs(1, new, past))
    assert engine.counters == before


def test_a_range_that_one_plan_cannot_serve_says_why(cpu_back_end):
    nodes = [make_node("Unique", ["x"], ["y"], "distinct")]
    engine = outpace.compile(
        model_of(nodes, [("x", FLOAT, ["n"])], [("y", FLOAT, None)]), device="cpu", shapes=(range(2, 9),)
    )
    assert "node 'distinct' (Unique)" in engine.notes[0]
    assert engine(np.float32([2, 1, 2]))[0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("extent", "complaint"), [(range(5, 5), "holds no extent"), (range(2, 5), "the model takes")]
)
def test_a_bad_range_is_refused(extent, complaint):
    with pytest.raises(outpace.BadInputError, match=complaint):
        outpace.compile(network(), shapes=(1, extent, 8, 8))


def test_plans_beyond_the_budget_are_dropped(cpu_back_end):
    def plans_for_two_rounds(**options):
        engine = outpace.compile(network(), device="cpu", disable=["padding"], **options)
        for size in 2 * list(range(4, 24)):
            engine(noise(1, 3, size, 4))
        return engine.counters.plans_built

    assert (plans_for_two_rounds(), plans_for_two_rounds(plan_memory=0)) == (20, 40)


def test_threads_that_meet_the_same_buckets_plan_each_once(device):
    shared, alone = (outpace.compile(network(), device=device) for _ in range(2))
    images = [noise(1, 3, size, 11) for size in range(5, 140, 7)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(shared, images))
    for image, result in zip(images, results, strict=True):
        np.testing.assert_array_equal(result[0], alone(image)[0])
    assert shared.counters.plans_built == alone.counters.plans_built


def report_of(program, folder, *arguments):
    subprocess.run(
        [program, *arguments, "model.onnx", "--duration", "0", "--json", "report.json"],
        cwd=folder,
        check=True,
    )
    return json.loads((folder / "report.json").read_text())


def test_bench_times_the_sizes_of_a_range_that_fit(program, tmp_path):
    nodes = [
        make_node("SpaceToDepth", ["x"], ["blocks"], blocksize=4),
        make_node("Hardmax", ["blocks"], ["y"]),
    ]
    model = model_of(nodes, [("x", FLOAT, ["n", 1, 4, "w"])], [("y", FLOAT, None)])
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    traffic = report_of(program, tmp_path, "bench", "--shape", "1..2x1x4x8..64")["traffic"]
    assert traffic["latency_ms"]["samples"] == 100
    assert "Hardmax" in traffic["obstacle"]


def test_explain_names_planning_where_samples_meet_new_buckets(program, tmp_path):
    (tmp_path / "model.onnx").write_bytes(network().SerializeToString())
    (tmp_path / "calls").mkdir()
    for index, height in enumerate((7, 8, 9, 70)):
        np.save(tmp_path / f"calls/{index}.npy", noise(1, 3, height, 7))
    assert report_of(program, tmp_path, "bench", "--samples", "calls")["traffic"]["first_meetings"] == 2
    findings = report_of(program, tmp_path, "explain", "--samples", "calls")["findings"]
    assert [each["text"][:12] for each in findings if each["kind"] == "planning"] == ["2 of 4 calls"]
