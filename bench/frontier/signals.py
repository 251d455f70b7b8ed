"""Text lines, speech, volumes and super-resolution."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Crnn(nn.Module):
    """A text-line reader: convolutions, then two bidirectional LSTMs over 100 columns."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        widths, pools = (3, 64, 128, 256, 256, 512), (2, 2, (2, 1), (2, 1), (2, 1))
        for inputs, width, pool in zip(widths, widths[1:], pools, strict=False):
            layers += [
                nn.Conv2d(inputs, width, 3, padding=1),
                nn.BatchNorm2d(width),
                nn.ReLU(),
                nn.MaxPool2d(pool),
            ]
        self.features = nn.Sequential(*layers)
        self.lstm, self.letters = nn.LSTM(512, 256, 2, bidirectional=True), nn.Linear(512, 96)

    def forward(self, image: Tensor) -> Tensor:
        return self.letters(self.lstm(self.features(image)[:, :, 0].permute(2, 0, 1))[0])


class DilatedStack(nn.Module):
    def __init__(self, width: int, size: int) -> None:
        super().__init__()

        def conv(dilation: int) -> list[nn.Module]:
            return [
                nn.LeakyReLU(0.1),
                nn.Conv1d(width, width, size, dilation=dilation, padding=dilation * (size // 2)),
            ]

        self.pairs = nn.ModuleList(nn.Sequential(*conv(dilation), *conv(1)) for dilation in (1, 3, 5))

    def forward(self, x: Tensor) -> Tensor:
        for pair in self.pairs:
            x = x + pair(x)
        return x


class HifiGan(nn.Module):
    """The V1 vocoder: 256 samples for each frame."""

    def __init__(self) -> None:
        super().__init__()
        stages = ((256, 8), (128, 8), (64, 2), (32, 2))
        self.enter, self.leave = nn.Conv1d(80, 512, 7, padding=3), nn.Conv1d(32, 1, 7, padding=3)
        self.grow = nn.ModuleList(
            nn.ConvTranspose1d(2 * w, w, 2 * rate, rate, rate // 2) for w, rate in stages
        )
        self.stacks = nn.ModuleList(
            nn.ModuleList(DilatedStack(w, size) for size in (3, 7, 11)) for w, _ in stages
        )

    def forward(self, mel: Tensor) -> Tensor:
        x = self.enter(mel)
        for grow, (a, b, c) in zip(self.grow, self.stacks, strict=False):
            x = grow(F.leaky_relu(x, 0.1))
            x = (a(x) + b(x) + c(x)) / 3
        return self.leave(F.leaky_relu(x)).tanh()


class UNet3d(nn.Module):
    """A medical segmenter with the sizes of MLPerf's."""

    def __init__(self) -> None:
        super().__init__()

        def block(inputs: int, width: int, stride: int) -> nn.Module:
            convs = (
                nn.Conv3d(inputs, width, 3, stride, 1, bias=False),
                nn.Conv3d(width, width, 3, 1, 1, bias=False),
            )
            return nn.Sequential(
                *(m for conv in convs for m in (conv, nn.InstanceNorm3d(width, affine=True), nn.ReLU()))
            )

        widths = (32, 64, 128, 256, 320, 320)
        pairs = list(itertools.pairwise(widths))
        self.enter, self.leave = block(1, 32, 1), nn.Conv3d(32, 3, 1)
        self.down = nn.ModuleList(block(fine, coarse, 2) for fine, coarse in pairs)
        self.grow = nn.ModuleList(nn.ConvTranspose3d(coarse, fine, 2, 2) for fine, coarse in reversed(pairs))
        self.up = nn.ModuleList(block(2 * fine, fine, 1) for fine, _ in reversed(pairs))

    def forward(self, volume: Tensor) -> Tensor:
        x, skips = self.enter(volume), []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for grow, up in zip(self.grow, self.up, strict=False):
            x = up(torch.cat([grow(x), skips.pop()], 1))
        return self.leave(x)


class DenseBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(64 + 32 * index, 32, 3, padding=1) for index in range(4))
        self.leave = nn.Conv2d(192, 64, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        maps = [x]
        for conv in self.convs:
            maps.append(F.leaky_relu(conv(torch.cat(maps, 1)), 0.2))
        return x + 0.2 * self.leave(torch.cat(maps, 1))


class Esrgan(nn.Module):
    """Four-fold super-resolution with six groups of three dense blocks."""

    def __init__(self) -> None:
        super().__init__()

        def conv() -> list[nn.Module]:
            return [nn.Conv2d(64, 64, 3, padding=1), nn.LeakyReLU(0.2)]

        self.enter, self.body = nn.Conv2d(3, 64, 3, padding=1), nn.Conv2d(64, 64, 3, padding=1)
        self.groups = nn.ModuleList(nn.Sequential(DenseBlock(), DenseBlock(), DenseBlock()) for _ in range(6))
        grow = [m for _ in range(2) for m in (nn.Upsample(scale_factor=2), *conv())]
        self.leave = nn.Sequential(*grow, *conv(), nn.Conv2d(64, 3, 3, padding=1))

    def forward(self, image: Tensor) -> Tensor:
        x = first = self.enter(image)
        for group in self.groups:
            x = x + 0.2 * group(x)
        return self.leave(first + self.body(x))
