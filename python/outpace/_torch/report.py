"""What `torch.compile` gave to Outpace, and why the rest stayed in PyTorch."""

import dataclasses
from collections import Counter

LISTED_OPS = 5


@dataclasses.dataclass(frozen=True)
class Piece:
    """Consecutive ops. They run in Outpace, at `precision`, unless there is a `reason` why not."""

    ops: tuple[str, ...]
    reason: str | None = None
    source: str | None = None  # the file and line of the first op
    precision: str | None = None
    engine_ms: float | None = None
    pytorch_ms: float | None = None
    live_weights: int = 0  # those that an engine reads anew at each call

    @property
    def in_outpace(self) -> bool:
        return self.reason is None

    def __str__(self) -> str:
        counts = Counter(self.ops).most_common()
        ops = [f"{count} {op}" if count > 1 else op for op, count in counts[:LISTED_OPS]]
        text = ", ".join(ops + ["..."] * (len(counts) > LISTED_OPS))
        text = (
            f"Outpace  {text}: at {self.precision}" if self.in_outpace else f"PyTorch  {text}: {self.reason}"
        )
        if self.live_weights:
            text += f", with {self.live_weights} of its weights read live"
        if self.engine_ms is not None:
            text += f", {self.engine_ms:.3g} ms against PyTorch's {self.pytorch_ms:.3g}"
        return text if self.in_outpace or not self.source else f"{text} ({self.source})"


@dataclasses.dataclass(frozen=True)
class Graph:
    """One of Dynamo's graphs, for inputs of these shapes."""

    shapes: tuple[tuple[int, ...], ...]
    pieces: tuple[Piece, ...]

    def __str__(self) -> str:
        shapes = ", ".join("x".join(map(str, shape)) or "a scalar" for shape in self.shapes)
        return "\n  ".join([f"Graph for {shapes or 'no inputs'}", *map(str, self.pieces)])


@dataclasses.dataclass(frozen=True)
class Report:
    graphs: tuple[Graph, ...]

    @property
    def pieces(self) -> list[Piece]:
        return [piece for graph in self.graphs for piece in graph.pieces]

    def __str__(self) -> str:
        return "\n".join(map(str, self.graphs)) or 'Nothing has run under torch.compile(backend="outpace").'
