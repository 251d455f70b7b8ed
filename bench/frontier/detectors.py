"""Detectors and a segmentation encoder."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def unit(inputs: int, outputs: int, size: int = 1, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


class SplitStage(nn.Module):
    """Half of the channels pass through a chain of blocks, and every link of the chain is kept."""

    def __init__(self, inputs: int, outputs: int, depth: int, residual: bool) -> None:
        super().__init__()
        half = outputs // 2
        self.residual = residual
        self.enter, self.leave = unit(inputs, outputs), unit((2 + depth) * half, outputs)
        self.blocks = nn.ModuleList(
            nn.Sequential(unit(half, half, 3), unit(half, half, 3)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        links = list(self.enter(x).chunk(2, 1))
        for block in self.blocks:
            links.append(links[-1] + block(links[-1]) if self.residual else block(links[-1]))
        return self.leave(torch.cat(links, 1))


class PoolPyramid(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter, self.leave = unit(width, width // 2), unit(2 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.enter(x)]
        for _ in range(3):
            levels.append(F.max_pool2d(levels[-1], 5, 1, 2))
        return self.leave(torch.cat(levels, 1))


class Yolo(nn.Module):
    """A one-stage detector with the sizes of YOLOv8-m. It returns box distances and class scores."""

    def __init__(self) -> None:
        super().__init__()

        def stage(inputs: int, outputs: int, depth: int) -> list[nn.Module]:
            return [unit(inputs, outputs, 3, 2), SplitStage(outputs, outputs, depth, True)]

        def head(inputs: int, width: int, outputs: int) -> nn.Module:
            return nn.Sequential(unit(inputs, width, 3), unit(width, width, 3), nn.Conv2d(width, outputs, 1))

        self.to8 = nn.Sequential(unit(3, 48, 3, 2), *stage(48, 96, 2), *stage(96, 192, 4))
        self.to16 = nn.Sequential(*stage(192, 384, 4))
        self.to32 = nn.Sequential(*stage(384, 576, 2), PoolPyramid(576))
        self.up16, self.up8 = SplitStage(960, 384, 2, False), SplitStage(576, 192, 2, False)
        self.shrink8, self.down16 = unit(192, 192, 3, 2), SplitStage(576, 384, 2, False)
        self.shrink16, self.down32 = unit(384, 384, 3, 2), SplitStage(960, 576, 2, False)
        self.boxes = nn.ModuleList(head(width, 64, 64) for width in (192, 384, 576))
        self.classes = nn.ModuleList(head(width, 192, 80) for width in (192, 384, 576))
        self.register_buffer("bins", torch.arange(16.0).view(1, 16, 1, 1))

    def forward(self, image: Tensor) -> Tensor:
        c8 = self.to8(image)
        c16 = self.to16(c8)
        c32 = self.to32(c16)
        m16 = self.up16(torch.cat([F.interpolate(c32, scale_factor=2), c16], 1))
        p8 = self.up8(torch.cat([F.interpolate(m16, scale_factor=2), c8], 1))
        p16 = self.down16(torch.cat([self.shrink8(p8), m16], 1))
        p32 = self.down32(torch.cat([self.shrink16(p16), c32], 1))
        levels = zip((p8, p16, p32), self.boxes, self.classes, strict=False)
        cells = torch.cat([torch.cat([box(p), scores(p)], 1).flatten(2) for p, box, scores in levels], 2)
        sides, scores = cells.split([64, 80], 1)
        distances = F.conv2d(sides.unflatten(1, (4, 16)).transpose(1, 2).softmax(1), self.bins)[:, 0]
        return torch.cat([distances, scores.sigmoid()], 1)


class RtDetr(nn.Module):
    """RT-DETR with deformable attention. It picks 300 queries by TopK, so their order is left out."""

    def __init__(self) -> None:
        from transformers import RTDetrConfig, RTDetrForObjectDetection

        super().__init__()
        self.model = RTDetrForObjectDetection(RTDetrConfig(num_labels=80, freeze_backbone_batch_norms=False))

    def forward(self, image: Tensor) -> Tensor:
        found = self.model(pixel_values=image)
        return torch.cat([found.logits, found.pred_boxes], 2).mean(1)


class SamEncoder(nn.Module):
    """Segment Anything's ViT-B: attention in windows and over 4,096 tokens, with relative positions."""

    def __init__(self) -> None:
        import timm

        super().__init__()
        self.model = timm.create_model("samvit_base_patch16")
        for name, table in self.model.named_parameters():
            if "rel_pos" in name:
                nn.init.normal_(table, std=0.02)

    def forward(self, image: Tensor) -> Tensor:
        return self.model.forward_features(image)
