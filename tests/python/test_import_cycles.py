import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "tools/import_cycles.py"


@pytest.mark.parametrize(
    ("source", "is_cycle"),
    [
        ("from .. import other", False),
        ("from ..first import name", True),
        ("from .. import name", True),
        ("def late():\n    import package.first", True),
    ],
)
def test_a_cycle_is_found_however_it_is_spelled(tmp_path, source, is_cycle):
    (tmp_path / "package/inner").mkdir(parents=True)
    files = {"__init__": "from .first import name", "first": "from .inner import second", "other": ""}
    for name, text in (files | {"inner/second": source}).items():
        (tmp_path / f"package/{name}.py").write_text(text)
    done = subprocess.run([sys.executable, SCRIPT, tmp_path / "package"], capture_output=True, text=True)
    assert (done.returncode, "package.inner.second" in done.stdout) == (is_cycle, is_cycle)
