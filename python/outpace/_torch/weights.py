"""Notices changes to the weights that engines have taken as constants."""

import threading
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import torch
from torch._C._dynamo.guards import TensorGuards

from .. import _core
from .._arrays import torch_stream_getter
from .host_weights import MARKS, HostWatch, address_of, offset_of

Results = Sequence[Any]
current_stream = torch_stream_getter(torch)


def are_watchable(weights: Sequence[Any]) -> list[bool]:
    marks = iter(MARKS.of([weight for weight in weights if not weight.is_cuda]))
    return [weight.is_cuda or next(marks) is not None for weight in weights]


class GpuWatch:
    """A GPU keeps no record of writes, so each check reads all the weights, while the engine runs."""

    def __init__(self, weights: Sequence[Any]) -> None:
        self._gpu: int = weights[0].get_device()
        self._lock = threading.Lock()
        self._places: list[int] = []
        self._start(weights)
        self._sum = self._checksum.finish()

    def results_if_unchanged(self, weights: Sequence[Any], run: Callable[[], Results]) -> Results | None:
        with self._lock:
            self._start(weights)
            try:
                results = run()
            finally:
                is_same = self._checksum.finish() == self._sum
            return results if is_same else None

    def _start(self, weights: Sequence[Any]) -> None:
        places = [*map(address_of, weights), *map(offset_of, weights)]
        if places != self._places:
            addresses, sizes = zip(*map(span_of, weights), strict=True)
            self._checksum: _core.Checksum = _core.Checksum(self._gpu, addresses, sizes)
            self._places = places
        self._checksum.start(current_stream(self._gpu))


def span_of(weight: Any) -> tuple[int, int]:
    """The address and the size of the memory from a tensor's first element to its last."""
    last = sum((extent - 1) * stride for extent, stride in zip(weight.shape, weight.stride(), strict=True))
    return weight.data_ptr(), (last + 1) * weight.element_size() if weight.numel() else 0


class Watch:
    """Watches weights on any device. Each check is given them again, so it keeps none alive."""

    def __init__(self, weights: Sequence[Any]) -> None:
        self._are_on_gpu = [weight.is_cuda for weight in weights]
        self._are_on_host = [not weight.is_cuda for weight in weights]
        on_gpu = list(compress(weights, self._are_on_gpu))
        self._host = HostWatch(list(compress(weights, self._are_on_host)))
        self._gpu = GpuWatch(on_gpu) if on_gpu else None
        self.is_stale = False

    def results_if_unchanged(self, weights: Sequence[Any], run: Callable[[], Results]) -> Results | None:
        """None also once a change could no longer be seen, and from then on."""
        results = None
        if not self.is_stale and self._host.are_unchanged(list(compress(weights, self._are_on_host))):
            on_gpu = list(compress(weights, self._are_on_gpu))
            results = self._gpu.results_if_unchanged(on_gpu, run) if self._gpu else run()
        self.is_stale = results is None
        return results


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
