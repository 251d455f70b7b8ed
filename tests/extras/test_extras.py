import shutil
import subprocess

import onnx
import pytest

from small_models import network

# Ray probes the network as it starts, so it gets none. Its processes end with their own namespace.
ISOLATED = [
    *("unshare", "--map-root-user", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", 'ip link set lo up && hostname localhost && "$@"', "sh"),
]
# Ray's own limits are too short for a small, busy machine.
PATIENCE = {
    "RAY_raylet_start_wait_time_s": "300",
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_prestart_worker_first_driver": "0",
}


def test_ray(run_script, tmp_path, monkeypatch):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("a network namespace cannot be made here")
    monkeypatch.setenv("HOME", str(tmp_path))  # where Ray leaves files of its own
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    for name, value in PATIENCE.items():
        monkeypatch.setenv(name, value)
    onnx.save(network(), tmp_path / "model.onnx")
    run_script("ray", "in_ray.py", "test-ray", ISOLATED)


def test_tensorflow(run_script):
    run_script("tensorflow", "in_tensorflow.py", "test-models")
