from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    default = Path(__file__).resolve().parents[1] / "build"
    parser.addoption("--build-folder", type=Path, default=default, help="holds bin/outpace")
    for exporter in ("legacy", "dynamo"):
        parser.addoption(f"--{exporter}-exports", type=Path, help="small workloads that are exported already")


@pytest.fixture(scope="session")
def build_folder(pytestconfig: pytest.Config) -> Path:
    return pytestconfig.getoption("build_folder").resolve()


@pytest.fixture(scope="session")
def program(build_folder: Path) -> Path:
    return build_folder / "bin/outpace"


@pytest.fixture(autouse=True)
def private_cache(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("OUTPACE_CACHE_DIR", str(tmp_path / "cache"))
