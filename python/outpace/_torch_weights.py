"""Tells which weights an engine may take as constants, and notices when those change.

A tensor's version misses writes through `.data`, a batch norm's statistics and fused optimizers. So each
storage is marked as copy-on-write, with no other owner. PyTorch takes that mark off, copying nothing, before
it writes there or hands out the address. What already has the address writes past the mark, so a storage is
marked only while nothing but PyTorch's tensors refers to it.
"""

import ctypes
import gc
import itertools
import weakref
import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch._C._dynamo.guards import TensorGuards

# An address that is kept as a mere number leaves no trace. Against that, each call compares this much of a
# piece's weights on the host, which takes a few microseconds.
COMPARED_BYTES, FEWEST_BYTES_OF_EACH = 1 << 17, 64

is_marked = torch._C._is_cow_tensor
# Where a tensor lies. `data_ptr` would take the mark off.
address_of, offset_of = torch._C._data_address, torch.Tensor.storage_offset


def references_to(storage: Any) -> int:
    """Besides that of its own Python object."""
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1


def native_references_to(tensor: Any) -> int:
    """Besides that of the node that gathers its gradient, which `autocast` keeps alive even without any."""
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


class Marks:
    """The checksums of the marked storages. All watches share them, since any may put a mark back."""

    def __init__(self) -> None:
        self._checksums: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._holders: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()
        self._bypassed: weakref.WeakSet[Any] = weakref.WeakSet()
        self._epochs = itertools.count(1)
        self.epoch = 0  # changes whenever a mark is made or proves useless

    def checksums_of(self, weights: Sequence[Any]) -> list[int | None]:
        """Marks the weights. Those whose changes would not be seen get None."""
        unmarked = [weight for weight in weights if not self._is_known(weight)]
        if doubtful := [weight for weight in unmarked if not self._is_private(weight)]:
            self._find_holders(doubtful)
        for weight in unmarked:
            if not self._is_known(weight):  # weights may share a storage
                self._mark(weight)
        return [self._checksums.get(weight.untyped_storage()) for weight in weights]

    def distrust(self, weight: Any) -> None:
        """For one that changed under its mark."""
        self._bypassed.add(weight.untyped_storage())
        self._checksums.pop(weight.untyped_storage(), None)
        self.epoch = next(self._epochs)

    def _is_known(self, weight: Any) -> bool:
        return bool(is_marked(weight)) and weight.untyped_storage() in self._checksums

    def _is_private(self, weight: Any) -> bool:
        storage = weight.untyped_storage()
        known = [reference() for reference in self._holders.get(storage, ())]
        others = [one for one in known if one is not None and one is not weight]
        holders = [weight, *(one for one in others if one.untyped_storage() is storage)]
        return are_only_holders(holders, storage)

    def _find_holders(self, weights: Sequence[Any]) -> None:
        """Such as the tensors of a `state_dict` that is kept. It is slow, so they are remembered."""
        gc.collect()
        found: dict[Any, list[Any]] = {weight.untyped_storage(): [] for weight in weights}
        for one in gc.get_objects():
            if type(one) in (torch.Tensor, torch.nn.Parameter) and torch._C._has_storage(one):
                found.get(one.untyped_storage(), []).append(weakref.ref(one))
        self._holders.update(found)

    def _mark(self, weight: Any) -> None:
        storage = weight.untyped_storage()
        self._checksums.pop(storage, None)
        # A recorded CUDA graph leaves no trace when it trains a weight, apart from the gradient.
        is_trained = weight.is_cuda and weight.is_leaf and weight.grad is not None
        if is_trained or storage in self._bypassed or not self._is_private(weight):
            return
        content = torch.empty(0, dtype=torch.uint8, device=weight.device).set_(storage)
        checksum = zlib.crc32(content.to("cpu", copy=True).numpy())
        try:
            torch._lazy_clone(content)
        except RuntimeError:  # the memory is another library's, shared, pinned or a mapped file's
            return
        self._checksums[storage] = checksum
        self.epoch = next(self._epochs)


MARKS = Marks()


def are_watchable(weights: Sequence[Any]) -> list[bool]:
    return [checksum is not None for checksum in MARKS.checksums_of(weights)]


class Layouts:
    """Numbers the layouts of some weights. An assignment to `.data` can change one unseen by Dynamo."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}
        self._latest: tuple[Any, int] = (None, 0)

    def number_of(self, weights: Sequence[Any]) -> int:
        guards, number = self._latest
        if guards is None or not guards.check(*weights):  # which is several times as fast as the layouts
            layouts = tuple((one.shape, one.stride(), one.dtype, one.is_neg()) for one in weights)
            number = self._numbers.setdefault(layouts, len(self._numbers))
            self._latest = TensorGuards(*weights, dynamic_dims_sizes=None, dynamic_dims_strides=None), number
        return number


class Watch:
    """Over some tensors, which each call gives again. It keeps none of them alive."""

    def __init__(self, weights: Sequence[Any]) -> None:
        self._contents = contents_of(weights)
        self._epoch: int | None
        self._signs: list[object]
        self._memory: list[Any]
        self._copies: list[bytearray]
        self._remember(weights)

    def are_unchanged(self, weights: Sequence[Any]) -> bool:
        """False also once a change could no longer be seen."""
        if self._epoch != MARKS.epoch or self._signs != signs_of(weights):
            if None in self._contents or contents_of(weights) != self._contents:
                return False
            if self._signs != signs_of(weights):
                self._remember(weights)
            self._epoch = MARKS.epoch
        # The signs vouch that the memory is still there.
        if self._copies == self._memory:
            return True
        for weight, copy, memory in zip(weights, self._copies, self._memory, strict=True):
            if copy != memory:
                MARKS.distrust(weight)
        return False

    def _remember(self, weights: Sequence[Any]) -> None:
        self._epoch = None if None in self._contents else MARKS.epoch
        self._signs = signs_of(weights)
        self._memory = compared_memory(weights)
        self._copies = list(map(bytearray, self._memory))


def signs_of(weights: Sequence[Any]) -> list[object]:
    return [*map(is_marked, weights), *map(address_of, weights), *map(offset_of, weights)]


def contents_of(weights: Sequence[Any]) -> list[tuple[int, int] | None]:
    pairs = zip(MARKS.checksums_of(weights), map(offset_of, weights), strict=True)
    return [None if checksum is None else (checksum, offset) for checksum, offset in pairs]


def compared_memory(weights: Sequence[Any]) -> list[Any]:
    """The start of each weight, in place. What small ones leave of their share goes to the larger."""
    memory: list[Any] = [b""] * len(weights)
    on_host = sorted((weight.nbytes, place) for place, weight in enumerate(weights) if weight.is_cpu)
    left = COMPARED_BYTES
    for done, (size, place) in enumerate(on_host):
        weight = weights[place]
        start = offset_of(weight) * weight.itemsize
        share = max(left // (len(on_host) - done), FEWEST_BYTES_OF_EACH)
        size = max(min(size, share, weight.untyped_storage().nbytes() - start), 0)
        memory[place] = (ctypes.c_char * size).from_address(address_of(weight) + start)
        left -= size
    return memory
