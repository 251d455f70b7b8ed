"""Exports the decoder's step with a growing cache, and times Outpace on it, token by token.

python -m frontier.decoding export FILE
python -m frontier.decoding time FILE    # also what `outpace quantize --int4-weights` makes of it
"""

import itertools
import statistics
import sys
import time

import torch

from .language import HEAD, KV_HEADS, LAYERS, Step

CACHES = [f"{layer}.{kind}" for layer in range(LAYERS) for kind in ("key", "value")]
TOKENS = 60


def first_inputs(length: int) -> list[torch.Tensor]:
    past = [torch.randn(1, KV_HEADS, length, HEAD, device="cuda").half() for _ in CACHES]
    return [torch.tensor([[7]]).cuda(), torch.tensor([length]).cuda(), *past]


@torch.no_grad()
def export(path: str) -> None:
    torch.manual_seed(0)
    ids, position, *past = first_inputs(5)
    pasts, presents = ([f"{prefix}.{name}" for name in CACHES] for prefix in ("past_key_values", "present"))
    torch.onnx.export(
        Step().eval().half().cuda(),
        (ids, position, past),
        path,
        dynamo=False,
        opset_version=17,
        input_names=["input_ids", "position_ids", *pasts],
        output_names=["logits", *presents],
        dynamic_axes={name: {2: "past"} for name in pasts} | {name: {2: "total"} for name in presents},
    )


def measure(path: str) -> None:
    import outpace

    engine = outpace.compile(path, device="cuda", precision="fp16")
    for cached, has_state in itertools.product((260, 2000 - TOKENS // 2), (True, False)):
        (ids, position, *past), times = first_inputs(cached), []
        state, given = (
            engine.state(),
            {port.name: one for port, one in zip(engine.inputs[2:], past, strict=True)},
        )
        for _ in range(TOKENS):
            start = time.perf_counter()
            logits, *past = state(ids, position, **given) if has_state else engine(ids, position, *past)
            ids, position, given = logits.argmax(1, keepdim=True), position + 1, {}
            torch.cuda.synchronize()
            times.append(1e3 * (time.perf_counter() - start))
        way = "with a state" if has_state else "by plain calls"
        print(
            f"{cached} cached, {way}: median {statistics.median(times):.3f} ms a token, most {max(times):.1f}"
        )
    print(f"weights: {engine.counters.weight_bytes_prepared / 1e6:.0f} MB")


if __name__ == "__main__":
    {"export": export, "time": measure}[sys.argv[1]](sys.argv[2])
