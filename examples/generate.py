"""Answers a question with SmolLM2, whose cache stays on the device: python generate.py "Why is the sky blue?"

The first run downloads the model and exports it to smollm2.onnx. It needs PyTorch and transformers.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import outpace

MODEL, FILE, MOST_TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", Path("smollm2.onnx"), 200


class Step(torch.nn.Module):
    """The model with its cache as plain tensors. It scores the token that follows the last."""

    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)

    def forward(self, ids: Any, mask: Any, positions: Any, past: list[Any]) -> tuple[Any, ...]:
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(ids, mask, positions, cache, logits_to_keep=1).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def export() -> None:
    step = Step().eval().requires_grad_(False)
    config = step.model.config
    parts = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    pasts, presents = ([f"{when}.{part}" for part in parts] for when in ("past_key_values", "present"))
    axes = {"input_ids": {0: "batch", 1: "new"}, "attention_mask": {0: "batch", 1: "total"}}
    axes |= {"position_ids": axes["input_ids"]} | {name: {0: "batch", 2: "past"} for name in pasts}
    cache = [torch.zeros(1, config.num_key_value_heads, 5, config.head_dim) for _ in parts]
    example = (torch.ones(1, 3).long(), torch.ones(1, 8).long(), torch.arange(5, 8)[None], cache)
    outputs = ["logits", *presents]
    axes_of_outputs = {"logits": {0: "batch"}} | {name: {0: "batch", 2: "total"} for name in presents}
    torch.onnx.export(
        step,
        example,
        FILE,
        input_names=list(axes),
        output_names=outputs,
        dynamic_axes=axes | axes_of_outputs,
        dynamo=False,
    )


if not FILE.exists():
    export()
tokenizer = AutoTokenizer.from_pretrained(MODEL)
question = [{"role": "user", "content": sys.argv[1]}]
tokens = tokenizer.apply_chat_template(question, add_generation_prompt=True)["input_ids"]

state = outpace.compile(FILE).state()
cached = 0
for _ in range(MOST_TOKENS):
    mask, positions = np.ones((1, len(tokens)), np.int64), np.arange(cached, len(tokens))[None]
    (logits,) = state(np.array([tokens[cached:]]), mask, positions)
    cached = len(tokens)
    tokens.append(int(logits.argmax()))
    if tokens[-1] == tokenizer.eos_token_id:
        break
    print(tokenizer.decode(tokens[-1]), end="", flush=True)
print()
