"""Notices when weights change after an engine took them as constants.

A tensor's version misses writes through `.data`, a batch norm's statistics and fused optimizers. So each
storage is marked as copy-on-write, with no other owner. PyTorch takes that mark off, copying nothing, before
anything may write there.
"""

import ctypes
import itertools
import weakref
import zlib
from collections.abc import Sequence
from typing import Any

import torch

SAMPLE_BYTES = 256

is_marked = torch._C._is_cow_tensor
# Where a tensor lies. `data_ptr` would take the mark off.
address_of, offset_of = torch._C._data_address, torch.Tensor.storage_offset


class Checksums:
    """Of the storages that are marked. All watches share them, since any may put a mark back."""

    def __init__(self) -> None:
        self._known: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._epochs = itertools.count(1)
        self.epoch = 0  # changes whenever a mark is made

    def of(self, tensor: Any) -> int:
        storage = tensor.untyped_storage()
        if is_marked(tensor) and storage in self._known:
            return self._known[storage]
        content = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
        checksum = self._known[storage] = zlib.crc32(content.to("cpu", copy=True).numpy())
        try:
            torch._lazy_clone(content)
        except RuntimeError:  # the memory is NumPy's, or a mapped file's
            return checksum
        self.epoch = next(self._epochs)
        return checksum


CHECKSUMS = Checksums()


class Watch:
    """Over some tensors, which each call gives again. It keeps none of them alive."""

    def __init__(self, weights: Sequence[Any]) -> None:
        self._contents = list(map(content_of, weights))
        self._remember(weights)

    def are_unchanged(self, weights: Sequence[Any]) -> bool:
        if self._epoch == CHECKSUMS.epoch and self._signs == self.signs_of(weights):
            return True
        if any(content_of(weight) != known for weight, known in zip(weights, self._contents, strict=True)):
            return False
        self._remember(weights)
        return True

    def _remember(self, weights: Sequence[Any]) -> None:
        self._epoch = CHECKSUMS.epoch
        self._unmarked = [place for place, weight in enumerate(weights) if not is_marked(weight)]
        self._signs = self.signs_of(weights)

    def signs_of(self, weights: Sequence[Any]) -> list[object]:
        weaker = [weaker_sign(weights[place]) for place in self._unmarked]
        return [*map(is_marked, weights), *map(address_of, weights), *map(offset_of, weights), *weaker]


def content_of(tensor: Any) -> tuple[int, int]:
    return CHECKSUMS.of(tensor), offset_of(tensor)


def weaker_sign(tensor: Any) -> tuple[int, bytes]:
    """For memory that cannot be marked: the version, and on the host the first bytes."""
    size = min(SAMPLE_BYTES, tensor.nbytes) if tensor.is_cpu and tensor.is_contiguous() else 0
    return 0 if tensor.is_inference() else tensor._version, ctypes.string_at(tensor.data_ptr(), size)
