"""The kinds of model that people deploy today, in PyTorch with seeded weights."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from workloads.weights import images, initialize

from . import detectors, diffusion, language, signals

__all__ = ["WORKLOADS", "Workload", "noise", "pictures", "tokens"]

Sampler = Callable[[int], dict[str, Tensor]]


def pictures(batch: int, channels: int, height: int, width: int) -> Sampler:
    return lambda seed: {"image": images(batch, channels, height, width, seed)}


def noise(**shapes: tuple[int, ...]) -> Sampler:
    def sample(seed: int) -> dict[str, Tensor]:
        rng = torch.Generator().manual_seed(seed)
        return {name: torch.randn(shape, generator=rng) for name, shape in shapes.items()}

    return sample


def tokens(batch: int, length: int) -> Sampler:
    return lambda seed: {
        "ids": torch.randint(5, 30000, (batch, length), generator=torch.Generator().manual_seed(seed))
    }


@dataclass(frozen=True)
class Workload:
    """`dynamo` picks the exporter. `fitted` draws weights by `initialize`, which BatchNorm needs."""

    make: Callable[[], nn.Module]
    sample: Sampler
    dynamo: bool = False
    fitted: bool = False

    def inputs(self, seed: int = 0) -> dict[str, Tensor]:
        return self.sample(seed)

    def build(self, device: str = "cpu") -> nn.Module:
        torch.manual_seed(0)
        model = self.make().eval().requires_grad_(False)
        if self.fitted:
            return initialize(model, [x[:4] for x in self.sample(1).values()], device)
        return model.to(device)


WORKLOADS = {
    "yolo_m_b1": Workload(detectors.Yolo, pictures(1, 3, 640, 640), fitted=True),
    "yolo_m_b16": Workload(detectors.Yolo, pictures(16, 3, 640, 640), fitted=True),
    "rtdetr_r50": Workload(detectors.RtDetr, pictures(1, 3, 640, 640), fitted=True),
    "sam_vit_b": Workload(detectors.SamEncoder, pictures(1, 3, 1024, 1024)),
    "vae_decoder": Workload(diffusion.VaeDecoder, noise(latent=(1, 4, 64, 64)), dynamo=True),
    "diffusion_unet": Workload(
        diffusion.UNet, noise(latent=(2, 4, 64, 64), time=(2, 320), text=(2, 77, 768)), dynamo=True
    ),
    "llama_prefill": Workload(language.Prefill, tokens(1, 2048), dynamo=True),
    "crnn_lstm": Workload(signals.Crnn, pictures(32, 3, 32, 400)),
    "hifigan": Workload(signals.HifiGan, noise(mel=(1, 80, 800))),
    "unet3d": Workload(signals.UNet3d, noise(volume=(1, 1, 128, 128, 128))),
    "esrgan": Workload(signals.Esrgan, pictures(1, 3, 256, 256)),
}
