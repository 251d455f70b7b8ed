"""Too little memory, missing libraries, and other users of the GPU: on a mock driver, and on a real one."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest
from onnx import helper
from scenario_models import look_up

from small_models import FLOAT, model_of, noise

ROOT = Path(__file__).parents[2]


@pytest.fixture
def command(program, tmp_path):
    """model.onnx has a convolution and a product that are too large for a plain reduction."""
    nodes = [
        helper.make_node("Conv", ["x", "filters"], ["features"], pads=[1] * 4),
        helper.make_node("MatMul", ["features", "weights"], ["y"]),
    ]
    constants = {"filters": noise(64, 16, 3, 3), "weights": noise(64, 64)}
    for name, batch in (("model.onnx", 1), ("dynamic.onnx", "batch")):
        model = model_of(nodes, [("x", FLOAT, [batch, 16, 64, 64])], [("y", FLOAT, None)], constants)
        onnx.save(model, tmp_path / name)

    def run(line, status=0):
        done = subprocess.run([program, *line.split()], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return " ".join((done.stdout + done.stderr).split())

    return run


@pytest.fixture
def whole_gpu(driver, pytestconfig):
    if driver == "real" and not pytestconfig.getoption("fill_gpu"):
        pytest.skip("this takes all of the GPU's memory, so it needs --fill-gpu and no other test beside it")


class TestMemory:
    def test_too_large_a_shape_gives_its_size_and_leaves_the_engine_usable(self, driver, scenario):
        scenario("too_large_a_shape")

    def test_weights_that_do_not_fit_give_their_size(self, whole_gpu, driver, scenario, tmp_path):
        onnx.save(look_up(8 if driver == "mock" else 128), tmp_path / "look_up.onnx")
        scenario("weights_that_do_not_fit")

    def test_a_trial_that_does_not_fit_is_skipped_and_not_cached(self, whole_gpu, scenario):
        scenario("a_trial_that_does_not_fit")

    def test_memory_grows_without_its_margin_if_need_be(self, whole_gpu, scenario):
        scenario("memory_grows_without_its_margin")

    def test_any_allocation_may_fail_without_a_leak_or_harm_to_the_engine(self, mock_driver, scenario):
        scenario("each_allocation_fails_in_turn")

    def test_a_driver_without_pools_will_do(self, mock_driver, scenario):
        scenario("a_driver_without_pools")


def test_choices_from_the_whole_run_are_cached_and_saved(mock_driver, command, tmp_path, monkeypatch):
    def tactics(arguments):
        command(f"bench {arguments} --no-check --duration 0.01 --steps --json report.json --cache-dir cache")
        report = json.loads((tmp_path / "report.json").read_text())
        return [step["tactic"] for step in report["steps"]], report["steps_tuned"]

    monkeypatch.setenv("MOCK_SPEEDS_UP", "1")
    alone, tuned = tactics("model.onnx --disable whole-run-tuning")
    assert tuned > 0
    refined, tuned = tactics("model.onnx")
    assert refined != alone
    assert tuned == 0

    monkeypatch.delenv("MOCK_SPEEDS_UP")  # so that no runner-up would win again
    assert tactics("model.onnx") == (refined, 0)
    assert tactics("model.onnx --disable whole-run-tuning") == (alone, 0)
    command("build model.onnx -o model.engine --no-check --cache-dir cache")
    shutil.rmtree(tmp_path / "cache")
    assert tactics("model.engine") == (refined, 0)


class TestLibraries:
    @pytest.mark.parametrize("present", [(), ("cublasLt",)])
    def test_own_kernels_stand_in_and_the_missing_are_named(
        self, present, driver, command, libraries, monkeypatch
    ):
        if present and driver == "mock":
            pytest.skip("cuBLASLt needs a real driver")
        monkeypatch.setenv("OUTPACE_LIBRARY_PATH", libraries("nvrtc", *present))
        for model in ("model.onnx", "dynamic.onnx"):
            output = command(f"build {model} -o model.engine --device cuda --precision fp32")
            assert re.search("slowly, as cuDNN is missing.*pip install nvidia-cudnn-cu13", output)
            assert ("slowly, as cuBLASLt is missing" in output) == (not present)
        if driver == "real":
            assert "PASS" in command("verify model.onnx --device cuda --precision fp32")

    def test_nothing_is_said_where_own_kernels_cover_the_model(self, mock_driver, command):
        assert "missing" not in command("build model.onnx -o model.engine --device cuda --no-tune")

    def test_cudnn_without_cublas_is_left_out(self, driver, command, libraries, monkeypatch):
        monkeypatch.setenv("OUTPACE_LIBRARY_PATH", libraries("nvrtc", "cudnn"))
        assert "needs that cuBLASLt" in command(
            "build model.onnx -o model.engine --device cuda --precision fp32"
        )

    def test_only_building_needs_nvrtc(self, driver, command, libraries, monkeypatch):
        monkeypatch.setenv("OUTPACE_LIBRARY_PATH", libraries("nvrtc"))
        command("build model.onnx -o model.engine --device cuda --precision fp32")
        monkeypatch.setenv("OUTPACE_LIBRARY_PATH", libraries())
        assert "planned again" not in command("build model.engine -o copy.engine --device cuda --no-cache")
        assert "pip install 'nvidia-cuda-nvrtc" in command("build model.onnx -o copy.engine --device cuda", 3)

    def test_a_product_of_more_matrices_than_a_grid_has_rows(self, real_driver, scenario):
        scenario("a_product_of_very_many_matrices")


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("MOCK_DRIVER_VERSION", "12080", "supports CUDA 12.8, but Outpace needs 13.0; install"),
        ("MOCK_CAPABILITY", "61", "is older than Turing"),
        ("MOCK_INIT_RESULT", "3", "start method 'spawn'"),
    ],
)
def test_an_unusable_gpu_is_explained(
    setting, value, message, mock_driver, cpu_back_end, command, monkeypatch
):
    monkeypatch.setenv(setting, value)
    assert message in command("build model.onnx -o model.engine --device cuda", 3)
    assert message in command("build model.onnx -o model.engine --device auto")
    assert message in command("env")


def test_a_hidden_gpu_needs_no_note(mock_driver, cpu_back_end, command, monkeypatch):
    monkeypatch.setenv("MOCK_INIT_RESULT", "100")
    assert "GPU" not in command("build model.onnx -o model.engine --device auto")


def test_a_fatal_fault_asks_for_a_restart(mock_driver, scenario):
    scenario("a_fatal_fault")


def test_the_child_of_a_fork_is_told_why_it_has_no_gpu(driver, scenario):
    scenario("a_fork")


def test_a_profiler_gets_ranges_named_after_the_nodes(driver, command, build_folder, tmp_path, monkeypatch):
    listener = build_folder / "mock_driver/librange_listener.so"
    if not listener.exists():
        pytest.skip("this build has no NVTX")
    nodes = [
        helper.make_node("Mul", ["x", "x"], ["squares"], 'größe/"%s"'),
        helper.make_node("Relu", ["squares"], ["y"], "*/Relu"),
    ]
    onnx.save(model_of(nodes, [("x", FLOAT, [4, 8])], [("y", FLOAT, None)]), tmp_path / "named.onnx")
    monkeypatch.setenv("NVTX_INJECTION64_PATH", str(listener))
    assert 'push größe/"%s" + */Relu pop' in command("bench named.onnx --device cuda --duration 0.01")


class TestRecording:
    def test_it_is_repeated_if_spoiled(self, driver, scenario, tmp_path):
        source, plugin = Path(__file__).with_name("waiting_plugin.c"), tmp_path / "plugin.so"
        subprocess.run(["cc", "-shared", "-fPIC", f"-I{ROOT / 'include'}", source, "-o", plugin], check=True)
        scenario("a_spoiled_recording")

    def test_releasing_a_shared_output_spoils_none(self, real_driver, torch, scenario, monkeypatch):
        monkeypatch.setenv("OUTPACE_LOG", "1")
        assert "spoiled" not in scenario("shared_outputs_die_during_recordings")

    def test_pytorchs_own_is_not_spoiled(self, real_driver, torch, scenario):
        scenario("pytorch_records_meanwhile")


class TestStreams:
    def test_exports_waits_and_releases_follow_a_call_from_any_thread(self, mock_driver, scenario):
        scenario("streams_are_ordered_across_threads")

    def test_a_failed_call_leaves_nothing_in_a_stream_that_may_go(self, mock_driver, scenario):
        scenario("a_failed_call_leaves_nothing_in_its_stream")

    def test_a_wait_covers_a_context_that_another_thread_has_taken(self, mock_driver, scenario):
        scenario("a_wait_covers_a_context_in_other_hands")


def test_ctrl_c_still_wakes_python_after_nvrtc_has_run(driver, scenario):
    scenario("compiling_leaves_signals_alone")


def test_a_session_honours_or_refuses_the_options_of_gpu_providers(driver, scenario):
    scenario("provider_options")


class TestTargets:
    def test_an_engine_for_another_target_is_planned_again(self, mock_driver, command, monkeypatch):
        monkeypatch.setenv("OUTPACE_TARGET", "t4")
        assert "Mock GPU as Tesla T4 at fp32" in command("build model.onnx -o model.engine --device cuda")
        assert "needs an Ampere" in command(
            "build model.onnx -o other.engine --device cuda --precision bf16", 2
        )
        monkeypatch.setenv("OUTPACE_TARGET", "t5")
        assert "none of t4, a100" in command("build model.onnx -o other.engine --device cuda", 2)
        monkeypatch.delenv("OUTPACE_TARGET")
        assert "planned again" in command("build model.engine -o other.engine --device cuda")

    def test_each_has_its_own_precision_check(self, mock_driver, scenario):
        scenario("targets_share_no_results")
