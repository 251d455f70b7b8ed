"""Outpace as a back end of Triton."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import outpace
from small_models import FLOAT, model_of, noise
from triton_server import http, infer, serving

TABLE = noise(50, 4)
PATIENT = "dynamic_batching { max_queue_delay_microseconds: 200000 }"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OUTPACE_CACHE_DIR", str(folder / "cache"))
        with serving(folder) as running:
            yield running


@pytest.fixture
def load(server, device, request):
    """Loads a model under the test's name, and returns that name."""
    name = "".join(filter(str.isalnum, request.node.name))

    def load_model(model, config="", version=1, instances=1):
        kind = "KIND_CPU" if device == "cpu" else "KIND_GPU"
        server.load(name, model, f"instance_group {{ kind: {kind} count: {instances} }}\n{config}", version)
        return name

    return load_model


def look_up(table=TABLE, first="batch"):
    nodes = [make_node("Gather", ["table", "ids"], ["rows"]), make_node("CumSum", ["rows", "axis"], ["sums"])]
    inputs, outputs = [("ids", TensorProto.INT64, [first, "length"])], [("sums", FLOAT, [first, "length", 4])]
    return model_of(nodes, inputs, outputs, {"table": table, "axis": np.array(1)})


def ask(server, name, ids):
    return infer(server.client(), name, {"ids": np.array(ids)}, "sums")


def expect_sums(result, ids, table=TABLE):
    np.testing.assert_allclose(result, table[np.array(ids)].cumsum(1), atol=1e-5)


@pytest.mark.parametrize(("first", "most", "dims"), [("batch_size", 32, [-1]), ("time", 0, [-1, -1])])
def test_completes_the_configuration(server, load, first, most, dims):
    name = load(look_up(first=first))
    config = server.client().get_model_config(name)
    assert (config["max_batch_size"], "dynamic_batching" in config) == (most, most > 0)
    assert [(one["name"], one["data_type"], one["dims"]) for one in config["input"]] == [
        ("ids", "TYPE_INT64", dims)
    ]
    expect_sums(ask(server, name, [[1, 2], [3, 4]]), [[1, 2], [3, 4]])


def test_serves_scalars_from_an_engine_file(server, load, device):
    model = model_of([make_node("Neg", ["x"], ["y"])], [("x", FLOAT, [])], [("y", FLOAT, [])])
    name = load(outpace.compile(model, device=device))
    assert infer(server.client(), name, {"x": np.float32([2])}, "y") == [-2]


def test_joins_requests_of_which_a_bad_one_fails_alone(server, load):
    name = load(look_up(), PATIENT)
    requests = [[[1, 2]], [[3, 4], [5, 6]], [[7, 8]], [[9, 10, 11]]]
    with ThreadPoolExecutor(5) as pool:
        for answer, ids in zip(
            list(pool.map(lambda ids: ask(server, name, ids), requests)), requests, strict=True
        ):
            expect_sums(answer, ids)
        (counts,) = server.client().get_inference_statistics(name)["model_stats"]
        assert counts["inference_count"] == 5 and counts["execution_count"] < 4
        answers = [pool.submit(ask, server, name, ids) for ids in [[[0, 99]], *requests]]
    with pytest.raises(http.InferenceServerException, match="99"):
        answers[0].result()
    for answer, ids in zip(answers[1:], requests, strict=True):
        expect_sums(answer.result(), ids)


def test_instances_serve_through_a_reload(server, load):
    name = load(look_up(), instances=2)

    def client(seed):
        random, own = np.random.default_rng(seed), server.client()
        for _ in range(50):
            ids = random.integers(0, 50, random.integers(1, 4, 2))
            expect_sums(np.abs(infer(own, name, {"ids": ids}, "sums")) * np.sign(TABLE[ids].cumsum(1)), ids)

    with ThreadPoolExecutor(4) as pool:
        clients = [pool.submit(client, seed) for seed in range(4)]
        load(look_up(-TABLE), version=2, instances=2)
    assert [one.exception() for one in clients] == [None] * 4
    expect_sums(ask(server, name, [[1, 2]]), [[1, 2]], -TABLE)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_tensors_stay_in_gpu_memory(server, load):
    shared = pytest.importorskip("tritonclient.utils.cuda_shared_memory")
    name, client, ids = load(look_up()), server.client(), np.array([[1, 2, 3]])
    given, result = http.InferInput("ids", ids.shape, "INT64"), http.InferRequestedOutput("sums")
    regions = {}
    for tensor, size in ((given, 24), (result, 48)):
        region = regions[tensor.name()] = shared.create_shared_memory_region(tensor.name(), size, 0)
        client.register_cuda_shared_memory(tensor.name(), shared.get_raw_handle(region), 0, size)
        tensor.set_shared_memory(tensor.name(), size)
    shared.set_shared_memory_region(regions["ids"], [ids])
    client.infer(name, [given], outputs=[result])
    expect_sums(shared.get_contents_as_numpy(regions["sums"], np.float32, [1, 3, 4]), ids)
    client.unregister_cuda_shared_memory()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('parameters { key: "speed" value { string_value: "1" } }', "no option 'speed'"),
        ('input { name: "ids" data_type: TYPE_FP32 dims: [-1, -1] }', "is TYPE_INT64, not TYPE_FP32"),
        ('output { name: "sum" data_type: TYPE_FP32 dims: [-1] }', "no output 'sum'"),
    ],
    ids=["option", "type", "name"],
)
def test_a_wrong_configuration_is_refused(load, config, cause):
    with pytest.raises(http.InferenceServerException, match=cause):
        load(look_up(), config)
