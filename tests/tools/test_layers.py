import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "tools/layers.py"


@pytest.mark.parametrize(
    ("source", "header", "complaint"),
    [
        ("src/plan/a.cpp", '"base/error.h"', None),
        ("src/cuda/libraries/a.cpp", "<cudnn.h>", None),
        ("src/ir/a.cpp", '"plan/plan.h"', "src/ir may not include plan/plan.h"),
        ("src/onnx/format/a.h", '"../../plan/plan.h"', "src/onnx/format may not include"),
        (
            "src/cuda/lower/a.cpp",
            "<cuda.h>",
            "only src/cuda/driver and src/cuda/libraries may include cuda.h",
        ),
        ("src/new/a.cpp", "<vector>", "its folder has no layer"),
    ],
)
def test_judges_an_include(source: str, header: str, complaint: str | None, tmp_path: Path) -> None:
    for name, text in {"src/base/error.h": "", "src/plan/plan.h": "", source: f"#include {header}\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    done = subprocess.run([sys.executable, SCRIPT, tmp_path], capture_output=True, text=True, check=False)
    assert done.returncode == (1 if complaint else 0)
    assert (complaint or "all 3 files") in done.stdout


@pytest.mark.parametrize(("inner", "clashes"), [("outpace", True), ("outpace::plan", False), ("", False)])
def test_finds_two_types_of_one_name(inner: str, clashes: bool, tmp_path: Path) -> None:
    (tmp_path / "src/base").mkdir(parents=True)
    for name, scope in {"a.h": "outpace", "b.cpp": inner}.items():
        opening = f"namespace {scope}".strip()
        (tmp_path / "src/base" / name).write_text(f"{opening} {{\nstruct Order {{}};\n}}  // {opening}\n")
    done = subprocess.run([sys.executable, SCRIPT, tmp_path], capture_output=True, text=True, check=False)
    assert done.returncode == clashes
    assert ("outpace::Order is also defined in src/base/a.h" in done.stdout) == clashes


def test_each_branch_of_a_condition_may_close_the_same_namespace(tmp_path: Path) -> None:
    (tmp_path / "src/base").mkdir(parents=True)
    (tmp_path / "src/base/a.h").write_text("namespace outpace {\nstruct Order {};\n}  // namespace outpace\n")
    (tmp_path / "src/base/b.cpp").write_text(
        "namespace outpace {\nnamespace {\n#if FAST\n}  // namespace\n#else\n}  // namespace\n#endif\n"
        "struct Order {};\n}  // namespace outpace\n"
    )
    done = subprocess.run([sys.executable, SCRIPT, tmp_path], capture_output=True, text=True, check=False)
    assert done.stdout == "src/base/b.cpp: outpace::Order is also defined in src/base/a.h\n"
