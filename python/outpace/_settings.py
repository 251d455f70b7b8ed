"""Changes other libraries' settings for the length of a `with` block."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any


def overridden(owners: Iterable[Any], **settings: object) -> ExitStack:
    """Sets these attributes on each of the owners."""
    with ExitStack() as undo:
        for owner in owners:
            for name, value in settings.items():
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
        return undo.pop_all()
