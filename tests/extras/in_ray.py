"""Starts a local Ray, in a folder with model.onnx. Only test_extras.py runs it, in a namespace."""

import json
import os
import signal
import socket
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path
from unittest import mock

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import outpace
from pages import run_snippets

if [name for _, name in socket.if_nameindex()] != ["lo"] or os.environ.get("RAY_USAGE_STATS_ENABLED") != "0":
    sys.exit("Ray is started only where there is nothing but loopback, and with usage statistics off.")

import ray
from ray import serve
from ray.cluster_utils import Cluster

from outpace.ray import Predictor, deployment

BATCH, BATCHES = 4, 12
FOLDER = Path.cwd()
MODEL = Path("model.onnx").read_bytes()
IMAGES = np.random.default_rng(0).standard_normal((BATCH * BATCHES, 3, 8, 8), np.float32)
ENGINE = outpace.compile(MODEL, device="cpu", threads=1)


class Witnessed(Predictor):
    """Waits until two workers have a batch. The first to see the row `fatal` is killed in mid-batch."""

    def __init__(self, folder, fatal):
        super().__init__(MODEL, columns={"image": "pixels"})
        self.folder, self.fatal = folder, fatal

    def __call__(self, batch):
        (self.folder / f"{os.getpid()}.worker").touch()
        while len(list(self.folder.glob("*.worker"))) < 2:
            time.sleep(0.05)
        if self.fatal in batch["id"] and not (killed := self.folder / "killed").exists():
            killed.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__call__(batch) | {"worker": np.full(len(batch["id"]), os.getpid())}


def check_job(fatal):
    folder = Path(tempfile.mkdtemp(dir=FOLDER))
    rows = [{"id": number, "pixels": image} for number, image in enumerate(IMAGES)]
    job = ray.data.from_items(rows, override_num_blocks=BATCHES).map_batches(
        Witnessed,
        fn_constructor_args=(folder, fatal),
        batch_size=BATCH,
        compute=ray.data.ActorPoolStrategy(size=2),
    )
    results = sorted(job.take_all(), key=lambda row: row["id"])
    assert [row["id"] for row in results] == list(range(len(IMAGES)))
    assert set(results[0]) == {"id", "scores", "features", "worker"}
    assert len({row["worker"] for row in results}) >= 2
    assert (folder / "killed").exists() == (fatal >= 0)
    expected = [ENGINE(batch) for batch in np.split(IMAGES, BATCHES)]
    for name, parts in zip(("scores", "features"), zip(*expected, strict=True), strict=True):
        assert_array_equal([row[name] for row in results], np.concatenate(parts))


def post(body):
    request = urllib.request.Request("http://127.0.0.1:8000/", body.encode())
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def check_serving():
    """A batch waits far longer than the test may take, so only one that fills up is answered."""
    requests = [IMAGES[:1], IMAGES[1:3], IMAGES[3:4, :, :5], IMAGES[4:5, :2]]
    handle = serve.run(deployment(MODEL, max_batch_size=len(requests), batch_wait_timeout_s=3600))
    *good, bad = [handle.predict.remote({"image": image}) for image in requests]
    for response, image in zip(good, requests, strict=False):
        assert_allclose(response.result(timeout_s=120)["features"], ENGINE(image)[1], rtol=1e-5, atol=1e-5)
    with np.testing.assert_raises_regex(outpace.BadInputError, "image"):
        bad.result()


def check_http():
    status, outputs = post(json.dumps({"image": IMAGES[:2].tolist()}))
    assert status == 200
    assert_allclose(outputs["scores"], ENGINE(IMAGES[:2])[0], rtol=1e-5, atol=1e-6)
    for body, complaint in (
        ("{", "Expecting"),
        ("[]", "by name"),
        ('{"picture": [1]}', "'image' is missing"),
    ):
        status, answer = post(body)
        assert status == 400 and complaint in answer["error"]


def check_a_replica_for_each_gpu():
    with mock.patch("ray.cluster_resources", return_value={"GPU": 3.0}):
        chosen = deployment(MODEL)._bound_deployment
    assert (chosen.num_replicas, chosen.ray_actor_options["num_gpus"]) == (3, 1)


with tempfile.TemporaryDirectory() as logs:
    os.environ["RAY_TMPDIR"] = logs
    # Without given ports, a node waits only a few seconds for its agents to choose theirs.
    agents = (
        "metrics_agent_port",
        "metrics_export_port",
        "dashboard_agent_listen_port",
        "runtime_env_agent_port",
    )
    ports = {name: 7000 + number for number, name in enumerate(agents)}
    node = {"num_cpus": 4, "num_gpus": 0, "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=node | ports)
    try:
        ray.init(cluster.address)
        check_job(fatal=-1)
        check_job(fatal=len(IMAGES) // 2)
        check_serving()
        with mock.patch("ray.init"):
            run_snippets("ray.md")
        check_http()
        check_a_replica_for_each_gpu()
    finally:
        ray.shutdown()
        cluster.shutdown()
