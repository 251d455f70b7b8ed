"""Exports the workloads that a folder lacks."""

import importlib.util
import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def is_exported(folder: Path) -> bool:
    return (folder / "model.onnx").exists() and (folder / "test_data_set_0/output_0.pb").exists()


def python_with_torch() -> str:
    if importlib.util.find_spec("torch"):
        return sys.executable
    subprocess.run([ROOT / "tools/setup.sh", "bench"], stdout=sys.stderr, check=True)
    return str(ROOT / ".venv/bin/python")


def export_missing(package: str, folder: Path, names: list[str], flags: list[str], timeout: float) -> None:
    """A workload that cannot be exported shows up later, as a failed measurement."""
    missing = [name for name in names if not is_exported(folder / name)]
    if not missing:
        return
    jobs = max(1, len(os.sched_getaffinity(0)) // 2)
    command = [python_with_torch(), "-m", package, str(folder.resolve()), *missing, f"--jobs={jobs}"]
    with subprocess.Popen(command + flags, cwd=ROOT / "bench", stdout=sys.stderr, process_group=0) as process:
        try:
            process.wait(timeout)
        except subprocess.TimeoutExpired:
            print(f"exporting took more than {timeout:.0f} s", file=sys.stderr)
        finally:
            if process.poll() is None:  # its children use the GPU too, and would disturb the timing
                os.killpg(process.pid, signal.SIGKILL)
