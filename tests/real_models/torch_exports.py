"""Exports one model with PyTorch: torch_exports.py NAME hub|seeded FILE.

`hub` loads published weights. `seeded` builds the same architecture from a configuration, without a network.
"""

import sys
from dataclasses import dataclass, field

import torch
from torch import nn


@dataclass
class Export:
    module: nn.Module
    inputs: dict[str, torch.Tensor]
    outputs: list[str]
    free_axes: dict[str, dict[int, str]] = field(default_factory=dict)


class Call(nn.Module):
    """Gives a model an interface of plain tensors."""

    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}
TOKEN_AXES = {0: "batch", 1: "length"}


def damp_residuals(model):
    """Keeps a ResNet's activations near 1 without trained statistics, and leaves no branch at zero."""
    for name, tensor in model.state_dict().items():
        if name.endswith(("bn3.weight", "layer.2.normalization.weight")):
            tensor.fill_(0.3)


def minilm(_pretrained):
    from transformers import BertConfig, BertModel

    config = BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    names = ["input_ids", "attention_mask", "token_type_ids"]
    module = Call(BertModel(config), lambda model, *tensors: model(*tensors).last_hidden_state)
    inputs = {name: torch.tensor([[1, 1, 1, 0]] * 2) for name in names}
    return Export(module, inputs, ["last_hidden_state"], dict.fromkeys(names, TOKEN_AXES))


def speech(_pretrained):
    """VITS, as Piper's voices are: the length of the sound depends on the durations that it predicts."""
    from transformers import VitsConfig, VitsModel

    config = VitsConfig(
        vocab_size=256,
        num_hidden_layers=2,
        upsample_initial_channel=256,
        upsample_rates=[8, 8, 4],
        upsample_kernel_sizes=[16, 16, 8],
        resblock_kernel_sizes=[3, 7],
        resblock_dilation_sizes=[[1, 2], [3, 12]],
        prior_encoder_num_flows=2,
    )
    model = VitsModel(config)
    for layer in model.decoder.modules():
        if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d):
            layer.reset_parameters()

    def speak(model, tokens, lengths, scales):
        model.noise_scale, model.noise_scale_duration = scales[0], scales[2]
        mask = torch.arange(tokens.shape[1], device=tokens.device) < lengths[:, None]
        return model(tokens, mask.long(), speaking_rate=1 / scales[1]).waveform

    inputs = {
        "input": torch.randint(100, (1, 12)),
        "input_lengths": torch.tensor([12]),
        "scales": torch.tensor([0.0, 1.0, 0.0]),
    }
    return Export(Call(model, speak), inputs, ["output"], {"input": {1: "length"}})


def resnet50(pretrained):
    import timm

    model = timm.create_model("resnet50.a1_in1k", pretrained=pretrained)
    if not pretrained:
        damp_residuals(model)
    return Export(model, {"image": torch.rand(1, 3, 64, 64)}, ["logits"], {"image": IMAGE_AXES})


def detr(pretrained):
    from transformers import DetrConfig, DetrForObjectDetection

    if pretrained:
        model = DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    else:
        model = DetrForObjectDetection(DetrConfig(num_labels=91))
        damp_residuals(model)
    module = Call(model, lambda model, *tensors: model(*tensors, return_dict=False)[:2])
    inputs = {"pixel_values": torch.rand(2, 3, 64, 96), "pixel_mask": torch.ones(2, 64, 96, dtype=torch.long)}
    axes = {"pixel_values": IMAGE_AXES, "pixel_mask": {0: "batch", 1: "height", 2: "width"}}
    return Export(module, inputs, ["logits", "boxes"], axes)


def distilgpt2(pretrained):
    from transformers import DynamicCache, GPT2Config, GPT2LMHeadModel

    if pretrained:
        model = GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    else:
        model = GPT2LMHeadModel(GPT2Config(n_layer=6))

    def step(model, tokens, mask, positions, *past):
        cache = DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = model(tokens, past_key_values=cache, attention_mask=mask, position_ids=positions).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    parts = [f"{layer}.{part}" for layer in range(6) for part in ("key", "value")]
    past = {f"past.{part}": torch.rand(2, 12, 4, 64) for part in parts}
    inputs = {
        "input_ids": torch.randint(100, (2, 3)),
        "attention_mask": torch.ones(2, 7, dtype=torch.long),
        "position_ids": torch.tensor([[4, 5, 6]] * 2),
    }
    axes = dict.fromkeys(inputs, TOKEN_AXES) | {"attention_mask": {0: "batch", 1: "total"}}
    axes |= {name: {0: "batch", 2: "past"} for name in past}
    return Export(Call(model, step), inputs | past, ["logits", *(f"present.{part}" for part in parts)], axes)


def detector(constructor, outputs):
    """Seeded, with heads that are sure enough of some boxes for the count to vary with the image."""
    model = constructor(
        weights_backbone=None,
        num_classes=5,
        min_size=128,
        max_size=192,
        rpn_pre_nms_top_n_test=200,
        rpn_post_nms_top_n_test=50,
        box_score_thresh=0.5,
    ).eval()
    damp_residuals(model)
    for pool in filter(None, (model.roi_heads.box_roi_pool, model.roi_heads.mask_roi_pool)):
        pool.canonical_scale = 48  # so that the boxes of a small image reach several levels of the pyramid
    images = torch.rand(1, 3, 8, 10).repeat_interleave(16, 2).repeat_interleave(16, 3)
    heads = model.rpn.head, model.roi_heads.box_predictor
    spreads = {
        heads[0].cls_logits: 1.5,
        heads[0].bbox_pred: 0.3,
        heads[1].cls_score: 1,
        heads[1].bbox_pred: 1,
    }
    for layer, spread in spreads.items():
        standardize(layer, spread, lambda: model(images))

    def detect(model, image):
        (found,) = model([image])
        return tuple(found[name] for name in outputs)

    return Export(Call(model, detect), {"image": images[0]}, outputs, {"image": {1: "height", 2: "width"}})


def standardize(layer, spread, run):
    """Scales a layer so that each channel of its first output in `run` has zero mean and this spread."""
    seen = []
    with layer.register_forward_hook(lambda _layer, _inputs, output: seen.append(output)):
        run()
    channels = seen[0].transpose(0, 1).flatten(1)
    gain = spread / channels.std(1)
    layer.weight.transpose(0, -1).mul_(gain)
    layer.bias.sub_(channels.mean(1)).mul_(gain)


def faster_rcnn(_pretrained):
    from torchvision.models.detection import fasterrcnn_resnet50_fpn

    return detector(fasterrcnn_resnet50_fpn, ["boxes", "labels", "scores"])


def mask_rcnn(_pretrained):
    from torchvision.models.detection import maskrcnn_resnet50_fpn

    return detector(maskrcnn_resnet50_fpn, ["boxes", "labels", "scores", "masks"])


MAKERS = {
    maker.__name__: maker for maker in (minilm, speech, resnet50, detr, distilgpt2, faster_rcnn, mask_rcnn)
}


@torch.no_grad()
def make(name, pretrained):
    torch.manual_seed(0)
    export = MAKERS[name](pretrained)
    export.module.eval()
    return export


@torch.no_grad()
def main(name, weights, path):
    export = make(name, weights == "hub")
    torch.onnx.export(
        export.module,
        tuple(export.inputs.values()),
        path,
        input_names=list(export.inputs),
        output_names=export.outputs,
        dynamic_axes=export.free_axes,
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
