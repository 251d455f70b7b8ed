"""Compares an engine with its module on the examples, for what a trace or a translation got wrong."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .._engine import Engine
from .._errors import BadInputError, UnsupportedError
from .._measure import relative_error, tolerance_for
from .effects import arguments_of, draws, tensors_in
from .precision import without_tf32
from .snapshot import restored
from .state import results_of

NOISES = 3
MARGIN = 4  # an error counts if it is this many times the largest that noise caused
SMALLEST_SCALE = 1e-4  # errors are relative to at least this magnitude, as smaller outputs may underflow
LARGEST_INPUT = 1e15  # so that its square is finite. An example from `torch.empty` may hold anything
# Ops that may break ties in any order.
RANKINGS = ("sort", "argsort", "topk", "kthvalue", "median", "mode", "nms")


class Nondeterminism(TorchDispatchMode):
    """Notes whether a run may rightly give several results, by drawing numbers or by ranking.

    An op of `torch.onnx.ops.symbolic` counts too: in PyTorch it only stands in, and gives zeros.
    """

    is_found = False

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_random = draws(op, arguments_of(op, args, kwargs))
        self.is_found |= (
            is_random or op.overloadpacket.__name__ in RANKINGS or op.namespace == "onnx_symbolic"
        )
        return op(*args, **(kwargs or {}))


class Noise(TorchDispatchMode):
    """Disturbs each new tensor by more than rounding would, and gives uninitialized ones NaN."""

    def __init__(self, level: float, seed: int) -> None:
        super().__init__()
        self._level = level
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        results = op(*args, **(kwargs or {}))
        for tensor in () if op.is_view else tensors_in(results):
            if not tensor.is_floating_point() or torch.Tag.inplace_view in op.tags:
                continue
            if "empty" in op.__name__:
                tensor.fill_(math.nan)
            level = math.copysign(max(abs(self._level), 2 * torch.finfo(tensor.dtype).eps), self._level)
            noise = torch.randn(tensor.shape, generator=self._generator, device="cpu").to(tensor.device)
            tensor.copy_(tensor * (1 + level * noise))
        return results


def require_agreement(engine: Engine, module: Any, tensors: Sequence[Any]) -> None:
    """Raises if an output differs by more than the tolerance, and by far more than noise moves it.

    Rounding alone can exceed the tolerance, after a cancellation or a comparison of nearly equal values.
    """
    if not all((one.double().abs() < LARGEST_INPUT).all() for one in tensors if one.is_floating_point()):
        return
    try:
        # The engine goes first, because on a GPU PyTorch does not survive an index out of range.
        actual = engine(*(tensor.detach().clone() for tensor in tensors))
        engine.wait()
    except BadInputError:
        return
    try:
        with restored(module), without_tf32(), Nondeterminism() as nondeterminism:
            expected = results_of(module, tensors)
    except Exception:  # PyTorch may lack a kernel or the memory
        return
    if nondeterminism.is_found:
        return
    tolerance = tolerance_for(engine)
    errors = {
        place: error for place, error in enumerate(map(distance, actual, expected)) if error > tolerance
    }
    try:
        wrong = errors and unexplained(errors, expected, tolerance, module, tensors)
    except Exception:  # the module may check its values
        return
    for place in wrong:
        raise UnsupportedError(
            f"on the examples, '{engine.outputs[place].name}' differs from the module's by a relative error "
            f"of {errors[place]:.1e}. The module does something else while it is exported, or keeps state, "
            "or one of its ops is translated wrongly. `check=False` compiles it all the same."
        )


def unexplained(
    errors: dict[int, float], expected: Sequence[Any], tolerance: float, module: Any, tensors: Sequence[Any]
) -> list[int]:
    """The outputs whose errors noise does not explain. It has both signs, to tip a near tie either way."""
    level = tolerance / MARGIN
    first, again = (noisy_results(module, tensors, level, 0) for _ in range(2))
    if unsteady := [place for place in errors if distance(first[place], again[place]) > tolerance]:
        return unsteady  # the same noise gave another result, so the module keeps state
    places = list(errors)
    for seed, sign in itertools.product(range(NOISES), (1, -1)):
        if places:
            noisy = noisy_results(module, tensors, sign * level, seed)
            places = [one for one in places if errors[one] > MARGIN * distance(noisy[one], expected[one])]
    return places


def noisy_results(module: Any, tensors: Sequence[Any], level: float, seed: int) -> list[Any]:
    with restored(module), without_tf32(), Noise(level, seed):
        return results_of(module, tensors)


def distance(actual: Any, expected: Any) -> float:
    """The relative L2 error where the module's result is finite. For integers, whether any differs."""
    actual, expected = torch.as_tensor(actual).cpu(), expected.cpu()
    if actual.shape != expected.shape:
        return math.inf
    if not expected.is_floating_point():
        return float(not torch.equal(actual.long(), expected.long()))
    finite = expected.double().isfinite()
    least_norm = SMALLEST_SCALE * math.sqrt(finite.sum() or 1)
    return relative_error(actual.double()[finite], expected.double()[finite], least_norm)
