#!/usr/bin/env python3
"""Plans models of timm, torchvision and transformers for an H100, with no GPU, and lists wasteful steps.

A step's work is the scalar instructions of all its loops. A step of plain nodes needs a few for each element
that it reads or writes, so many more mean that something is computed over and over.
FOLDER keeps the exports, which have random weights.
"""

import argparse
import math
import re
import subprocess
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

TIMM = """
beit_base_patch16_224 caformer_s18 cait_xxs24_224 coat_lite_tiny coatnet_nano_rw_224 convit_tiny
convmixer_768_32 convnext_atto convnextv2_atto crossvit_tiny_240 cspdarknet53 davit_tiny
deit_tiny_patch16_224 densenet121 dla34 dm_nfnet_f0 edgenext_xx_small efficientformerv2_s0 efficientnet_b0
efficientvit_b0 fastvit_t8 focalnet_tiny_srf gcvit_xxtiny ghostnetv2_100 hiera_tiny_224 hrnet_w18_small
inception_next_tiny levit_128s maxvit_nano_rw_256 mixer_s16_224 mobilenetv4_conv_small mobilevit_xxs
mobilevitv2_050 mvitv2_tiny nest_tiny pit_ti_224 poolformer_s12 pvt_v2_b0 regnety_008 repvit_m0_9
res2net50_26w_4s swin_tiny_patch4_window7_224 swinv2_tiny_window8_256 tiny_vit_5m_224 twins_svt_small
xcit_nano_12_p16_224
"""
PICTURE, CLIP = (8, 3, 224, 224), (2, 3, 16, 112, 112)
TORCHVISION = {
    "shufflenet_v2_x1_0": PICTURE,
    "squeezenet1_1": PICTURE,
    "googlenet": PICTURE,
    "lraspp_mobilenet_v3_large": (1, 3, 512, 512),
    "r2plus1d_18": CLIP,
    "s3d": (1, 3, 16, 224, 224),
    "swin3d_t": CLIP,
}
TEXT = ("input_ids", (4, 256))
# By the name of its configuration: what differs from the defaults, and the input's name and shape.
TRANSFORMERS: dict[str, tuple[dict[str, Any], tuple[str, tuple[int, ...]]]] = {
    "Albert": ({"hidden_size": 768, "num_attention_heads": 12, "intermediate_size": 3072}, TEXT),
    "Bloom": ({"hidden_size": 512, "vocab_size": 9000}, TEXT),
    "ConvBert": ({}, TEXT),
    "DebertaV2": (
        {
            "hidden_size": 768,
            "num_attention_heads": 12,
            "vocab_size": 9000,
            "relative_attention": True,
            "pos_att_type": ["p2c", "c2p"],
        },
        TEXT,
    ),
    "GPTJ": ({"n_embd": 1024, "vocab_size": 9000}, TEXT),
    "GPTNeoX": ({"hidden_size": 512, "num_attention_heads": 8, "intermediate_size": 2048}, TEXT),
    "MPNet": ({}, TEXT),
    "Qwen2": (
        {
            "hidden_size": 896,
            "num_attention_heads": 14,
            "num_key_value_heads": 2,
            "intermediate_size": 4864,
            "vocab_size": 9000,
        },
        ("input_ids", (1, 1024)),
    ),
    "Segformer": ({}, ("pixel_values", (1, 3, 512, 512))),
    "Wav2Vec2": ({}, ("input_values", (1, 80000))),
    "Wav2Vec2Conformer": ({"conv_depthwise_kernel_size": 31}, ("input_values", (1, 80000))),
    "WavLM": ({}, ("input_values", (1, 80000))),
}
NAMES = [*TIMM.split(), *TORCHVISION, *TRANSFORMERS]
LAYERS = 2  # further ones would only repeat their steps
INSTRUCTIONS_FOR_AN_ELEMENT = 8


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, input_name: str | None = None) -> None:
        super().__init__()
        self.model, self.input_name = model, input_name

    def forward(self, x: torch.Tensor) -> Any:
        mask = {"attention_mask": x > 0} if self.input_name == "input_ids" else {}
        result = self.model(**{self.input_name: x}, **mask) if self.input_name else self.model(x)
        return next(iter(result.values())) if isinstance(result, dict) else result


def build(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    if name in TIMM.split():
        import timm

        model = timm.create_model(name)
        return model, torch.randn(8, *model.default_cfg["input_size"])
    if name in TORCHVISION:
        import torchvision

        extra = {"weights_backbone": None} if name.startswith("lraspp") else {}
        return FirstOutput(torchvision.models.get_model(name, **extra)), torch.randn(TORCHVISION[name])
    import transformers

    settings, (input_name, shape) = TRANSFORMERS[name]
    config = getattr(transformers, f"{name}Config")(**settings, num_hidden_layers=LAYERS, use_cache=False)
    sample = torch.randint(5, 999, shape) if input_name == "input_ids" else torch.randn(shape)
    return FirstOutput(transformers.AutoModel.from_config(config), input_name), sample


@torch.no_grad()
def export(name: str, path: Path, batch: int | None = None) -> None:
    model, sample = build(name)
    # Equal weights would be merged, and biases of zero dropped.
    for parameter in model.parameters():
        parameter.add_(torch.randn_like(parameter), alpha=0.01)
    torch.onnx.export(model.eval(), (sample[:batch],), path, dynamo=False, opset_version=18)


@dataclass(frozen=True)
class Step:
    model: str
    number: int
    loops: str
    work: int
    elements: int  # read or written

    @property
    def excess(self) -> int:
        return self.work - INSTRUCTIONS_FOR_AN_ELEMENT * self.elements


def steps_in(model: str, plan: str) -> Iterator[Step]:
    """Those that are a loop nest alone."""
    for number, body in re.findall(r"^step (\d+): (?:copy|map|reduce)\n((?:  .*\n)+)", plan, re.MULTILINE):
        loops = re.findall(r"loops (.*)", body)[0]
        points = math.prod(map(int, re.findall(r"\d+", loops.partition(",")[0])))
        code = [line for line in re.findall(r"  v\d+: .*", body) if "= constant" not in line]
        instructions = len(code) + sum(
            line.count(")/") + line.count(")%") + line.count(" if ") for line in code
        )
        elements = sum(map(int, re.findall(r"(?:reads|writes) \w+ \(\w+, (\d+) x", body)))
        yield Step(model, int(number), loops, points * instructions, elements)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default all")
    parser.add_argument("--program", type=Path, default=Path(__file__).parents[1] / "build/bin/outpace")
    parser.add_argument("--listed", type=int, default=20, help="how many models, each with its worst step")
    options = parser.parse_intermixed_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    worst = []
    for name in options.names or NAMES:
        path = options.folder / f"{name}.onnx"
        if not path.exists():
            export(name, path)
        command = [options.program, "inspect", path, "--plan", "--target", "h100", "--precision", "fp16"]
        plan = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        worst.append(max(steps_in(name, plan), key=lambda step: step.excess))
    print("| Model | Step | Loops | Million instructions | For each element |\n|---|---:|---|---:|---:|")
    for step in sorted(worst, key=lambda step: -step.excess)[: options.listed]:
        millions, each = step.work / 1e6, step.work / step.elements
        print(f"| {step.model} | {step.number} | {step.loops} | {millions:.0f} | {each:.0f} |")


if __name__ == "__main__":
    main()
