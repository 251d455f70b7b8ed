"""scikit-build-core's backend, which also fetches CUDA's headers if needed, and repairs the wheel."""

import os
import shutil
import tempfile
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

from repair_wheel import repair

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]


def has_header(name: str) -> bool:
    roots = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda", "/usr"]
    folders = [Path(root, "include") for root in roots if root]
    folders.append(Path(f"/usr/include/{os.uname().machine}-linux-gnu"))
    return any((folder / name).exists() for folder in folders)


def needs_cuda_headers() -> bool:
    has_driver = Path("/proc/driver/nvidia/version").exists() or shutil.which("nvidia-smi") is not None
    return has_driver and not all(map(has_header, ["nvrtc.h", "cublasLt.h", "cudnn.h"]))


def get_requires_for_build_wheel(config_settings: dict[str, str | list[str]] | None = None) -> list[str]:
    requirements = build.get_requires_for_build_wheel(config_settings)
    if needs_cuda_headers():
        lines = (Path(__file__).parents[1] / "requirements/cuda.txt").read_text().splitlines()
        requirements += [line for line in lines if line and not line.startswith("#")]
    return requirements


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str | list[str]] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        name = build.build_wheel(scratch, config_settings, metadata_directory)
        return repair(Path(scratch, name), Path(wheel_directory)).name
