"""Runs the code that the README and the docs show, in a folder with model.onnx and image.npy."""

import re
import shlex
from pathlib import Path

import onnx
import pytest

import outpace
from small_models import network

ROOT = Path(__file__).parents[2]
# tests/extras runs these pages, each in its own environment.
EXTRAS = ("ray.md", "tensorflow.md")
PAGES = [ROOT / "README.md", *sorted(page for page in ROOT.glob("docs/*.md") if page.name not in EXTRAS)]


def snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if snippets(page, "python")], ids=lambda page: page.name
)
def test_python(page, run, tmp_path, monkeypatch, request):
    """A page's snippets continue each other."""
    monkeypatch.chdir(tmp_path)
    names = {}
    for snippet in snippets(page, "python"):
        if "import torch" in snippet:
            request.getfixturevalue("torch")
        if "outpace.provider" in snippet:
            request.getfixturevalue("provider")
        exec(compile(snippet, page.name, "exec"), names)


PROGRAMS = [
    pytest.param(language, snippet, id=f"{page.name}-{language}")
    for page in PAGES
    for language in ("c", "cpp")
    for snippet in snippets(page, language)
    if "#include <outpace/" in snippet
]


@pytest.mark.parametrize(("language", "snippet"), PROGRAMS)
def test_c_and_cpp(language, snippet, compiled, run, tmp_path):
    source = tmp_path / f"snippet.{language}"
    source.write_text(snippet)
    assert run(compiled(source))


def test_the_commands_of_the_readme(program, run, tmp_path):
    model = network()
    for dim, extent in zip(model.graph.input[0].type.tensor_type.shape.dim, (1, 3, 8, 8), strict=True):
        dim.dim_value = extent
    onnx.save(model, tmp_path / "model.onnx")
    commands = re.findall(r"^outpace (.*)", "".join(snippets(ROOT / "README.md", "sh")), re.MULTILINE)
    assert commands
    for command in commands:
        usable = command if outpace.is_available("cuda") else command.replace("--precision fp16", "")
        run(program, *shlex.split(usable, comments=True))
