"""Outputs that feed back into inputs, and stay on the device."""

import numpy as np
import pytest
from onnx.helper import make_node

import outpace
from sequence_models import BOOL, SPELLINGS, decoder, decoder_inputs, recurrent
from small_models import FLOAT, model_of, noise

KEYS, VALUES = "past_key_values.0.key", "past_key_values.0.value"


def fresh_inputs(batch, new, past):
    feed = decoder_inputs(batch, new, past, seed=past)
    return feed["ids"], feed["mask"]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("disable", [[], ["padding"]])
def test_a_state_gives_what_feeding_the_cache_back_does(spelling, disable, device):
    engine = outpace.compile(decoder(spelling), device=device, disable=disable)
    state = engine.state()
    assert ([port.name for port in state.inputs], [port.name for port in state.outputs]) == (
        ["ids", "mask"],
        ["y"],
    )
    for _ in range(2):
        cache = [np.zeros((1, 2, 0, 16), np.float32)] * 2
        for new in (1, 1, 1, 245, 1, 1, 5, 1, 1, 1, 1, 1):  # across the edge of a bucket
            inputs = fresh_inputs(1, new, cache[0].shape[2])
            expected, *cache = engine(*inputs, *cache)
            np.testing.assert_array_equal(state(*inputs)[0], expected)
        np.testing.assert_array_equal(state.read(VALUES), cache[1])
        state.reset()


def test_a_given_tensor_replaces_the_state_and_is_not_written_to(device):
    engine = outpace.compile(decoder("spelled out"), device=device)
    feed, state = decoder_inputs(2, 1, 9), engine.state()
    original = feed[KEYS].copy()
    state(*fresh_inputs(2, 3, 0))
    expected = engine.run(feed)
    np.testing.assert_array_equal(state.run(feed)[0], expected[0])
    np.testing.assert_array_equal(state.read(KEYS), expected[1])
    np.testing.assert_array_equal(feed[KEYS], original)


def test_a_call_that_fails_leaves_the_state_as_it_was(device):
    engine = outpace.compile(decoder("spelled out"), device=device)
    state, untroubled = engine.state(), engine.state()
    for each in (state, untroubled):
        each(*fresh_inputs(1, 5, 0))
        each(*fresh_inputs(1, 1, 5))
    with pytest.raises(outpace.BadInputError, match="out of range"):
        state(np.array([[50]]), np.ones((1, 7), np.int64))
    with pytest.raises(outpace.Error, match="Add"):
        state(*fresh_inputs(1, 1, 2))
    np.testing.assert_array_equal(state(*fresh_inputs(1, 1, 6))[0], untroubled(*fresh_inputs(1, 1, 6))[0])


def test_a_recurrent_state_starts_as_zeros(device):
    engine = outpace.compile(recurrent("GRU", direction="forward"), device=device, precision="fp32")
    x, state = noise(12, 3, 5), engine.state({"last": "first"})
    pieces = [state(piece)[0] for piece in np.split(x, [5, 6])]
    np.testing.assert_allclose(
        np.concatenate(pieces), engine(x, np.zeros((1, 3, 8), np.float32))[0], atol=1e-5
    )


def test_an_empty_output_leaves_its_part_of_the_state(device):
    """As a merged decoder's does for the encoder's keys, once it has computed them."""

    def branch(*nodes):
        return model_of(nodes, [], [(node.output[0], FLOAT, None) for node in nodes]).graph

    first = branch(make_node("Neg", ["x"], ["kept"]), make_node("ReduceSum", ["x"], ["first_sum"]))
    later = branch(
        make_node("Identity", ["nothing"], ["none"]), make_node("ReduceSum", ["past.x"], ["later_sum"])
    )
    node = make_node("If", ["is_cached"], ["present.x", "y"], then_branch=later, else_branch=first)
    inputs = [("is_cached", BOOL, [1]), ("x", FLOAT, [1, "n"]), ("past.x", FLOAT, [1, "m"])]
    model = model_of(
        [node], inputs, [("y", FLOAT, None), ("present.x", FLOAT, None)], {"nothing": noise(0, 1)}
    )
    state, x = outpace.compile(model, device=device).state(), np.ones((1, 37), np.float32)
    assert [state(np.array([is_cached]), x)[0].item() for is_cached in (False, True, True)] == [37, -37, -37]


@pytest.mark.parametrize(
    ("links", "complaint"),
    [
        (None, "Name the outputs"),
        ({"lats": "first"}, "Did you mean 'last'"),
        ({"last": "frist"}, "Did you mean 'first'"),
        ({"last": "lengths"}, "cannot feed"),
        ({"last": "first", "y": "first"}, "already"),
    ],
)
def test_bad_links_are_refused(links, complaint):
    with pytest.raises(outpace.BadInputError, match=complaint):
        outpace.compile(recurrent("GRU", with_lengths=True)).state(links)


def test_a_state_follows_the_calls_from_stream_to_stream(torch):
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    engine = outpace.compile(decoder("spelled out"), device="cuda")
    state, on_host, streams = engine.state(), engine.state(), [torch.cuda.Stream() for _ in range(2)]
    for past in range(8):
        inputs = fresh_inputs(1, 1, past)
        with torch.cuda.stream(streams[past // 2 % 2]):
            actual = state(*(torch.from_numpy(x).cuda() for x in inputs))[0].cpu()
        np.testing.assert_array_equal(actual, on_host(*inputs)[0])
