"""A Llama-style decoder with SmolLM2-360M's sizes: for a whole prompt, and for one token at a time."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTH, HIDDEN, LAYERS, HEADS, KV_HEADS, HEAD, VOCABULARY, LONGEST = 960, 2560, 32, 15, 5, 64, 49152, 2048


class RmsNorm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        return self.weight * (wide * (wide.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt()).to(x.dtype)


def for_every_head(shared: Tensor) -> Tensor:
    return (
        shared[:, :, None].expand(-1, -1, HEADS // KV_HEADS, -1, -1).reshape(shared.shape[0], HEADS, -1, HEAD)
    )


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(RmsNorm() for _ in range(2))
        self.query, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.key, self.value = (nn.Linear(WIDTH, KV_HEADS * HEAD, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(WIDTH, HIDDEN, bias=False) for _ in range(2))
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

    def project(self, x: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = self.norms[0](x)
        q, k, v = (
            f(x).view(*x.shape[:2], -1, HEAD).transpose(1, 2) for f in (self.query, self.key, self.value)
        )
        q, k = (p * cos + torch.cat([-p[..., HEAD // 2 :], p[..., : HEAD // 2]], 3) * sin for p in (q, k))
        return q, k, v

    def finish(self, x: Tensor, mixed: Tensor) -> Tensor:
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        y = self.norms[1](x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.norm = nn.Embedding(VOCABULARY, WIDTH), RmsNorm()
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        angles = torch.arange(LONGEST)[:, None] * 1e5 ** -(torch.arange(0, HEAD, 2) / HEAD)
        self.register_buffer("cos", angles.cos().repeat(1, 2))
        self.register_buffer("sin", angles.sin().repeat(1, 2))


class Prefill(Decoder):
    """The scores of the token after a prompt."""

    def forward(self, ids: Tensor) -> Tensor:
        x, length = self.embed(ids), ids.shape[1]
        for layer in self.layers:
            q, k, v = layer.project(x, self.cos[:length], self.sin[:length])
            x = layer.finish(x, F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True))
        return self.head(self.norm(x[:, -1]))


class Step(Decoder):
    """One token, with a cache that grows by concatenation, as exported models have it."""

    def forward(self, ids: Tensor, position: Tensor, past: list[Tensor]) -> tuple[Tensor, ...]:
        x, present = self.embed(ids), []
        for layer, keys, values in zip(self.layers, past[::2], past[1::2], strict=False):
            q, k, v = layer.project(x, self.cos[position], self.sin[position])
            present += [torch.cat([keys, k], 2), torch.cat([values, v], 2)]
            x = layer.finish(x, F.scaled_dot_product_attention(q, *map(for_every_head, present[-2:])))
        return self.head(self.norm(x[:, -1])), *present


class StaticStep(Decoder):
    """The same with a cache of fixed size that is written in place, which PyTorch can replay from a graph."""

    def __init__(self, capacity: int = 512) -> None:
        super().__init__()
        for index in range(2 * LAYERS):
            self.register_buffer(f"cache{index}", torch.zeros(1, KV_HEADS, capacity, HEAD), persistent=False)
        self.register_buffer("slots", torch.arange(capacity).view(1, 1, 1, -1), persistent=False)

    def forward(self, ids: Tensor, position: Tensor) -> Tensor:
        x, seen = self.embed(ids), self.slots <= position
        for index, layer in enumerate(self.layers):
            q, k, v = layer.project(x, self.cos[position], self.sin[position])
            keys, values = getattr(self, f"cache{2 * index}"), getattr(self, f"cache{2 * index + 1}")
            keys[:, :, position], values[:, :, position] = k, v
            x = layer.finish(x, F.scaled_dot_product_attention(q, keys, values, seen, enable_gqa=True))
        return self.head(self.norm(x[:, -1]))
