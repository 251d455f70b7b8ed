"""The two networks of latent diffusion, with Stable Diffusion 1.5's widths."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def normed_conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, inputs), nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1))


def doubling(width: int) -> nn.Module:
    return nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(width, width, 3, padding=1))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, time_width: int = 0) -> None:
        super().__init__()
        self.first, self.second = normed_conv(inputs, outputs), normed_conv(outputs, outputs)
        self.skip = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()
        self.time = nn.Linear(time_width, outputs) if time_width else None

    def forward(self, x: Tensor, time: Tensor | None = None) -> Tensor:
        y = self.first(x)
        if self.time is not None:
            y = y + self.time(F.silu(time))[:, :, None, None]
        return self.skip(x) + self.second(y)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, source_width: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.out = nn.Linear(width, width, bias=False), nn.Linear(width, width)
        self.key, self.value = (nn.Linear(source_width, width, bias=False) for _ in range(2))

    def forward(self, x: Tensor, source: Tensor) -> Tensor:
        parts = self.query(x), self.key(source), self.value(source)
        mixed = F.scaled_dot_product_attention(
            *(p.unflatten(2, (self.heads, -1)).transpose(1, 2) for p in parts)
        )
        return self.out(mixed.transpose(1, 2).flatten(2))


class PixelAttention(nn.Module):
    """One head as wide as the map."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.attention = nn.GroupNorm(32, width), Attention(width, 1, width)

    def forward(self, x: Tensor) -> Tensor:
        pixels = self.norm(x).flatten(2).transpose(1, 2)
        return x + self.attention(pixels, pixels).transpose(1, 2).reshape(x.shape)


class VaeDecoder(nn.Sequential):
    def __init__(self) -> None:
        layers = [
            nn.Conv2d(4, 512, 3, padding=1),
            Residual(512, 512),
            PixelAttention(512),
            Residual(512, 512),
        ]
        for inputs, width in ((512, 512), (512, 512), (512, 256), (256, 128)):
            layers += [Residual(inputs, width), Residual(width, width), Residual(width, width)]
            layers += [doubling(width)] if width > 128 else []
        super().__init__(*layers, normed_conv(128, 3))


class Level(nn.Module):
    """A residual block, then attention to the pixels, attention to the text and a gated MLP."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.residual = Residual(inputs, width, 1280)
        self.enter = nn.Sequential(nn.GroupNorm(32, width), nn.Conv2d(width, width, 1))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.to_pixels, self.to_text = Attention(width, 8, width), Attention(width, 8, 768)
        self.widen, self.narrow = nn.Linear(width, 8 * width), nn.Linear(4 * width, width)
        self.leave = nn.Conv2d(width, width, 1)

    def forward(self, x: Tensor, time: Tensor, text: Tensor) -> Tensor:
        x = self.residual(x, time)
        y = self.enter(x).flatten(2).transpose(1, 2)
        normed = self.norms[0](y)
        y = y + self.to_pixels(normed, normed)
        y = y + self.to_text(self.norms[1](y), text)
        value, gate = self.widen(self.norms[2](y)).chunk(2, 2)
        y = y + self.narrow(value * F.gelu(gate))
        return x + self.leave(y.transpose(1, 2).reshape(x.shape))


class UNet(nn.Module):
    """Three resolutions, with heads 40, 80 and 160 wide."""

    def __init__(self) -> None:
        super().__init__()
        self.time = nn.Sequential(nn.Linear(320, 1280), nn.SiLU(), nn.Linear(1280, 1280))
        self.enter, self.leave = nn.Conv2d(4, 320, 3, padding=1), normed_conv(320, 4)
        self.down = nn.ModuleList(Level(*pair) for pair in ((320, 320), (320, 640), (640, 1280)))
        self.shrink = nn.ModuleList(
            [nn.Conv2d(320, 320, 3, 2, 1), nn.Conv2d(640, 640, 3, 2, 1), Residual(1280, 1280)]
        )
        self.grow = nn.ModuleList([nn.Identity(), doubling(1280), doubling(640)])
        self.up = nn.ModuleList(Level(*pair) for pair in ((2560, 1280), (1920, 640), (960, 320)))

    def forward(self, latent: Tensor, time: Tensor, text: Tensor) -> Tensor:
        x, time, skips = self.enter(latent), self.time(time), []
        for level, shrink in zip(self.down, self.shrink, strict=False):
            skips.append(level(x, time, text))
            x = shrink(skips[-1])
        for grow, level in zip(self.grow, self.up, strict=False):
            x = level(torch.cat([grow(x), skips.pop()], 1), time, text)
        return self.leave(x)
