"""Finds modules that keep state in ordinary attributes, which the exporter takes as constants."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ._errors import UnsupportedError

PYTORCHS_OWN = frozenset(vars(torch.nn.Module()))


class Snapshot:
    """What some nests of lists, dictionaries and the like hold, by name."""

    def __init__(self, nests: dict[str, Any]) -> None:
        self._flat = {name: pytree.tree_flatten(nest) for name, nest in nests.items()}

    def changes_in(self, nests: dict[str, Any]) -> list[str]:
        return [name for name, nest in nests.items() if not self._still_holds(name, nest)]

    def _still_holds(self, name: str, nest: Any) -> bool:
        leaves, layout = pytree.tree_flatten(nest)
        old_leaves, old_layout = self._flat.get(name, ((), None))
        return bool(layout == old_layout) and list(map(id, leaves)) == list(map(id, old_leaves))


def attributes_of(module: Any) -> dict[str, Any]:
    return {
        f"{path}.{name}".removeprefix("."): value
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if name not in PYTORCHS_OWN
    }


def require_stateless(module: Callable[..., Any], tensors: Sequence[Any], changed: Sequence[str]) -> None:
    """Many modules only keep a table or a note in the attributes that they change. Running them tells."""

    def results_of(inputs: Sequence[Any]) -> Any:
        with torch.random.fork_rng({tensor.get_device() for tensor in tensors if tensor.is_cuda}):
            return pytree.tree_map(torch.clone, module(*map(torch.clone, inputs)))

    with torch.no_grad(), restored_attributes(module):
        first = results_of(tensors)
        results_of([tensor / 2 + 0.25 if tensor.is_floating_point() else tensor for tensor in tensors])
        later = results_of(tensors)
    try:
        torch.testing.assert_close(later, first, equal_nan=True)
    except AssertionError:
        raise UnsupportedError(
            f"the module changes {', '.join(changed)} as it runs, and an engine keeps no state."
        ) from None


@contextmanager
def restored_attributes(module: Any) -> Iterator[None]:
    """Within it the module has copies of its lists and dictionaries."""
    originals = [(part, dict(vars(part))) for part in module.modules()]
    try:
        for part, attributes in originals:
            for name, value in attributes.items():
                is_table = name in ("_buffers", "_parameters")
                if is_table or name not in PYTORCHS_OWN:
                    vars(part)[name] = pytree.tree_map(lambda leaf: leaf, value)
        yield
    finally:
        for part, attributes in originals:
            vars(part).clear()
            vars(part).update(attributes)
