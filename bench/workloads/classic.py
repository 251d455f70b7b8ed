"""LeNet and the standard models of torchvision, timm and transformers.

The libraries are slow to import, so each is loaded only by the builders that need it.
"""

import torch
from torch import Tensor, nn

from . import weights

VIT_SIZE = 224
VIT_SMALL_SIZE = 64
_VOCABULARY = 30522
_FIRST_WORD, _CLS, _SEP = 1000, 101, 102


def _pictures(batch: int, size: int, channels: int = 3) -> list[Tensor]:
    return [weights.images(batch, channels, size, size, weights.CALIBRATION_SEED)]


def lenet(small: bool, device: str) -> nn.Module:
    """LeNet as in the MXNet examples: 20 and 50 filters, 500 hidden units and tanh."""
    model = nn.Sequential(
        nn.Conv2d(1, 20, 5),
        nn.Tanh(),
        nn.MaxPool2d(2),
        nn.Conv2d(20, 50, 5),
        nn.Tanh(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(50 * 4 * 4, 500),
        nn.Tanh(),
        nn.Linear(500, 10),
    )
    return weights.initialize(model, _pictures(32, 28, channels=1), device, heads=["9"])


def inception_v3(small: bool, device: str) -> nn.Module:
    """Inception-v3 without its auxiliary classifier."""
    from torchvision import models

    model = models.inception_v3(aux_logits=False, init_weights=False)
    return weights.initialize(model, _pictures(8, 203), device, heads=["fc"], kept_mean=0.8)


def resnet50(small: bool, device: str) -> nn.Module:
    """ResNet-50, with the stride on the 3x3 convolutions."""
    from torchvision import models

    return weights.initialize(
        models.resnet50(), _pictures(8, 128), device, branch_ends=["*.bn3"], heads=["fc"]
    )


def mobilenet_v3(small: bool, device: str) -> nn.Module:
    """MobileNetV3-Large."""
    from torchvision import models

    model = models.mobilenet_v3_large()
    branch_ends = [
        f"features.{index}.block.{len(layer.block) - 1}.1"
        for index, layer in enumerate(model.features)
        if getattr(layer, "use_res_connect", False)
    ]
    # Its wide filters see much padding, so statistics do not carry over between sizes.
    sample = _pictures(16, 96 if small else 224)
    return weights.initialize(model, sample, device, branch_ends=branch_ends, heads=["classifier.3"])


def vit_b16(small: bool, device: str) -> nn.Module:
    """ViT-B/16, with a position table of the size that its input needs."""
    import timm

    size = VIT_SMALL_SIZE if small else VIT_SIZE
    model = timm.create_model("vit_base_patch16_224", img_size=size, weight_init="skip")
    return weights.initialize(model, _pictures(4, size), device, branch_ends=["*.attn.proj", "*.mlp.fc2"])


class Bert(nn.Module):
    """BERT-base without its pooler, returning the last hidden state."""

    def __init__(self) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        self.bert = BertModel(BertConfig(vocab_size=_VOCABULARY), add_pooling_layer=False)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        # Given a 2-D mask, transformers reads it back on the host to see if it can be dropped.
        mask = attention_mask[:, None, None, :].bool()
        return self.bert(input_ids=input_ids, attention_mask=mask).last_hidden_state


def sentences(shape: tuple[int, ...], seed: int) -> dict[str, Tensor]:
    """Random token sequences, each padded by at least one token and at most half its length."""
    batch, length = shape
    rng = torch.Generator().manual_seed(seed)
    used = torch.randint(length // 2, length, (batch, 1), generator=rng)
    ids = torch.randint(_FIRST_WORD, _VOCABULARY, shape, generator=rng)
    ids[:, 0] = _CLS
    ids.scatter_(1, used - 1, _SEP)
    mask = (torch.arange(length) < used).long()
    return {"input_ids": ids * mask, "attention_mask": mask}


def bert_base(small: bool, device: str) -> nn.Module:
    """BERT-base with scaled-dot-product attention."""
    sample = list(sentences((2, 64), weights.CALIBRATION_SEED).values())
    return weights.initialize(Bert(), sample, device, branch_ends=["*.output.dense"])
