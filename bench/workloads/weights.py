"""Seeded weights and images that stand in for trained checkpoints and photographs.

Default initializations make poor references for an FP16 engine: activations vanish, outputs
ignore the input, or rounding errors grow with every layer. Here each layer is fitted to the
activations that reach it in one calibration pass, which keeps them all of order one.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CALIBRATION_SEED = 1_000_003
_WEIGHT_SEED = 17
_BRANCH_GAIN = 0.2
# A positive BatchNorm bias keeps most units in the linear range of their activation. Without
# it, a deep stack of normalized layers amplifies small errors exponentially.
_NORM_SHIFT = 0.7


@contextmanager
def exact_fp32() -> Iterator[None]:
    """Turn TF32 off for convolutions and matrix products."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    saved = cudnn.allow_tf32, matmul.allow_tf32
    cudnn.allow_tf32 = matmul.allow_tf32 = False
    try:
        yield
    finally:
        cudnn.allow_tf32, matmul.allow_tf32 = saved


def images(batch: int, channels: int, height: int, width: int, seed: int) -> Tensor:
    """NCHW pictures of about unit variance, each with its own tint, textures and hard edges.

    Feature sizes are fixed in pixels, so local statistics do not depend on the resolution.
    """
    rng = torch.Generator().manual_seed(seed)

    def blobs(planes: int, size: int) -> Tensor:
        coarse = torch.randn(batch, planes, height // size + 2, width // size + 2, generator=rng)
        return F.interpolate(coarse, scale_factor=size, mode="bilinear")[..., :height, :width]

    def color() -> Tensor:
        return torch.randn(batch, channels, 1, 1, generator=rng)

    picture = 0.6 * color()
    for size in (2, 4, 8, 16, 32):
        picture = picture + 0.35 * color() * blobs(1, size) + 0.15 * blobs(channels, size)
    for size in (12, 48):
        picture = picture + 0.35 * color() * blobs(1, size).sign()
    return (2.5 * torch.tanh(picture / 2.5)).contiguous()


def initialize(
    model: nn.Module,
    sample: Sequence[Tensor],
    device: str,
    *,
    branch_ends: Sequence[str] = (),
    heads: Sequence[str] = (),
    head_gain: float = 1.0,
    kept_mean: float = 0.7,
) -> nn.Module:
    """Set every weight of `model` and return it on `device` in eval mode.

    Args:
        model: The network, on the CPU.
        sample: Arguments for the calibration pass.
        device: Where the calibration pass runs.
        branch_ends: Name patterns of the layers that close a residual branch, which are damped.
        heads: Name patterns of the output layers. Their biases center the response.
        head_gain: The root mean square of the heads' outputs.
        kept_mean: The share of a channel's mean that BatchNorm and the heads leave in place.
            Less makes outputs more sensitive to the input, but also to rounding errors.
    """
    rng = torch.Generator().manual_seed(_WEIGHT_SEED)
    damped, centered = _select(model, branch_ends), _select(model, heads)
    with torch.no_grad(), exact_fp32(), ExitStack() as hooks:
        for layer in model.modules():
            gain = _BRANCH_GAIN if layer in damped else head_gain if layer in centered else 1.0
            _draw(layer, rng, gain, 0.0 if layer in damped else _NORM_SHIFT)
            if isinstance(layer, nn.BatchNorm2d):
                fit = partial(_fit_statistics, kept_mean=kept_mean)
                hooks.enter_context(layer.register_forward_pre_hook(fit))
            elif isinstance(layer, nn.Conv2d | nn.Linear):
                fit = partial(_fit_scale, gain=gain, kept_mean=kept_mean if layer in centered else 1)
                hooks.enter_context(layer.register_forward_hook(fit))
        model.to(device).eval().requires_grad_(False)
        model(*(tensor.to(device) for tensor in sample))
    return model


def transplant(source: nn.Module, target: nn.Module, device: str) -> nn.Module:
    """Give `target`, another spelling or resolution of `source`, exactly the same weights."""
    target.to(device).load_state_dict(source.state_dict())
    return target.eval().requires_grad_(False)


def _select(model: nn.Module, patterns: Sequence[str]) -> set[nn.Module]:
    selected: set[nn.Module] = set()
    for pattern in patterns:
        matches = [layer for name, layer in model.named_modules() if fnmatchcase(name, pattern)]
        if not matches:
            raise ValueError(f"no layer of {type(model).__name__} matches {pattern!r}")
        selected.update(matches)
    return selected


def _draw(layer: nn.Module, rng: torch.Generator, gain: float, norm_shift: float) -> None:
    """Draw the tensors that `layer` itself owns."""
    if isinstance(layer, nn.BatchNorm2d | nn.LayerNorm):
        layer.weight.uniform_(0.7 * gain, 1.3 * gain, generator=rng)
        layer.bias.normal_(0.0, 0.2 * gain, generator=rng)
        if isinstance(layer, nn.BatchNorm2d):
            layer.bias += norm_shift
            # Deviations from the measured statistics; see _fit_statistics.
            layer.running_mean.normal_(0.0, 0.1, generator=rng)
            layer.running_var.uniform_(0.8, 1.25, generator=rng)
    elif isinstance(layer, nn.Conv2d | nn.Linear):
        layer.weight.normal_(0.0, layer.weight[0].numel() ** -0.5, generator=rng)
        if isinstance(layer, nn.Conv2d):
            _add_low_pass(layer, rng)
        if layer.bias is not None:
            layer.bias.normal_(0.0, 0.1 * gain, generator=rng)
    else:
        for table in layer.parameters(recurse=False):
            table.normal_(0.0, 0.3, generator=rng)


def _add_low_pass(conv: nn.Conv2d, rng: torch.Generator) -> None:
    """Add a central bump to each filter, so that it favors image content over rounding noise."""
    outputs, inputs, height, width = conv.weight.shape
    if height * width == 1:
        return
    # Distances are in pixels. Dilated filters therefore lean on their middle tap, and respond
    # alike on large maps and on the calibration's small ones, where other taps hit padding.
    down = (torch.arange(height) - (height - 1) / 2) * conv.dilation[0]
    across = (torch.arange(width) - (width - 1) / 2) * conv.dilation[1]
    bump = torch.exp(-0.5 * (down[:, None].square() + across.square()))
    amplitude = torch.randn(outputs, inputs, 1, 1, generator=rng)
    amplitude += amplitude.sign()
    conv.weight += inputs**-0.5 * amplitude * bump / bump.norm()


def _fit_scale(
    layer: nn.Conv2d | nn.Linear,
    _: tuple[Tensor, ...],
    output: Tensor,
    gain: float,
    kept_mean: float,
) -> Tensor:
    """Rescale the weight so that the response has a root mean square of `gain`."""
    is_conv = isinstance(layer, nn.Conv2d)
    response = output.movedim(1, -1) if is_conv else output
    bias = 0.0 if layer.bias is None else layer.bias.clone()
    response = response - bias
    offset = (1 - kept_mean) * response.flatten(0, -2).mean(0)
    response -= offset
    scale = gain * response.square().mean().rsqrt()
    layer.weight *= scale
    if layer.bias is not None:
        layer.bias -= scale * offset
    response = scale * response + bias
    return response.movedim(-1, 1) if is_conv else response


def _fit_statistics(norm: nn.BatchNorm2d, args: tuple[Tensor, ...], kept_mean: float) -> None:
    """Derive the running statistics from the incoming batch."""
    (x,) = args
    variance, mean = torch.var_mean(x, (0, 2, 3), correction=0)
    # A pooled map has one sample per picture, far too few to trust a small variance.
    pooled = x.shape[2:].numel() == 1
    variance += x.square().mean() if pooled else 0.1 * variance.mean()
    variance += (kept_mean * mean).square()
    norm.running_mean.mul_(variance.sqrt()).add_((1 - kept_mean) * mean)
    norm.running_var.mul_(variance)
