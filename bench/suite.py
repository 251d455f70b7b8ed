"""The cases behind docs/performance.md, the most important first."""

from collections.abc import Collection

from results import TWIN_OF, Case

SECTIONS = ("fp16", "frontier", "tf32", "a100", "loading", "switches", "dynamo")

# The workloads of bench/frontier, which have a section of their own.
FRONTIER = (
    "yolo_m_b1",
    "yolo_m_b16",
    "rtdetr_r50",
    "sam_vit_b",
    "vae_decoder",
    "diffusion_unet",
    "llama_prefill",
    "crnn_lstm",
    "hifigan",
    "unet3d",
    "esrgan",
)

# Each optimization is measured on one workload that gains from it.
SWITCHES = {
    "epilogues": ("resnet50_b1", "Biases, residuals and activations take a kernel of their own"),
    "fused-attention": ("vit_b16_b8", "Attention is two products and a softmax"),
    "dependent-launch": (
        "bert_base_b1",
        "A kernel cannot start before the previous one has ended",
    ),
    "in-place-concat": ("inception_v3", "A concatenation copies its parts"),
    "merge-siblings": ("inception_v3", "Products and convolutions that read one tensor stay apart"),
    "sliding": ("east_1024", "A convolution loads its input once for each tap"),
    "branches": ("resnet50_b1", "Independent steps run one after another"),
    "whole-run-tuning": ("east_512", "Each step keeps the winner of its own trial"),
}


def cases(workloads: list[str], sections: Collection[str] = SECTIONS) -> list[Case]:
    first_suite = [name for name in workloads if name not in FRONTIER]
    special = {
        "frontier": [(name, "") for name in workloads if name in FRONTIER],
        "a100": [(name, "") for name in first_suite if name not in TWIN_OF],
        "switches": [(name, switch) for switch, (name, _) in SWITCHES.items() if name in workloads],
    }
    plain, chosen = [(name, "") for name in first_suite], [name for name in SECTIONS if name in sections]
    return [Case(section, *pair) for section in chosen for pair in special.get(section, plain)]
