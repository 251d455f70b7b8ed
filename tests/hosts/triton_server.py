"""The real Triton server, on loopback, with Outpace as its only back end."""

import contextlib
import importlib.util
import socket
import subprocess
import time
from pathlib import Path

import onnx
import pytest

import outpace

http = pytest.importorskip("tritonclient.http")


class Server:
    def __init__(self, repository, port):
        self.repository, self.port = repository, port
        self.clients = []

    def client(self):
        client = http.InferenceServerClient(f"127.0.0.1:{self.port}", network_timeout=120)
        self.clients.append(client)
        return client

    def load(self, name, model, config="", version=1):
        """`model` is an ONNX model or an engine."""
        folder = self.repository / name / str(version)
        folder.mkdir(parents=True)
        if isinstance(model, outpace.Engine):
            model.save(folder / "model.engine")
        else:
            onnx.save(model, folder / "model.onnx")
        (folder.parent / "config.pbtxt").write_text(f'backend: "outpace"\n{config}')
        self.client().load_model(name)


def infer(client, name, feed, output):
    inputs = [
        http.InferInput(key, array.shape, http.np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for key, array in feed.items()
    ]
    return client.infer(name, inputs).as_numpy(output)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serving(folder):
    if (package := importlib.util.find_spec("pytriton")) is None:
        pytest.skip("nvidia-pytriton is not installed")
    (folder / "models").mkdir()
    (folder / "backends").mkdir()
    (folder / "backends/outpace").symlink_to(Path(outpace.__file__).parent / "lib")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        server = Server(folder / "models", probe.getsockname()[1])
    command = [
        Path(package.submodule_search_locations[0], "tritonserver/bin/tritonserver"),
        f"--model-repository={server.repository}",
        f"--backend-directory={folder}/backends",
        f"--http-port={server.port}",
        *[
            "--http-address=127.0.0.1",
            "--allow-grpc=false",
            "--allow-metrics=false",
            "--model-control-mode=explicit",
        ],
    ]
    log = folder / "server.log"
    with log.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        try:
            while not is_listening(server.port):
                assert process.poll() is None, log.read_text()
                time.sleep(0.05)
            yield server
        finally:
            for client in server.clients:  # the server waits for open connections
                client.close()
            process.terminate()
    assert process.returncode == 0, log.read_text()
