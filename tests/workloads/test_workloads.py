"""The benchmark workloads: right on the CPU and as other GPUs, and planned in few steps however spelled."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from exports import EXPORTS, export

MODELS = [(exporter, name) for exporter, names in EXPORTS.items() for name in names]
PRECISIONS = ["fp16", "tf32"]
OTHER_GPUS = [("t4", "fp32"), ("t4", "fp16"), ("a100", "fp16"), ("l4", "tf32")]

# Another spelling of the same network.
TWINS = {"deeplab_resnest101_sliced": "deeplab_resnest101", "east_1024_tf": "east_1024_dilated"}

# Lower a figure when a change saves steps.
MOST_STEPS = {
    "bert_base_b1": 87,  # one checks the tokens
    "deeplab_resnest101": 290,
    "east_1024_dilated": 61,
    "fastervit0": 141,
    "inception_v3": 82,
    "lenet": 7,
    "mobilenet_v3_b1": 82,
    "resnet50_b1": 56,
    "vit_b16_b8": 88,
}


@dataclass(frozen=True)
class Step:
    kind: str
    text: str

    def touches_the_interface(self) -> bool:
        return bool(re.search(r"^  (reads b\d+ \(input|writes b\d+ \(output),", self.text, re.MULTILINE))


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stderr + done.stdout


@cache
def plan_for_h100(program: Path, folder: Path, precision: str) -> list[Step]:
    text = run(
        program, "inspect", folder / "model.onnx", "--plan", "--target", "h100", "--precision", precision
    )
    steps = [Step(match[1], match[0]) for match in re.finditer(r"^step \d+: (\w+).*\n(?: .*\n)*", text, re.M)]
    assert text.splitlines()[-1].startswith(f"{len(steps)} steps")
    return steps


@pytest.fixture(scope="session")
def folders(pytestconfig: pytest.Config, build_folder: Path) -> dict[str, Path]:
    """Where each exporter's models are."""
    given = {exporter: pytestconfig.getoption(f"{exporter}_exports") for exporter in EXPORTS}
    wanted = {exporter: build_folder / "workloads" / exporter for exporter in EXPORTS if not given[exporter]}
    python = build_folder / "exporters/bin/python"
    if wanted and not python.exists():
        pytest.skip(f"PyTorch is missing; run tools/setup.sh exporters {build_folder}")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda exporter: export(exporter, python, wanted[exporter]), wanted))
    return given | wanted


@pytest.mark.parametrize(("exporter", "name"), MODELS)
def test_matches_pytorch_on_the_cpu(
    exporter: str, name: str, program: Path, folders: dict[str, Path]
) -> None:
    assert "PASS" in run(
        program, "verify", folders[exporter] / name, "--device", "cpu", "--tolerance", "1e-4"
    )


@pytest.mark.parametrize("name", [name for name in EXPORTS["legacy"] if name not in TWINS])
@pytest.mark.parametrize(("target", "precision"), OTHER_GPUS)
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_matches_pytorch_with_another_gpus_tactics(
    name, target, precision, device, program, folders, monkeypatch
) -> None:
    """Tuning also runs the tactics that lose, and notes any that differs from the others or fails."""
    monkeypatch.setenv("OUTPACE_TARGET", target)
    options = ["--device", device, "--precision", precision, "--no-diagnosis"]
    output = run(program, "verify", folders["legacy"] / name, *options)
    assert "PASS" in output
    assert not re.search("left out|disagree|slowly", output), output


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(("exporter", "name"), MODELS)
class TestPlan:
    @pytest.fixture
    def steps(
        self, exporter: str, name: str, precision: str, program: Path, folders: dict[str, Path]
    ) -> list[Step]:
        return plan_for_h100(program, folders[exporter] / name, precision)

    def test_copies_only_inputs_and_outputs(self, steps: list[Step]) -> None:
        copies = [step.text for step in steps if step.kind == "copy" and not step.touches_the_interface()]
        assert not copies, "".join(copies)

    def test_takes_no_more_steps_than_recorded(self, steps: list[Step], name: str) -> None:
        assert len(steps) <= MOST_STEPS[TWINS.get(name, name)]


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    ("exporter", "name"), [model for model in MODELS if model[0] != "legacy" or model[1] in TWINS]
)
def test_spelling_does_not_change_the_count_of_steps(
    exporter: str, name: str, precision: str, program: Path, folders: dict[str, Path]
) -> None:
    original = plan_for_h100(program, folders["legacy"] / TWINS.get(name, name), precision)
    assert len(plan_for_h100(program, folders[exporter] / name, precision)) == len(original)
