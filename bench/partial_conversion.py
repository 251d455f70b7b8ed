"""Times torch.compile(backend="outpace") against eager PyTorch, on models with an op that ONNX lacks."""

import argparse
import sys
import time
from typing import Any

import torch
import torchvision
from torch import nn

import outpace
from outpace import _measure

NOISE = 0.03  # of a measurement


@torch.library.custom_op("bench::running_maximum", mutates_args=())
def running_maximum(x: torch.Tensor) -> torch.Tensor:
    return x.cummax(-1).values


running_maximum.register_fake(torch.empty_like)


class RunningMaximum(nn.Module):
    def forward(self, x: Any) -> Any:
        return running_maximum(x)


def resnet_with_a_cut() -> tuple[Any, Any]:
    model = torchvision.models.resnet18()
    model.layer2.append(RunningMaximum())
    return model, torch.randn(8, 3, 224, 224)


def cuts_everywhere() -> tuple[Any, Any]:
    """Each piece is one large product and an activation, so there is little or nothing to gain."""
    layers = [layer for _ in range(3) for layer in (nn.Linear(1024, 1024), nn.ReLU(), RunningMaximum())]
    return nn.Sequential(*layers), torch.randn(1024, 1024)


def compare(model: Any, x: Any, options: dict[str, Any]) -> bool:
    torch.compiler.reset()
    compiled = torch.compile(model, backend="outpace", options=options)
    start = time.perf_counter()
    compiled(x)
    print(f"first call: {time.perf_counter() - start:.1f} s\n{outpace.pytorch.report()}")
    wait = getattr(torch, x.device.type).synchronize
    ours, eager = _measure.milliseconds_of_each([lambda: compiled(x), lambda: model(x)], wait, seconds=2)
    error = _measure.relative_error(compiled(x), model(x))
    print(
        f"eager {eager:.3f} ms, compiled {ours:.3f} ms: {eager / ours:.2f}x, with an error of {error:.1e}\n"
    )
    return ours <= eager * (1 + NOISE) and error <= _measure.tolerance_of(options["precision"] or "tf32")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--precision")
    arguments = parser.parse_args()
    passed = True
    for make in (resnet_with_a_cut, cuts_everywhere):
        print(make.__name__, flush=True)
        model, x = (part.to(arguments.device) for part in make())
        with torch.no_grad():
            passed &= compare(model.eval(), x, {"precision": arguments.precision})
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
