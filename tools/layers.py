#!/usr/bin/env python3
"""Checks that each folder includes only itself and the layers below it, and that type names are unique."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What each folder may include, besides whatever those folders may.
BELOW: dict[str, list[str]] = {
    "src/base": [],
    "src/ir": ["src/base"],
    "src/reference": ["src/ir"],
    "src/onnx/format": ["src/base"],
    "src/onnx/import": ["src/onnx/format", "src/reference"],
    "src/simplify": ["src/onnx/import"],
    "src/passes": ["src/reference"],
    "src/region": ["src/ir"],
    "src/plan": ["src/region"],
    "src/cpu": ["src/plan", "src/reference"],
    "src/cuda/kernels": [],
    "src/cuda/lower": ["src/plan"],
    "src/cuda/driver": ["src/cuda/lower"],
    "src/cuda/libraries": ["src/cuda/driver"],
    "src/cuda/tune": ["src/cuda/libraries"],
    "src/cuda/runtime": ["src/cuda/tune"],
    "src/engine": ["src/onnx/import", "src/passes", "src/cpu", "src/cuda/runtime"],
    "src/plugin": ["src/engine"],
    "src/build": ["src/engine", "src/simplify"],
    "src/measure": ["src/build"],
    "src/verify": ["src/measure"],
    "src/report": ["src/verify"],
    "src/api": ["src/build", "src/plugin"],
    "src/hosts": ["src/api"],
    "cli": ["src/report", "src/plugin"],
}
NVIDIA_LAYERS = ("src/cuda/driver", "src/cuda/libraries")
NVIDIA_HEADER = re.compile(r"cuda|cublas|cudnn|nvrtc|nvml")
INCLUDE = re.compile(r'\s*#\s*include\s*([<"])([^>"]+)')
NAMESPACE = re.compile(r"namespace ?([\w:]*) \{$")
TYPE = re.compile(r"(?:struct|class|enum class) (\w+)(?: final)?(?: : .*)? \{")


def layer_of(path: Path, root: Path) -> str | None:
    return next((layer for layer in BELOW if path.is_relative_to(root / layer)), None)


def allowed_in(layer: str) -> set[str]:
    return {layer}.union(*map(allowed_in, BELOW[layer]))


def violations(source: Path, root: Path) -> Iterator[str]:
    name, layer = source.relative_to(root), layer_of(source, root)
    if layer is None:
        yield f"{name}: its folder has no layer; add it to the table in tools/layers.py"
        return
    for number, line in enumerate(source.read_text().splitlines(), 1):
        if not (match := INCLUDE.match(line)):
            continue
        opening, header = match.groups()
        paths = [(folder / header).resolve() for folder in (source.parent, root / "src")]
        if found := next((path for path in paths if path.is_file()), None):
            if layer_of(found, root) not in allowed_in(layer):
                yield f"{name}:{number}: {layer} may not include {header}"
        elif opening == "<" and NVIDIA_HEADER.match(header) and layer not in NVIDIA_LAYERS:
            yield f"{name}:{number}: only {' and '.join(NVIDIA_LAYERS)} may include {header}"


def types_in(source: Path, anonymous: str) -> Iterator[str]:
    """Qualified names. It relies on clang-format, which ends every namespace with a comment."""
    scopes: list[str] = []
    scopes_at_conditions: list[list[str]] = []
    for line in source.read_text().splitlines():
        if match := NAMESPACE.match(line):
            scopes = [*scopes, match[1] or anonymous]
        elif line.startswith("}  // namespace"):
            scopes = scopes[:-1]
        elif line.startswith("#if"):
            scopes_at_conditions.append(scopes)
        elif line.startswith(("#else", "#elif")):
            scopes = scopes_at_conditions[-1]
        elif line.startswith("#endif"):
            scopes_at_conditions.pop()
        elif match := TYPE.match(line):
            yield "::".join([*scopes, match[1]])


def name_clashes(sources: list[Path], root: Path) -> Iterator[str]:
    """The linker silently gives two such types one destructor, wherever the compiler did not inline it."""
    homes: dict[str, Path] = {}
    for source in (path for path in sources if path.suffix != ".cuh"):
        name = source.relative_to(root)
        for qualified in types_in(source, anonymous=str(name)):
            if homes.setdefault(qualified, name) != name:
                yield f"{name}: {qualified} is also defined in {homes[qualified]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", nargs="?", type=Path, default=Path(__file__).parents[1])
    root = parser.parse_args().root.resolve()
    files = sorted([*root.glob("src/**/*"), *root.glob("cli/**/*")])
    sources = [path for path in files if path.suffix in (".h", ".cpp", ".cuh")]
    found = [violation for source in sources for violation in violations(source, root)]
    found += name_clashes(sources, root)
    print("\n".join(found) or f"layers: all {len(sources)} files include only what they may")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
