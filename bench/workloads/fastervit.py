"""The any-resolution FasterViT-0 as a backbone.

Position embeddings and attention biases come from small MLPs over constant coordinates. They
are evaluated on every call, so folding them away is left to whoever optimizes the graph.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import weights

Size = tuple[int, int]

RESOLUTION = (576, 960)
SMALL_RESOLUTION = (128, 256)
WINDOW = 7
CARRIERS = 2  # Along each side of a window.


def _partition(x: Tensor, side: int) -> Tensor:
    """Cut NHWC maps into square tiles, one token sequence per tile."""
    _, height, width, dim = x.shape
    tiles = x.reshape(-1, height // side, side, width // side, side, dim)
    return tiles.transpose(2, 3).reshape(-1, side * side, dim)


def _stitch(tiles: Tensor, side: int, grid: Size) -> Tensor:
    """Undo `_partition` for maps of `grid` tiles."""
    rows, columns = grid
    dim = tiles.shape[2]
    x = tiles.reshape(-1, rows, columns, side, side, dim)
    return x.transpose(2, 3).reshape(-1, rows * side, columns * side, dim)


def _points(rows: int, columns: int) -> Tensor:
    return torch.cartesian_prod(torch.arange(rows), torch.arange(columns))


def _coordinate_mlp(outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(2, 512), nn.ReLU(), nn.Linear(512, outputs, bias=False))


class RelativeBias(nn.Module):
    """Attention bias of a token grid as a function of log-spaced offsets.

    The `prefix` tokens ahead of the grid get no bias.
    """

    def __init__(self, heads: int, grid: Size, prefix: int) -> None:
        super().__init__()
        rows, columns = grid
        self.tokens = rows * columns
        self.prefix = prefix
        self.mlp = _coordinate_mlp(heads)
        reach = torch.tensor([rows - 1, columns - 1])
        offsets = 8 * (_points(2 * rows - 1, 2 * columns - 1) - reach) / reach
        offsets = offsets.sign() * offsets.abs().log1p() / math.log(8)
        points = _points(rows, columns)
        down, across = (points[:, None] - points + reach).flatten(0, 1).unbind(1)
        self.offsets = nn.Buffer(offsets, persistent=False)
        self.index = nn.Buffer(down * (2 * columns - 1) + across, persistent=False)

    def forward(self) -> Tensor:
        pairs = self.mlp(self.offsets).index_select(0, self.index).view(self.tokens, self.tokens, -1)
        bias = 16 * pairs.permute(2, 0, 1).sigmoid()
        return F.pad(bias, (self.prefix, 0, self.prefix, 0)) if self.prefix else bias


class Encoder(nn.Module):
    """A pre-norm transformer layer with a relative position bias."""

    def __init__(self, dim: int, heads: int, grid: Size, prefix: int = 0) -> None:
        super().__init__()
        self.heads = heads
        self.head_dim = dim // heads
        self.attention_norm = nn.LayerNorm(dim)
        self.qkv = nn.Linear(dim, 3 * dim)
        self.position_bias = RelativeBias(heads, grid, prefix)
        self.attention_out = nn.Linear(dim, dim)
        self.mlp_norm = nn.LayerNorm(dim)
        self.mlp_in = nn.Linear(dim, 4 * dim)
        self.mlp_out = nn.Linear(4 * dim, dim)

    def forward(self, x: Tensor) -> Tensor:
        _, tokens, dim = x.shape
        qkv = self.qkv(self.attention_norm(x)).view(-1, tokens, 3, self.heads, self.head_dim)
        qkv = qkv.permute(2, 0, 3, 1, 4)
        scores = qkv[0] @ qkv[1].transpose(2, 3) * self.head_dim**-0.5 + self.position_bias()
        mixed = (scores.softmax(3) @ qkv[2]).transpose(1, 2).reshape(-1, tokens, dim)
        x = x + self.attention_out(mixed)
        return x + self.mlp_out(F.gelu(self.mlp_in(self.mlp_norm(x))))


class WindowBlock(nn.Module):
    """Attention within windows, which exchange information through their carrier tokens."""

    def __init__(self, dim: int, heads: int, grid: Size, hierarchical: bool) -> None:
        super().__init__()
        self.grid = grid
        self.carrier_grid = (grid[0] * CARRIERS, grid[1] * CARRIERS)
        coordinates = _points(WINDOW, WINDOW) / (WINDOW // 2) - 1
        self.coordinates = nn.Buffer(coordinates[None], persistent=False)
        self.position = _coordinate_mlp(dim)
        self.across = Encoder(dim, heads, self.carrier_grid) if hierarchical else None
        self.within = Encoder(dim, heads, (WINDOW, WINDOW), CARRIERS**2 if hierarchical else 0)

    def forward(self, x: Tensor, carriers: Tensor | None) -> tuple[Tensor, Tensor | None]:
        x = x + self.position(self.coordinates)
        if self.across is None or carriers is None:
            return self.within(x), None
        carriers = self.across(_stitch(carriers, CARRIERS, self.grid).flatten(1, 2))
        carriers = _partition(carriers.reshape(-1, *self.carrier_grid, x.shape[2]), CARRIERS)
        carriers, x = self.within(torch.cat([carriers, x], 1)).split([CARRIERS**2, WINDOW**2], 1)
        return x, carriers


class WindowStage(nn.Module):
    """Pads a map to whole windows, runs attention blocks on them and crops the result."""

    def __init__(self, dim: int, depth: int, heads: int, size: Size, hierarchical: bool) -> None:
        super().__init__()
        self.size = size
        self.grid = (math.ceil(size[0] / WINDOW), math.ceil(size[1] / WINDOW))
        self.tokenizer = None
        if hierarchical:
            # The pooling covers the padded map and leaves CARRIERS cells per window side.
            stride = WINDOW // CARRIERS
            kernel = tuple(n * WINDOW - (n * CARRIERS - 1) * stride for n in self.grid)
            self.tokenizer = nn.Sequential(
                nn.Conv2d(dim, dim, 3, padding=1, groups=dim), nn.AvgPool2d(kernel, stride)
            )
        self.blocks = nn.ModuleList(WindowBlock(dim, heads, self.grid, hierarchical) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        height, width = self.size
        x = F.pad(x, (0, -width % WINDOW, 0, -height % WINDOW))
        carriers = None
        if self.tokenizer is not None:
            carriers = _partition(self.tokenizer(x).permute(0, 2, 3, 1), CARRIERS)
        x = _partition(x.permute(0, 2, 3, 1), WINDOW)
        for block in self.blocks:
            x, carriers = block(x, carriers)
        return _stitch(x, WINDOW, self.grid).permute(0, 3, 1, 2)[:, :, :height, :width]


class ConvBlock(nn.Module):
    """The residual block of the two high-resolution stages."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(dim, dim, 3, padding=1),
            nn.BatchNorm2d(dim),
            nn.GELU(),
            nn.Conv2d(dim, dim, 3, padding=1),
        )
        self.norm_out = nn.BatchNorm2d(dim)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.norm_out(self.body(x))


class Downsample(nn.Module):
    """Normalizes over channels, then halves the resolution and doubles the width."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim, eps=1e-6)
        self.conv = nn.Conv2d(dim, 2 * dim, 3, 2, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(self.norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2))


class FasterViT(nn.Sequential):
    """Maps NCHW images of `resolution`, a multiple of 32, to 512 channels at stride 32."""

    def __init__(self, resolution: Size) -> None:
        height, width = resolution
        super().__init__(
            nn.Conv2d(3, 64, 3, 2, 1, bias=False),
            nn.BatchNorm2d(64, eps=1e-4),
            nn.ReLU(inplace=True),
            nn.Conv2d(64, 64, 3, 2, 1, bias=False),
            nn.BatchNorm2d(64, eps=1e-4),
            nn.ReLU(inplace=True),
            *(ConvBlock(64) for _ in range(2)),
            Downsample(64),
            *(ConvBlock(128) for _ in range(3)),
            Downsample(128),
            WindowStage(256, 6, 8, (height // 16, width // 16), hierarchical=True),
            Downsample(256),
            WindowStage(512, 5, 16, (height // 32, width // 32), hierarchical=False),
            nn.BatchNorm2d(512),
        )


def build(small: bool, device: str) -> nn.Module:
    """Build the backbone for one of its two resolutions, which share their weights."""
    sample = weights.images(6, 3, *SMALL_RESOLUTION, weights.CALIBRATION_SEED)
    model = FasterViT(SMALL_RESOLUTION)
    weights.initialize(model, [sample], device, branch_ends=["*_out", "*.position.2"], kept_mean=0)
    return model if small else weights.transplant(model, FasterViT(RESOLUTION), device)
