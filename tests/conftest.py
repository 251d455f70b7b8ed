import importlib
import os
import sys
from pathlib import Path
from types import ModuleType

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    default = Path(__file__).resolve().parents[1] / "build"
    parser.addoption("--build-folder", type=Path, default=default, help="holds bin/outpace and python/")
    parser.addoption("--installed", action="store_true", help="test the installed package, not the build's")
    parser.addoption("--from-git", action="store_true", help="also install from git, which compiles anew")
    parser.addoption("--fill-gpu", action="store_true", help="also run tests that take all of its memory")
    parser.addoption("--real-models", choices=["hub", "seeded"], help="the weights of tests/real_models")
    for exporter in ("legacy", "dynamo"):
        parser.addoption(f"--{exporter}-exports", type=Path, help="small workloads that are exported already")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("numprocesses", None):
        # Workers inherit this. Idle OpenMP threads that spin would take the cores of the other workers.
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    if not config.getoption("installed"):
        folder = str(config.getoption("build_folder").resolve() / "python")
        sys.path.insert(0, folder)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))


@pytest.fixture(scope="session")
def build_folder(pytestconfig: pytest.Config) -> Path:
    return pytestconfig.getoption("build_folder").resolve()


@pytest.fixture(scope="session")
def program(build_folder: Path) -> Path:
    return build_folder / "bin/outpace"


@pytest.fixture(autouse=True)
def private_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("OUTPACE_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(params=["cpu", "cuda"])
def device(request: pytest.FixtureRequest) -> str:
    if not importlib.import_module("outpace").is_available(request.param):
        pytest.skip(f"the device {request.param} cannot be used here")
    return request.param


@pytest.fixture
def cpu_back_end() -> None:
    if not importlib.import_module("outpace").is_available("cpu"):
        pytest.skip("this build has no CPU back end")


@pytest.fixture
def provider() -> ModuleType:
    outpace = importlib.import_module("outpace")
    try:
        outpace.provider.register()
    except outpace.UnsupportedError as error:
        pytest.skip(str(error))
    return outpace.provider


@pytest.fixture
def provider_session(provider: ModuleType, device: str):
    """Makes an onnxruntime session on Outpace's provider. `config` holds session options by their keys."""
    onnxruntime = importlib.import_module("onnxruntime")
    ours = [one for one in onnxruntime.get_ep_devices() if one.ep_name == provider.NAME]
    chosen = next(one for one in ours if one.ep_metadata["device"].startswith(device))

    def make(model, config=None, **options):
        settings = onnxruntime.SessionOptions()
        settings.add_provider_for_devices([chosen], {"precision": "fp32", **options})
        for key, value in (config or {}).items():
            settings.add_session_config_entry(key, value)
        source = model if isinstance(model, Path) else model.SerializeToString()
        return onnxruntime.InferenceSession(source, settings, enable_fallback=False)

    return make


@pytest.fixture(scope="session")
def torch(build_folder: Path) -> ModuleType:
    """PyTorch from this environment, or else from the one that `make test` exports the workloads in."""
    sys.path.extend(map(str, build_folder.glob("exporters/lib/python3*/site-packages")))
    return pytest.importorskip("torch")


@pytest.fixture(scope="session")
def exporter(torch: ModuleType) -> None:
    pytest.importorskip("onnxscript")
