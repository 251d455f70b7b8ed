"""Tells which weights on the host an engine may take as constants, and notices when those change.

A tensor's version misses writes through `.data`, a batch norm's statistics and fused optimizers. So each
storage is marked as copy-on-write, with no other owner. PyTorch takes that mark off, copying nothing, before
it writes there or hands out the address. What already has the address writes past the mark, so a storage is
marked only while nothing but PyTorch's tensors refers to it.

An address that is kept as a mere number refers to nothing. So the kernel tells which pages were written,
and the remaining bytes are compared.
"""

import ctypes
import gc
import itertools
import weakref
import zlib
from collections.abc import Sequence
from typing import Any

import torch

from .pages import Pages, any_written

is_marked = torch._C._is_cow_tensor
# Where a tensor lies. `data_ptr` would take the mark off.
address_of, offset_of = torch._C._data_address, torch.Tensor.storage_offset


def references_to(storage: Any) -> int:
    """The storage's use count, less the reference from its own Python object."""
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1


def native_references_to(tensor: Any) -> int:
    """The tensor's references from C++, less that of its AccumulateGrad, which `autocast` keeps alive."""
    if not tensor.requires_grad or not tensor.is_leaf or tensor.is_inference():
        return int(tensor._use_count()) - 1
    with torch.inference_mode(False):
        _node = torch.autograd.graph.get_gradient_edge(tensor)  # so that there is one for certain
    return int(tensor._use_count()) - 2


def are_only_holders(tensors: Sequence[Any], storage: Any) -> bool:
    """Whether these are all the tensors in the storage, and none of them is lent to another library.

    DLPack holds a tensor from C++, as otherwise a view holds its base. NumPy holds one from Python, and
    forbids the storage to be resized.
    """
    views = sum(any(tensor._base is base for base in tensors) for tensor in tensors)
    return (
        references_to(storage) == len(tensors)
        and sum(map(native_references_to, tensors)) == views
        and (len(tensors) == 1 or storage.resizable())
    )


class Mark:
    """What a storage held when it was marked. `pages` and `memory` together cover all of it."""

    def __init__(self, weight: Any, checksum: int) -> None:
        self.checksum = checksum
        self.address = start = address_of(weight)
        end = start + weight.untyped_storage().nbytes()
        self.pages: list[Pages] = []
        pages, compared = Pages(start, end), [(start, end)]
        # A GPU writes to registered memory without passing through the page tables.
        if not (torch.cuda.is_initialized() and weight.is_pinned()) and pages.protect():
            self.pages, compared = [pages], [(start, pages.start), (pages.end, end)]
        self.memory: list[Any] = [
            (ctypes.c_char * (last - first)).from_address(first) for first, last in compared
        ]
        self.copies = list(map(bytearray, self.memory))

    def is_on(self, weight: Any) -> bool:
        return bool(is_marked(weight) and address_of(weight) == self.address)

    def is_intact(self, weight: Any) -> bool:
        return self.is_on(weight) and self.copies == self.memory and not any_written(self.pages)


class Marks:
    """The marks of all storages. All watches share them, since any may put a mark back."""

    def __init__(self) -> None:
        self._marks: weakref.WeakKeyDictionary[Any, Mark] = weakref.WeakKeyDictionary()
        self._holders: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
        self._escaped: weakref.WeakSet[Any] = weakref.WeakSet()  # others may write to these at any time
        self._epochs = itertools.count(1)
        self.epoch = 0  # changes whenever a mark is made or dropped

    def of(self, weights: Sequence[Any]) -> list[Mark | None]:
        """Marks the weights. Those whose changes would not be seen get None."""
        unmarked = [weight for weight in weights if not self._is_known(weight)]
        if doubtful := [weight for weight in unmarked if not self._is_private(weight)]:
            self._find_holders(doubtful)
        for weight in unmarked:
            if not self._is_known(weight):  # weights may share a storage
                self._mark(weight)
        return [self._marks.get(weight.untyped_storage()) for weight in weights]

    def _is_known(self, weight: Any) -> bool:
        mark = self._marks.get(weight.untyped_storage())
        return mark is not None and mark.is_intact(weight)

    def _is_private(self, weight: Any) -> bool:
        storage = weight.untyped_storage()
        known = [reference() for reference in self._holders.get(storage, ())]
        others = [one for one in known if one is not None and one is not weight]
        holders = [weight, *(one for one in others if one.untyped_storage() is storage)]
        return are_only_holders(holders, storage)

    def _find_holders(self, weights: Sequence[Any]) -> None:
        """Searches the heap for aliases of weights, as in a `state_dict`. It is slow, so it is cached."""
        gc.collect()
        found: dict[Any, list[Any]] = {weight.untyped_storage(): [] for weight in weights}
        for one in gc.get_objects():
            if type(one) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(one):
                found.get(one.untyped_storage(), []).append(weakref.ref(one))
        self._holders.update(found)

    def _mark(self, weight: Any) -> None:
        storage = weight.untyped_storage()
        if earlier := self._marks.pop(storage, None):
            self.epoch = next(self._epochs)
        if storage in self._escaped or not self._is_private(weight):
            return
        was_marked = earlier is not None and earlier.is_on(weight)
        content = torch.empty(0, dtype=torch.uint8).set_(storage)
        checksum = zlib.crc32(content.clone().numpy())
        if earlier and was_marked and checksum != earlier.checksum:
            self._escaped.add(storage)
            return
        try:
            torch._lazy_clone(content)
        except RuntimeError:  # the memory is another library's, shared, pinned or a mapped file's
            return
        self._marks[storage] = Mark(weight, checksum)
        self.epoch = next(self._epochs)


MARKS = Marks()


class HostWatch:
    def __init__(self, weights: Sequence[Any]) -> None:
        self._contents = self._refresh(weights)
        self.is_stale = self._contents is None

    def are_unchanged(self, weights: Sequence[Any]) -> bool:
        """False also once a change could no longer be seen, and from then on."""
        if not self.is_stale and not self._is_quiet(weights):
            self.is_stale = self._refresh(weights) != self._contents
        return not self.is_stale

    def _is_quiet(self, weights: Sequence[Any]) -> bool:
        """`Mark.is_intact` for all the weights at once. Equal places show that the memory is still mapped."""
        return (
            self._epoch == MARKS.epoch
            and self._places == places_of(weights)
            and self._copies == self._memory
            and not any_written(self._pages)
        )

    def _refresh(self, weights: Sequence[Any]) -> list[int] | None:
        """Returns what identifies the weights' values, or None if one of them cannot be watched."""
        marks = [mark for mark in MARKS.of(weights) if mark is not None]
        self._epoch: int = MARKS.epoch
        self._places: list[object] = places_of(weights)
        self._pages: list[Pages] = [pages for mark in marks for pages in mark.pages]
        self._memory: list[Any] = [part for mark in marks for part in mark.memory]
        self._copies: list[bytearray] = [copy for mark in marks for copy in mark.copies]
        if len(marks) < len(weights):
            return None
        return [*(mark.checksum for mark in marks), *map(offset_of, weights)]


def places_of(weights: Sequence[Any]) -> list[object]:
    return [*map(is_marked, weights), *map(address_of, weights), *map(offset_of, weights)]
