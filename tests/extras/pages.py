import re
from pathlib import Path


def run_snippets(name):
    page = Path(__file__).parents[2] / "docs" / name
    snippets = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    assert snippets
    exec(compile("\n".join(snippets), name, "exec"), {})
