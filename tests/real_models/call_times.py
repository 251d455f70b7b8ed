"""Prints what the calls of a model with data-dependent sizes cost: the first, repeated ones, and new data."""

import argparse
import importlib.util
import time
from pathlib import Path
from statistics import median

import outpace
from model_files import ModelFiles, onnxruntime_session
from model_inputs import phonemes, picture

INPUTS = {
    "faster_rcnn": lambda seed: {"image": picture(seed, 128, 160)},
    "mask_rcnn": lambda seed: {"image": picture(seed, 128, 160)},
    "speech": lambda seed: phonemes(seed, 41),
}


def milliseconds(call, inputs):
    start = time.perf_counter()
    call(inputs)
    return 1000 * (time.perf_counter() - start)


def report(title, call, samples, counters=str):
    def line(what, calls):
        times = [milliseconds(call, inputs) for inputs in calls]
        print(
            f"{title}, {what}: median {median(times):.1f} ms, most {max(times):.1f} ms {counters()}",
            flush=True,
        )

    half = (len(samples) + 1) // 2
    line("first call", samples[:1])
    line("repeated", samples[:1] * min(half, 10))
    line("new data", samples[1:half])
    line("more new data", samples[half:])


def pytorch_call(name, device):
    import torch

    from torch_exports import make

    module = make(name, pretrained=False).module.to(device)

    @torch.inference_mode()
    def call(inputs):
        outputs = module(*(torch.from_numpy(tensor).to(device) for tensor in inputs.values()))
        return [tensor.cpu() for tensor in outputs]

    return call


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=INPUTS)
    parser.add_argument("--weights", choices=["hub", "seeded"], default="seeded")
    parser.add_argument("--build-folder", type=Path, default=Path("build"))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision")
    parser.add_argument("--inputs", type=int, default=21, help="how many different ones, at least 3")
    options = parser.parse_args()

    path = ModelFiles(options.build_folder, options.weights).path(options.name)
    samples = [INPUTS[options.name](seed) for seed in range(options.inputs)]
    engine = outpace.compile(path, device=options.device, precision=options.precision, cache=False)
    report(f"Outpace {engine.device} {engine.precision}", engine.run, samples, lambda: engine.counters)
    if options.weights == "seeded" and importlib.util.find_spec("torch"):
        report(f"PyTorch {engine.device}", pytorch_call(options.name, engine.device), samples)
    else:
        session = onnxruntime_session(path, optimized=True)
        report("onnxruntime cpu", lambda inputs: session.run(None, inputs), samples)


if __name__ == "__main__":
    main()
