#!/usr/bin/env python3
"""Checks that no modules of a Python package import each other in a cycle, even inside functions."""

import argparse
import ast
import graphlib
import importlib.util
import sys
from collections.abc import Container, Iterator
from pathlib import Path


def module_name(path: Path, root: Path) -> str:
    return ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")


def imports_of(path: Path, root: Path, modules: Container[str]) -> Iterator[str]:
    package = ".".join(path.parent.relative_to(root).parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for name in (f"{source}.{alias.name}" for alias in node.names):
                yield name if name in modules else source


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", type=Path, nargs="?", default=Path(__file__).parents[1] / "python/outpace")
    package = parser.parse_args().package
    # A stub stands for a compiled module.
    paths = {
        module_name(path, package.parent): path for end in ("pyi", "py") for path in package.rglob(f"*.{end}")
    }
    graph = {name: set(imports_of(path, package.parent, paths)) for name, path in paths.items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        print("a cycle of imports:", " -> ".join(reversed(error.args[1])))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
